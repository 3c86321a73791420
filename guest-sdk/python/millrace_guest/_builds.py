"""The exports of the builder and its hooks."""

from __future__ import annotations

import sys
from typing import Any

from wit_world import exports
from wit_world.imports import types

from . import _wire
from .errors import Failed, Refuse, describe
from .messages import Settings, encode
from .roles import registered

# A builder's method for each kind of event, in the WIT's order.
_METHODS = ("create", "accept", "accept_static", "add_properties")


class _Builds(dict[int, Any]):
    config: Any = None

    def __missing__(self, number: int) -> Any:
        raise Failed("the build has already failed or ended")

    def create(self, key: str) -> Any:
        return registered["builder"](key, self.config)


_builds = _Builds()


def _seed(text: str) -> None:
    """All builds share `random`, so a replay repeats its draws only if each step seeds it."""
    if random := sys.modules.get("random"):
        random.seed(text)


class Builder:
    def start(self, settings: _wire.Pairs) -> _wire.Pairs:
        def configure(settings: Settings) -> None:
            _builds.config = registered["builder"].configure(settings)

        return _wire.start(settings, configure)

    def apply(
        self, events: list[exports.builder.Event], messages: types.Batch
    ) -> exports.builder.Answers:
        answer, verdict = exports.builder.Answer, exports.builder.Verdict
        reply, answers = _wire.Reply(), []
        accepted = answer(verdict.ACCEPTED, 0, reply.empty)
        has_random = "random" in sys.modules
        for message, event in zip(_wire.messages(messages), events, strict=True):
            try:
                if has_random:
                    _seed(message.id + message.key)
                if event.first:
                    _builds[event.build] = _builds.create(message.key)
                build = _builds[event.build]
                getattr(build, _METHODS[event.kind._value_])(message)
                if build.ready or build.deadline is not None:
                    # On the wire 0 means no deadline, and 1 is just as far past.
                    deadline = 0 if build.deadline is None else max(int(build.deadline), 1)
                    outcome = verdict.READY if build.ready else verdict.ACCEPTED
                    answers.append(answer(outcome, deadline, reply.empty))
                else:
                    answers.append(accepted)
            except Exception as error:
                outcome = verdict.REFUSED if isinstance(error, Refuse) else verdict.FAILED
                if outcome is verdict.FAILED:
                    _builds.pop(event.build, None)
                answers.append(answer(outcome, 0, reply.add_text(describe(error))))
        return exports.builder.Answers(bytes(reply.data), answers)

    def build(self, builds: list[int], keep: bool) -> exports.builder.Products:
        reply, products = _wire.Reply(), []
        for number in builds:
            try:
                _seed(_builds[number].key)
                built, value = True, encode(_builds[number].build())
            except Exception as error:
                built, value = False, describe(error).encode()
            products.append(exports.builder.Product(built, reply.add(value)))
        if not keep:
            self.discard(builds)
        return exports.builder.Products(bytes(reply.data), products)

    def discard(self, builds: list[int]) -> None:
        for number in builds:
            _builds.pop(number, None)


class BuilderTimeout:
    def on_timeout(self, builds: list[int], now: int) -> list[exports.builder_timeout.Decision]:
        return [self._decide(number, now) for number in builds]

    def _decide(self, number: int, now: int) -> exports.builder_timeout.Decision:
        wire = exports.builder_timeout
        try:
            _seed(f"{now}{_builds[number].key}")
            match _builds[number].on_timeout(now):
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
        return _wire.or_error(lambda: encode(_builds[build].save()))

    def load(self, build: int, key: str, state: bytes) -> None:
        _builds.pop(build, None)
        loaded = _wire.or_error(lambda: _builds.create(key))
        _wire.or_error(lambda: loaded.load(state))
        _builds[build] = loaded
