"""Has the host keep `state`, in a component whose plugin imports it."""

from wit_world.imports import state as host

from . import _wire, state


def _about() -> int:
    if _wire.in_hand.index is None or _wire.in_hand.role != "stage":
        raise RuntimeError("state is only for a stage, while it handles a message")
    return _wire.in_hand.index


class _Host:
    def get(self, name: str) -> bytes | None:
        return host.get(_about(), name)

    def set(self, name: str, value: bytes, ttl_ms: int | None) -> None:
        host.set(_about(), name, value, ttl_ms)

    def delete(self, name: str) -> None:
        host.delete(_about(), name)


state._store = _Host()
