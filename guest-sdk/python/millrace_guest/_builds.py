"""The exports of the builder and its hooks."""

from __future__ import annotations

from array import array
from typing import Any

from wit_world import exports
from wit_world.imports import packed_types

from . import _packed, _wire
from ._draws import step
from .errors import Failed, Refuse, describe
from .messages import Settings, encode
from .roles import registered

# A builder's method for each kind of event, in the WIT's order.
_METHODS = ("create", "accept", "accept_static", "add_properties")
_PART, _FIRST = 1, 4
_READY, _REFUSED, _FAILED, _HAS_DEADLINE = 1, 2, 3, 4


class _Ended:
    """Stands for a build that is not open."""

    def __getattr__(self, name: str) -> Any:
        raise Failed("the build has already failed or ended")


_ENDED = _Ended()
_builds: dict[int, Any] = {}
_config: Any = None


def _build(number: int) -> Any:
    return _builds.get(number, _ENDED)


class PackedBuilder:
    def start(self, settings: _wire.Pairs) -> _wire.Pairs:
        def configure(settings: Settings) -> None:
            global _config
            _config = registered["builder"].configure(settings)

        return _wire.start(settings, configure)

    def apply(
        self, builds: bytes, kinds: bytes, messages: packed_types.Messages
    ) -> exports.packed_builder.Answers:
        verdicts, deadlines, errors = bytearray(len(kinds)), array("q"), []
        create, in_hand = registered["builder"], _wire.in_hand
        numbers, parts = _packed.numbers(builds), _packed.messages(messages)
        for index, number, kind, part in zip(range(len(kinds)), numbers, kinds, parts, strict=True):
            in_hand.index = index
            step.seed = part
            try:
                if kind >= _FIRST:
                    kind -= _FIRST
                    _builds.pop(number, None)
                    build = _builds[number] = create(part.key, _config)
                else:
                    build = _builds.get(number, _ENDED)
                if kind == _PART:
                    build.accept(part)
                else:
                    getattr(build, _METHODS[kind])(part)
                if build.ready:
                    verdicts[index] = _READY
                if build.deadline is not None:
                    # To the host 0 means no deadline, and 1 is just as far past.
                    deadlines.append(max(int(build.deadline), 1))
                    verdicts[index] += _HAS_DEADLINE
            except Exception as error:
                verdicts[index] = _REFUSED if isinstance(error, Refuse) else _FAILED
                if verdicts[index] == _FAILED:
                    _builds.pop(number, None)
                errors.append(describe(error).encode())
        in_hand.index = None
        return exports.packed_builder.Answers(
            bytes(verdicts), deadlines.tobytes(), _packed.column(errors)
        )

    def build(self, builds: bytes, keep: bool) -> exports.packed_builder.Products:
        numbers = _packed.numbers(builds)
        failed, values = bytearray(len(numbers)), list[bytes]()
        take = _builds.get if keep else _builds.pop
        for number in numbers:
            build = take(number, _ENDED)
            try:
                step.seed = build.key
                values.append(encode(build.build()))
            except Exception as error:
                failed[len(values)] = True
                values.append(describe(error).encode())
        return exports.packed_builder.Products(bytes(failed), _packed.column(values))

    def discard(self, builds: list[int]) -> None:
        for number in builds:
            _builds.pop(number, None)


class BuilderTimeout:
    def on_timeout(self, builds: list[int], now: int) -> list[exports.builder_timeout.Decision]:
        return [self._decide(number, now) for number in builds]

    def _decide(self, number: int, now: int) -> exports.builder_timeout.Decision:
        wire = exports.builder_timeout
        try:
            step.seed = f"{now}{_build(number).key}"
            match _build(number).on_timeout(now):
                case "expire":
                    return wire.Decision_Expire()
                case "finish":
                    return wire.Decision_Finish()
                case int(until):
                    return wire.Decision_Extend(until)
                case other:
                    raise Failed(f'on_timeout gave {other!r}, not "expire", "finish" or a time')
        except Exception as error:
            _builds.pop(number, None)
            return wire.Decision_Fail(describe(error))


class BuilderSnapshot:
    def save(self, build: int) -> bytes:
        return _wire.or_error(lambda: encode(_build(build).save()))

    def load(self, build: int, key: str, state: bytes) -> None:
        _builds.pop(build, None)
        loaded = _wire.or_error(lambda: registered["builder"](key, _config))
        _wire.or_error(lambda: loaded.load(state))
        _builds[build] = loaded
