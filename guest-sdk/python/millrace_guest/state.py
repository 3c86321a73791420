"""A stage's durable state, which is committed with the outputs of the message in hand.

    from millrace_guest import state

    number = state.get("last", 0) + 1
    state.set("last", number)

A stage whose plugin imports this module must say `state = "key"` or `"stage"`. A message that
fails changes nothing.
"""

from datetime import timedelta
from typing import Any, Protocol

from .messages import parse_json, to_json


class _Store(Protocol):
    def get(self, name: str) -> bytes | None: ...
    def set(self, name: str, value: bytes, ttl_ms: int | None) -> None: ...
    def delete(self, name: str) -> None: ...


class Fake:
    """The state where there is no host, as in a test. Nothing in it expires or is undone."""

    def __init__(self) -> None:
        self.key = ""
        """Whose state is in use."""
        self._values: dict[tuple[str, str], bytes] = {}

    def get(self, name: str) -> bytes | None:
        return self._values.get((self.key, name))

    def set(self, name: str, value: bytes, ttl_ms: int | None) -> None:
        self._values[self.key, name] = value

    def delete(self, name: str) -> None:
        self._values.pop((self.key, name), None)

    def clear(self) -> None:
        self._values.clear()


fake = Fake()

# A component replaces it.
_store: _Store = fake


def get(name: str, default: Any = None) -> Any:
    """The value as JSON. A `Decimal` or a date comes back as its text."""
    value = get_bytes(name)
    return default if value is None else parse_json(value)


def set(name: str, value: object, *, ttl: float | timedelta | None = None) -> None:
    """Keeps the value as JSON: for ever, or for `ttl`, which as a number is in seconds."""
    set_bytes(name, to_json(value).encode(), ttl=ttl)


def delete(name: str) -> None:
    _store.delete(_checked(name))


def get_bytes(name: str) -> bytes | None:
    return _store.get(_checked(name))


def set_bytes(name: str, value: bytes, *, ttl: float | timedelta | None = None) -> None:
    if isinstance(ttl, timedelta):
        ttl = ttl.total_seconds()
    ttl_ms = None if ttl is None else round(min(max(ttl * 1000, 0), 2**63))
    _store.set(_checked(name), bytes(memoryview(value)), ttl_ms)


def _checked(name: str) -> str:
    """The bindings trap on what is not text, where `str.encode` raises."""
    str.encode(name)
    return name
