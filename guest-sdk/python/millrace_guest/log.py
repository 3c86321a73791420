"""The host's log, which adds the key of the message in hand. `print` goes there too."""

import sys
from collections.abc import Callable


def _to_stderr(level: str, text: str) -> None:
    print(level, text, file=sys.stderr)


# A component replaces it.
_write: Callable[[str, str], None] = _to_stderr


def debug(text: object) -> None:
    _write("DEBUG", str(text))


def info(text: object) -> None:
    _write("INFO", str(text))


def warn(text: object) -> None:
    _write("WARN", str(text))


def error(text: object) -> None:
    _write("ERROR", str(text))
