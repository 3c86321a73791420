"""Between the SDK's types and the bindings, which exist only inside a component.

The bindings hold just the types that the plugin's roles use, so none is looked up at import.
"""

from __future__ import annotations

import gc
import io
import json
import random
import sys
from collections.abc import Callable, Iterator, Mapping
from typing import Any, TypeVar

from componentize_py_types import Err
from wit_world.imports import log as host_log
from wit_world.imports import types

from . import log
from .errors import Failed, PluginError, Retry, Unavailable, describe, printable
from .messages import Message, Settings

T = TypeVar("T")
Pairs = list[tuple[str, str]]


class _InHand:
    """The index of the message in hand, which the host's log and state ask for."""

    __slots__ = ("index", "role")

    def __init__(self) -> None:
        self.index: int | None = None
        self.role = ""


in_hand = _InHand()


def _write_log(level: str, text: str) -> None:
    host_log.log(host_log.Level[level], in_hand.index, printable(text))


class _LogStream(io.TextIOBase):
    def __init__(self, level: str) -> None:
        self._level = level
        self._line = ""

    def write(self, text: str) -> int:
        *lines, self._line = (self._line + text).split("\n")
        for line in lines:
            _write_log(self._level, line)
        return len(text)


def start(pairs: Pairs, create: Callable[[Settings], None]) -> Pairs:
    log._write = _write_log
    sys.stdout, sys.stderr = _LogStream("INFO"), _LogStream("WARN")
    # The collector would otherwise walk all that the build loaded, again and again.
    gc.freeze()
    # The build froze the generator's state, which every instance would otherwise repeat.
    random.seed()
    values = dict(pairs)
    needs = {name.removeprefix("needs."): text for name, text in pairs if name.startswith("needs.")}
    settings = Settings(json.loads(values["config"]), values["node"], values["plugin"], needs)
    or_error(lambda: create(settings))
    return [] if settings.batch is None else [("batch", str(settings.batch))]


def or_error(work: Callable[[], T]) -> T:
    """For a function whose WIT result has a string for its error."""
    try:
        return work()
    except Exception as error:
        raise Err(describe(error)) from None


def fault(error: Exception, *, retry_by_default: bool = False) -> types.Fault:
    kind = types.FaultKind.FAILED
    if isinstance(error, Retry) or (retry_by_default and not isinstance(error, PluginError)):
        kind = types.FaultKind.RETRY
    elif isinstance(error, Unavailable):
        kind = types.FaultKind.UNAVAILABLE
    after = error.after if isinstance(error, PluginError) else None
    return types.Fault(kind, millis(after), describe(error))


def error_of(fault: types.Fault) -> PluginError:
    kinds = {types.FaultKind.RETRY: Retry, types.FaultKind.UNAVAILABLE: Unavailable}
    return kinds.get(fault.kind, Failed)(fault.error)


def millis(seconds: float | None) -> int | None:
    return None if seconds is None else round(min(max(seconds * 1000, 0), 0xFFFF_FFFF))


def _messages(batch: types.Batch) -> Iterator[Message]:
    def read(span: types.Span) -> bytes:
        return batch.data[span.start : span.start + span.len]

    for record in batch.messages:
        span = record.properties
        listed = batch.properties[span.start : span.start + span.len]
        yield Message(
            read(record.value),
            read(record.key).decode(),
            read(record.label).decode(),
            {read(it.name).decode(): read(it.value).decode() for it in listed},
            record.time,
            record.id_high << 64 | record.id_low,
        )


def consume(batch: types.Batch, work: Callable[[Message], Any]) -> list[types.Failure]:
    """Hands over each message in turn, and lists those that failed."""
    failures = []
    for index, message in enumerate(_messages(batch)):
        in_hand.index = index
        try:
            work(message)
        except Exception as error:
            failures.append(types.Failure(index, fault(error)))
    in_hand.index = None
    return failures


class Reply:
    """The buffer that a reply's spans point into."""

    def __init__(self) -> None:
        self.data = bytearray()
        self.properties: list[types.Property] = []

    def add(self, value: bytes) -> types.Span:
        span = types.Span(len(self.data), len(value))
        self.data += value
        return span

    def add_text(self, text: str) -> types.Span:
        return self.add(text.encode())

    def add_properties(self, properties: Mapping[str, str]) -> types.Span:
        first = len(self.properties)
        for name, value in properties.items():
            self.properties.append(types.Property(self.add_text(name), self.add_text(value)))
        return types.Span(first, len(properties))
