"""The columns of wit/packed.wit.

Every step of Python for each message costs more than the host's whole work on it, so columns are
cut up and put together by the interpreter's own iterators.
"""

from __future__ import annotations

from array import array
from collections.abc import Iterable, Iterator
from io import BytesIO
from itertools import accumulate, repeat, starmap
from operator import sub

from wit_world.imports import packed_types as wire

from .messages import Message, Output, Value, encode

_ID_BYTES = 16

# What an output changes.
_NAME, _KEY, _LABEL, _PROPERTY = 1, 2, 4, 8


class _Received(Message):
    __slots__ = ()
    __init__ = object.__init__


def numbers(data: bytes) -> list[int]:
    return array("I", data).tolist()


def _items(column: wire.Column) -> Iterator[bytes]:
    offsets = numbers(column.offsets)
    return map(BytesIO(column.data).read, map(sub, offsets[1:], offsets))


def _texts(column: wire.Column) -> Iterable[str]:
    return map(bytes.decode, _items(column)) if column.data else repeat("")


def column(items: list[bytes]) -> wire.Column:
    offsets = array("I", accumulate(map(len, items), initial=0))
    return wire.Column(offsets.tobytes(), b"".join(items))


def messages(packed: wire.Messages) -> Iterator[Message]:
    """None refers to the batch, which a builder that keeps one part would otherwise hold whole."""
    for it, it._id, it.time, it.key, it.label, it.value, it._properties in zip(
        starmap(_Received, repeat(())),
        map(BytesIO(packed.ids).read, repeat(_ID_BYTES)),
        array("q", packed.times),
        _texts(packed.keys),
        _texts(packed.labels),
        _items(packed.values),
        map(list(_items(packed.properties)).__getitem__, numbers(packed.property_sets)),
        strict=False,
    ):
        yield it


class Outputs:
    __slots__ = ("changes", "items", "parents")

    def __init__(self) -> None:
        self.parents: list[int] = []
        self.changes: list[int] = []
        self.items: list[bytes] = []

    def emit(self, parent: int, item: Value | Output) -> None:
        changes = 0
        if isinstance(item, Output):
            items = [encode(item.value)]
            if item.to:
                changes += _NAME
                items.append(item.to.encode())
            if item.key is not None:
                changes += _KEY
                items.append(item.key.encode())
            if item.label is not None:
                changes += _LABEL
                items.append(item.label.encode())
            for name, value in item.properties.items():
                changes += _PROPERTY
                items += name.encode(), value.encode()
            # Only now, so that an error above leaves no part of an output.
            self.items += items
        else:
            self.items.append(encode(item))
        self.parents.append(parent)
        self.changes.append(changes)

    def to_wire(self) -> wire.Outputs:
        parents, changes = array("I", self.parents), array("I", self.changes)
        return wire.Outputs(parents.tobytes(), changes.tobytes(), column(self.items))
