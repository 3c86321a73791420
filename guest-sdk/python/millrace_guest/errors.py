"""What went wrong, and what the host should do about it.

Any other exception counts as `Failed`, or in an attempt as `Retry`, and is shown with its trace.
"""

from traceback import walk_tb

_SHOWN_FRAMES = 8


class PluginError(Exception):
    """An error whose text is meant for the person who runs the host."""

    def __init__(self, text: str, *, after: float | None = None) -> None:
        """`after` is the least number of seconds to wait before the next try."""
        super().__init__(text)
        self.after = after


class Failed(PluginError):
    """No try will work. The message is scrapped; in a builder, the build with all its parts."""


class Retry(PluginError):
    """Another try may work, as the node's `retry` policy allows."""


class Unavailable(PluginError):
    """The destination is at fault. The node pauses and probes, and uses up no attempts."""


class Refuse(PluginError):
    """A builder scraps this part and keeps the build. Elsewhere, the same as `Failed`."""


def describe(error: BaseException) -> str:
    """The error on one line, as the host keeps it, with the innermost frame first."""
    text = str(error)
    if not isinstance(error, PluginError):
        frames = [
            f"{frame.f_code.co_name} at {frame.f_code.co_filename.rpartition('/')[2]}:{line}"
            for frame, line in walk_tb(error.__traceback__)
            if frame.f_globals.get("__package__") != __package__
        ]
        trace = ", from ".join(reversed(frames[-_SHOWN_FRAMES:]))
        text = f"{type(error).__name__}: {text}" + (f" (in {trace})" if trace else "")
    return printable(text)


def printable(text: str) -> str:
    """A lone surrogate would trap on its way to the host."""
    return text.encode(errors="backslashreplace").decode()
