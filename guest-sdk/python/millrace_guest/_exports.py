"""A class for each WIT interface, under the name that componentize-py looks for."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import fields
from itertools import islice
from typing import Any

from componentize_py_types import Err
from wit_world import exports
from wit_world.imports import packed_types, types

from . import _packed, _wire
from ._builds import BuilderSnapshot, BuilderTimeout, PackedBuilder
from .errors import Failed, describe
from .messages import BuildState, Message, NeedProduct, Output, Scrap, Settings, Value, encode
from .roles import Emitted, registered

__all__ = [
    "Attempt",
    "BuilderSnapshot",
    "BuilderTimeout",
    "KeyFilter",
    "PackedBuilder",
    "PackedFinish",
    "PackedStage",
    "ReadyPredicate",
    "ResultConsumer",
    "ScrapConsumer",
    "TaskSource",
]

# A page of `finish` ends at about this size, however few its messages.
_PAGE_BYTES = 4 << 20

# The usual results, which are spared the slow test for an iterator.
_SINGLE = frozenset({bytes, str, dict, Output})

_SCRAP_FIELDS = {field.name for field in fields(Scrap)}


class _Instance:
    """What lasts between calls, for the one role that an instance serves.

    The exports cannot hold it, as componentize-py makes a separate object for each function.
    """

    call: Callable[..., Any]
    plugin: Any
    unfinished: Iterator[Value | Output] | None = None


_instance = _Instance()


class _Role:
    name: str
    method: str

    def start(self, settings: _wire.Pairs) -> _wire.Pairs:
        _wire.in_hand.role = self.name
        return _wire.start(settings, self._create)

    def _create(self, settings: Settings) -> None:
        plugin: Any = registered[self.name]
        if isinstance(plugin, type):
            has_init = any("__init__" in vars(base) for base in plugin.__mro__[:-1])
            _instance.plugin = plugin(settings) if has_init else plugin()
            plugin = getattr(_instance.plugin, self.method)
        _instance.call = plugin


def _each(emitted: Emitted) -> Iterator[Value | Output]:
    if isinstance(emitted, Iterator):
        return emitted
    return iter(() if emitted is None else (emitted,))


class PackedStage(_Role):
    name, method = "stage", "process"

    def process(
        self, messages: packed_types.Messages
    ) -> tuple[packed_types.Outputs, list[types.Failure]]:
        out, failures, call, in_hand = _packed.Outputs(), [], _instance.call, _wire.in_hand
        for index, message in enumerate(_packed.messages(messages)):
            in_hand.index = index
            try:
                emitted = call(message)
                if type(emitted) in _SINGLE:
                    out.emit(index, emitted)
                elif emitted is not None:
                    for item in _each(emitted):
                        out.emit(index, item)
            except Exception as error:
                failures.append(types.Failure(index, _wire.fault(error)))
        in_hand.index = None
        return out.to_wire(), failures


class PackedFinish:
    def finish(self, limit: int) -> tuple[packed_types.Outputs, bool]:
        return _wire.or_error(lambda: self._page(limit))

    def _page(self, limit: int) -> tuple[packed_types.Outputs, bool]:
        if _instance.unfinished is None:
            _instance.unfinished = _each(_instance.plugin.finish())
        out, size = _packed.Outputs(), 0
        for item in _instance.unfinished:
            first = len(out.items)
            out.emit(0, item)
            size += sum(map(len, out.items[first:]))
            if len(out.parents) >= limit or size >= _PAGE_BYTES:
                return out.to_wire(), True
        return out.to_wire(), False


class ReadyPredicate(_Role):
    name, method = "ready-predicate", "is_ready"

    def check(
        self, builds: list[exports.ready_predicate.BuildState]
    ) -> list[exports.ready_predicate.Readiness]:
        return [self._check(build) for build in builds]

    def _check(self, it: exports.ready_predicate.BuildState) -> exports.ready_predicate.Readiness:
        wire = exports.ready_predicate
        counts, properties = dict(it.counts), dict(it.properties)
        build = BuildState(
            it.key, counts, properties, it.created, it.updated, it.deadline, it.product
        )
        try:
            return wire.Readiness_Ready() if _instance.call(build) else wire.Readiness_NotReady()
        except NeedProduct:
            return wire.Readiness_NeedProduct()
        except Exception as error:
            return wire.Readiness_Failed(describe(error))


class KeyFilter(_Role):
    name, method = "key-filter", "matches"

    def matches(self, keys: list[str]) -> list[bool]:
        return [self._matches(key) for key in keys]

    def _matches(self, key: str) -> bool:
        try:
            return bool(_instance.call(key))
        except Exception as error:
            raise Err(f'key "{key}": {describe(error)}') from None


class ResultConsumer(_Role):
    name, method = "result-consumer", "consume"

    def consume(self, products: types.Batch) -> list[types.Failure]:
        return _wire.consume(products, _instance.call)


class ScrapConsumer(_Role):
    name, method = "scrap-consumer", "consume_scrap"

    def consume(self, scrap: types.Batch) -> exports.scrap_consumer.Consumed:
        answers = []

        def consume_one(message: Message) -> None:
            known = {name: it for name, it in message.json().items() if name in _SCRAP_FIELDS}
            answers.append(_instance.call(Scrap(**known)))

        failures = _wire.consume(scrap, consume_one)
        return exports.scrap_consumer.Consumed(failures, "cancel" in answers)


class TaskSource(_Role):
    name, method = "task-source", "fetch"

    def fetch(self, cursor: str | None, limit: int) -> exports.task_source.Page:
        reply, tasks = _wire.Reply(), []
        try:
            for task in islice(_instance.call(cursor, limit), limit):
                if not task.cursor:
                    raise Failed("a task's cursor cannot be empty")
                tasks.append(
                    exports.task_source.Task(
                        reply.add_text(task.key),
                        reply.add_text(task.label),
                        reply.add(encode(task.value)),
                        reply.add_text(task.cursor),
                        reply.add_properties(task.properties),
                    )
                )
        except Exception as error:
            raise Err(_wire.fault(error)) from None
        return exports.task_source.Page(bytes(reply.data), tasks, reply.properties, bool(tasks))


class Attempt(_Role):
    name, method = "attempt", "attempt"

    def attempt(self, number: int) -> str:
        try:
            value = _instance.call(number)
            return "" if value is None else encode(value).decode()
        except Exception as error:
            raise Err(_wire.fault(error, retry_by_default=True)) from None
