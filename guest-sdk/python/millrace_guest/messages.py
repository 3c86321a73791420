"""What a plugin is given, and what it gives back. Times are milliseconds since the Unix epoch."""

import json
from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass, field
from datetime import date, time
from decimal import Decimal
from types import MappingProxyType
from typing import Any, NotRequired, TypeAlias, TypedDict

Value: TypeAlias = (
    bytes | str | dict[str, Any] | list[Any] | int | float | bool | Decimal | date | time
)
"""Bytes and text are sent as they are, and anything else as JSON.

A `Decimal`, a date or a time counts as text, also inside JSON: `12.50`, or its ISO 8601 form.
"""

NO_PROPERTIES: Mapping[str, str] = MappingProxyType({})


def _as_text(value: object) -> str:
    if isinstance(value, Decimal):
        if not value.is_finite():
            raise ValueError(f"{value!r} is not a number")
        return f"{value:f}"
    if isinstance(value, (date, time)):
        return value.isoformat()
    raise TypeError(f"Object of type {type(value).__name__} is not JSON serializable")


# `json.loads` and `json.dumps` spend as long again around these, for a small value.
_native: Any = json
_scan = _native.JSONDecoder().scan_once
_scan_decimal = _native.JSONDecoder(parse_float=Decimal).scan_once
_enclosing: dict[int, Any] = {}
_chunks = _native.encoder.c_make_encoder(
    _enclosing, _as_text, json.encoder.encode_basestring, None, ":", ",", False, False, False
)


def to_json(value: object) -> str:
    try:
        return "".join(_chunks(value, 0))
    except BaseException:
        _enclosing.clear()
        raise


def parse_json(data: bytes, decimal: bool = False) -> Any:
    text = data.decode()
    try:
        value, end = (_scan_decimal if decimal else _scan)(text, 0)
        if end == len(text):
            return value
    except StopIteration:
        pass
    # It has space around it, or is not JSON.
    return json.loads(text, parse_float=Decimal if decimal else None)


def encode(value: Value) -> bytes:
    if isinstance(value, str):
        return value.encode()
    if isinstance(value, bytes):
        return value
    if type(value) is not dict and isinstance(value, (Decimal, date, time)):
        return _as_text(value).encode()
    return to_json(value).encode()


class Message:
    """A message from the host. A key or label that it lacks is empty."""

    __slots__ = ("_id", "_properties", "key", "label", "time", "value")

    def __init__(
        self,
        value: Value,
        key: str = "",
        label: str = "",
        properties: Mapping[str, str] = NO_PROPERTIES,
        time: int = 0,
        id: int = 0,
    ) -> None:
        self.value = encode(value)
        self.key = key
        self.label = label
        self.time = time
        self._id = id.to_bytes(16)
        # The host's stay as JSON until they are read.
        self._properties: Mapping[str, str] | bytes = properties

    @property
    def id(self) -> str:
        """32 hexadecimal digits, which stay the same through retries and restarts."""
        return self._id.hex()

    @property
    def properties(self) -> Mapping[str, str]:
        properties = self._properties
        if isinstance(properties, bytes):
            self._properties = parsed = parse_json(properties)
            return parsed  # type: ignore[no-any-return]
        return properties

    @properties.setter
    def properties(self, properties: Mapping[str, str]) -> None:
        self._properties = properties

    def text(self) -> str:
        return self.value.decode()

    def json(self, *, decimal: bool = False) -> Any:
        """With `decimal`, a number that has a point or an exponent is an exact `Decimal`."""
        return parse_json(self.value, decimal)

    def __repr__(self) -> str:
        return f"Message({self.value!r}, key={self.key!r}, label={self.label!r})"


@dataclass(slots=True)
class Output:
    """A value to emit, with what it does not inherit from the message in hand."""

    value: Value
    _: KW_ONLY
    key: str | None = None
    label: str | None = None
    properties: Mapping[str, str] = field(default_factory=dict)
    to: str = ""
    """One of the node's named outputs."""


@dataclass(slots=True)
class Task:
    """A piece of work from a source. A looper knows it by its key and cursor, and takes it once."""

    value: Value
    _: KW_ONLY
    cursor: str
    """Where to go on from after this task."""
    key: str = ""
    label: str = ""
    properties: Mapping[str, str] = field(default_factory=dict)


@dataclass
class Settings:
    """What the host tells an instance as it starts."""

    config: dict[str, Any] = field(default_factory=dict)
    node: str = ""
    plugin: str = ""
    needs: dict[str, str] = field(default_factory=dict)
    """The value of each retry that the node lists in `needs`."""
    batch: int | None = None
    """Set it to ask for at most this many messages a call. A plugin that is granted I/O otherwise
    gets one; with more, it must bear a repeat of any message."""


class NeedProduct(BaseException):
    """Not an `Exception`, so that it passes a predicate's own handlers."""


@dataclass
class BuildState:
    """What a ready predicate sees of a build."""

    key: str = ""
    counts: dict[str, int] = field(default_factory=dict)
    properties: dict[str, str] = field(default_factory=dict)
    created: int = 0
    updated: int = 0
    """The time of the latest event, which stands for the present."""
    deadline: int | None = None
    known_product: bytes | None = None

    def count(self, label: str) -> int:
        """How many parts were accepted under this label."""
        return self.counts.get(label, 0)

    def product(self) -> bytes:
        """The product so far. The host makes it on request, and then asks the predicate again."""
        if self.known_product is None:
            raise NeedProduct
        return self.known_product

    def json(self, *, decimal: bool = False) -> Any:
        return parse_json(self.product(), decimal)


class ScrappedMessage(TypedDict):
    id: str
    key: NotRequired[str]
    label: NotRequired[str]
    value: NotRequired[Any]
    value_base64: NotRequired[str]
    properties: NotRequired[dict[str, str]]
    place: NotRequired[str]


@dataclass
class Scrap:
    """What could not go on, and why. Also a retry's failed attempt."""

    id: str = ""
    node: str = ""
    key: str = ""
    reason: str = ""
    error: str = ""
    time: str = ""
    """In RFC 3339 form."""
    missing: list[str] = field(default_factory=list)
    """The labels that a build still lacked."""
    attempts: int = 0
    """For a retry, the failures so far."""
    messages: list[ScrappedMessage] = field(default_factory=list)
