"""The decorators that give a plugin its roles.

Every role but the builder is a function, or a class with the method that its decorator names. A
class's `__init__`, if it has one, is given the `Settings`; an exception there keeps the node from
running. The host may drop an instance between calls, so its state is only a cache.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from typing import Any, Literal, Protocol, TypeAlias, TypeVar

from .messages import BuildState, Message, Output, Scrap, Settings, Task, Value

Emitted: TypeAlias = Value | Output | Iterator[Value | Output] | None

Decision: TypeAlias = Literal["expire", "finish"] | int
"""Do as the conveyor's `on_timeout` says, emit the product, or stay open until this time."""


class Builder(ABC):
    """Assembles the parts of one key into a product. There is an object for each open build.

    The host rebuilds a build by giving it the same events again, so it must depend on nothing but
    those and the config. `Message.time` is its clock.

    A subclass has a hook if it defines its methods:
    - `on_timeout(self, now: int) -> Decision` runs when the build's time is up;
    - `save(self) -> bytes` and `load(self, state: bytes) -> None` shorten a large build's replay.
    """

    ready: bool = False
    """Set it to say that the build is ready."""

    deadline: int | None = None
    """Set it to give the build a deadline that overrides all others."""

    def __init__(self, key: str, config: Any = None) -> None:
        self.key = key
        self.config = config

    @classmethod
    def configure(cls, settings: Settings) -> Any:
        """Makes the `config` that all builds share. An exception keeps the node from running."""
        return settings.config

    @abstractmethod
    def accept(self, part: Message) -> None:
        """Takes a part. `Refuse` scraps only the part, and any other exception the build."""

    @abstractmethod
    def build(self) -> Value:
        """Makes the product from what has come so far. Also called to peek at an open build."""

    def accept_static(self, part: Message) -> None:
        """Takes a part that the conveyor gives every new build."""
        self.accept(part)

    def create(self, event: Message) -> None:  # noqa: B027
        """Is told that the build was created without a part."""

    def add_properties(self, event: Message) -> None:  # noqa: B027
        """Is told that the event's properties were added to the build."""


class _Stage(Protocol):
    def process(self, message: Message, /) -> Emitted: ...


class _ReadyPredicate(Protocol):
    def is_ready(self, build: BuildState, /) -> bool: ...


class _KeyFilter(Protocol):
    def matches(self, key: str, /) -> bool: ...


class _ResultConsumer(Protocol):
    def consume(self, product: Message, /) -> None: ...


class _ScrapConsumer(Protocol):
    def consume_scrap(self, scrap: Scrap, /) -> Literal["cancel"] | None: ...


class _TaskSource(Protocol):
    def fetch(self, cursor: str | None, limit: int, /) -> Iterable[Task]: ...


class _Attempt(Protocol):
    def attempt(self, number: int, /) -> str: ...


T = TypeVar("T")
S = TypeVar("S", bound=Callable[[Message], Emitted] | type[_Stage])
B = TypeVar("B", bound=type[Builder])
P = TypeVar("P", bound=Callable[[BuildState], bool] | type[_ReadyPredicate])
K = TypeVar("K", bound=Callable[[str], bool] | type[_KeyFilter])
R = TypeVar("R", bound=Callable[[Message], None] | type[_ResultConsumer])
C = TypeVar("C", bound=Callable[[Scrap], Literal["cancel"] | None] | type[_ScrapConsumer])
Q = TypeVar("Q", bound=Callable[[str | None, int], Iterable[Task]] | type[_TaskSource])
A = TypeVar("A", bound=Callable[[int], str] | type[_Attempt])

registered: dict[str, Any] = {}
"""The plugin's function or class for each role, by the role's name."""

_PACKED = ("stage", "finish", "builder")
_HOOKS = [
    ("finish", "stage", "finish"),
    ("builder-timeout", "builder", "on_timeout"),
    ("builder-snapshot", "builder", "save"),
]


def interfaces() -> list[str]:
    """The WIT interfaces of the roles and hooks that the plugin has."""
    hooks = [hook for hook, role, method in _HOOKS if hasattr(registered.get(role), method)]
    return [f"packed-{it}" if it in _PACKED else it for it in [*registered, *hooks]]


def _register(role: str, plugin: T) -> T:
    if registered.setdefault(role, plugin) is not plugin:
        raise TypeError(f"a plugin has one {role}, and {registered[role].__name__} is already it")
    return plugin


def stage(plugin: S) -> S:
    """`process(message)` returns a value, an `Output` or `None`, or yields any number.

    A class that holds state may define `finish()`, which does the same at the end of input.
    """
    return _register("stage", plugin)


def builder(plugin: B) -> B:
    """Marks a subclass of `Builder`."""
    return _register("builder", plugin)


def ready_predicate(plugin: P) -> P:
    """`is_ready(build)` is asked after each part. An exception scraps the build."""
    return _register("ready-predicate", plugin)


def key_filter(plugin: K) -> K:
    """`matches(key)` chooses the builds that a command applies to."""
    return _register("key-filter", plugin)


def result_consumer(plugin: R) -> R:
    """`consume(product)` takes a conveyor's product."""
    return _register("result-consumer", plugin)


def scrap_consumer(plugin: C) -> C:
    """`consume_scrap(scrap)` is told of scrap. For a retry, it may return `"cancel"`."""
    return _register("scrap-consumer", plugin)


def task_source(plugin: Q) -> Q:
    """`fetch(cursor, limit)` yields the tasks after `cursor`, which is `None` at the very start.

    Only the first `limit` are taken. A pipeline's input ends when it yields none.
    """
    return _register("task-source", plugin)


def attempt(plugin: A) -> A:
    """`attempt(number)` is tried, counting from 1, until it returns or raises `Failed`."""
    return _register("attempt", plugin)
