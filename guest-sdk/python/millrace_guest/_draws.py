"""Seeds `random` for each step of a builder, so that a replay repeats its draws.

Seeding costs more than most steps do, so it waits for a step's first draw.
"""

import random
from collections.abc import Callable
from functools import wraps
from typing import Any

from .messages import Message


class _Step:
    __slots__ = ("seed",)

    def __init__(self) -> None:
        self.seed: Message | str | None = None


step = _Step()


def _seeded(draw: Callable[..., Any], seed: Callable[[str], None]) -> Callable[..., Any]:
    @wraps(draw)
    def seeded(*args: Any, **options: Any) -> Any:
        due, step.seed = step.seed, None
        if due is not None:
            seed(due if isinstance(due, str) else due.id + due.key)
        return draw(*args, **options)

    return seeded


def _wrap_all() -> None:
    """The module's functions are the methods of its one generator."""
    seed = random.seed
    for name in random.__all__:
        if hasattr(draw := getattr(random, name), "__self__"):
            setattr(random, name, _seeded(draw, seed))


_wrap_all()
