"""A builder that totals an invoice's lines, exactly, with the same results as `invoice`.

Each part is a JSON object with a `Quantity` and a `UnitPrice`, as numbers or as text. A bad line
fails the whole invoice, since one that left the line out would be wrong.
"""

import json
import re
from functools import lru_cache
from typing import Any

from millrace_guest import Builder, Failed, Message, Value, builder

Exact = tuple[int, int]
"""A decimal: its digits, and how many of them follow the point."""

MAX_DIGITS = 2**96 - 1
MAX_PLACES = 28
NUMBER = re.compile(r" *([+-]?)(?=\.?\d)(\d*)(?:\.(\d*))?(?:[eE]([+-]?\d{1,9}))? *", re.ASCII)

# Numbers are kept as they were written, because a float would round them.
read_json = json.JSONDecoder(parse_float=str, parse_int=str).decode


def checked(digits: int, places: int) -> Exact:
    if abs(digits) > MAX_DIGITS or places > MAX_PLACES:
        raise OverflowError
    return digits, places


def multiply(a: Exact, b: Exact) -> Exact:
    return checked(a[0] * b[0], a[1] + b[1]) if a[0] and b[0] else (0, 0)


def add(a: Exact, b: Exact) -> Exact:
    if not a[0] or not b[0]:
        return a if a[0] else b
    places = max(a[1], b[1])
    return checked(a[0] * 10 ** (places - a[1]) + b[0] * 10 ** (places - b[1]), places)


@lru_cache(maxsize=4096)
def parse(text: str) -> Exact:
    found = NUMBER.fullmatch(text)
    if not found or abs(exponent := int(found[4] or 0)) > MAX_PLACES:
        raise ValueError
    fraction = found[3] or ""
    number = checked(int(found[1] + found[2] + fraction), len(fraction))
    return multiply(number, (10 ** max(exponent, 0), max(-exponent, 0)))


def field(line: Any, name: str) -> Exact:
    if not isinstance(line, dict) or name not in line:
        raise Failed(f"missing field `{name}`")
    try:
        return parse(line[name])
    except (TypeError, ValueError, OverflowError):
        shown = json.dumps(line[name], ensure_ascii=False)
        raise Failed(
            f"{name}: {shown:.40} is not a number like 2.55, of at most 28 digits"
        ) from None


def as_money(digits: int, places: int) -> str:
    """With two decimal places, or as many more as it needs."""
    while places > 2 and digits % 10 == 0:
        digits, places = digits // 10, places - 1
    while places < 2 and abs(digits) * 10 <= MAX_DIGITS:
        digits, places = digits * 10, places + 1
    whole, fraction = divmod(abs(digits), 10**places)
    return f"{'-' if digits < 0 else ''}{whole}" + (f".{fraction:0{places}}" if places else "")


@builder
class Invoice(Builder):
    lines = 0
    total: Exact = (0, 0)

    def accept(self, part: Message) -> None:
        line = read_json(part.text())
        try:
            amount = multiply(field(line, "Quantity"), field(line, "UnitPrice"))
            self.total = add(self.total, amount)
        except OverflowError:
            raise Failed("this line takes the total past 28 digits") from None
        self.lines += 1

    def build(self) -> Value:
        return {"invoice": self.key, "lines": self.lines, "total": as_money(*self.total)}
