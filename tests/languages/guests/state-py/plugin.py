"""Runs the commands of tests/languages/state.rs."""

from collections.abc import Iterator

from millrace_guest import Failed, Message, Retry, Value, stage, state


@stage
def run(message: Message) -> Iterator[Value]:
    for command in message.text().split(";"):
        match command.split(" "):
            case ["add", name]:
                count = state.get(name, 0) + 1
                state.set(name, count)
                yield count
            case ["get", name]:
                value = state.get_bytes(name)
                yield "none" if value is None else value
            case ["set", name, text]:
                state.set_bytes(name, text.encode())
            case ["keep", name, millis]:
                state.set(name, True, ttl=int(millis) / 1000)
            case ["fill", name, size]:
                state.set_bytes(name, b"x" * int(size))
            case ["delete", name]:
                state.delete(name)
            case ["fail"]:
                raise Failed("told to fail")
            case ["retry"]:
                raise Retry("told to retry")
            case _:
                raise ValueError(command)
