"""Between the SDK's types and the bindings, which exist only inside a component.

The bindings hold just the types that the plugin's roles use, so none is looked up at import.
"""

from __future__ import annotations

import io
import json
import sys
from collections.abc import Callable, Iterator, Mapping
from typing import Any, TypeVar

from componentize_py_types import Err
from wit_world.imports import log as host_log
from wit_world.imports import types

from . import log
from .errors import PluginError, Retry, Unavailable, describe, printable
from .messages import NO_PROPERTIES, Message, Settings

T = TypeVar("T")
Pairs = list[tuple[str, str]]

# The index of the item in hand, whose key the host adds to the log.
_about: int | None = None


def _write_log(level: str, text: str) -> None:
    host_log.log(host_log.Level[level], _about, printable(text))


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
    # The build froze the generator's state, which every instance would otherwise repeat.
    if random := sys.modules.get("random"):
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
    delay_ms = None if after is None else round(min(max(after * 1000, 0), 0xFFFF_FFFF))
    return types.Fault(kind, delay_ms, describe(error))


def messages(batch: types.Batch) -> Iterator[Message]:
    """Each message in turn, which is the one in hand until the next is asked for."""
    global _about
    data = batch.data

    def text(span: types.Span) -> str:
        return data[span.start : span.start + span.len].decode()

    for _about, record in enumerate(batch.messages):
        value, span = record.value, record.properties
        properties = NO_PROPERTIES
        if span.len:
            listed = batch.properties[span.start : span.start + span.len]
            properties = {text(it.name): text(it.value) for it in listed}
        yield Message(
            data[value.start : value.start + value.len],
            text(record.key),
            text(record.label),
            properties,
            record.time,
            record.id_high << 64 | record.id_low,
        )
    _about = None


def handle(batch: types.Batch, work: Callable[[int, Message], Any]) -> list[types.Failure]:
    failures = []
    for index, message in enumerate(messages(batch)):
        try:
            work(index, message)
        except Exception as error:
            failures.append(types.Failure(index, fault(error)))
    return failures


class Reply:
    """The buffer that a reply's spans point into."""

    def __init__(self) -> None:
        self.data = bytearray()
        self.properties: list[types.Property] = []
        self.empty = types.Span(0, 0)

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
