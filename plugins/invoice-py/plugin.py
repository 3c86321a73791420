"""A builder that totals an invoice's lines, exactly, with the same results as `invoice`.

Each part is a JSON object with a `Quantity` and a `UnitPrice`, as numbers or as text. A bad line
fails the whole invoice, since one that left the line out would be wrong.
"""

from decimal import Context, Decimal, Inexact
from typing import Any

from millrace_guest import Builder, Failed, Message, Value, builder

# It raises an error where the default context would round. What is not a number becomes NaN.
EXACT = Context(prec=28, Emin=-28, Emax=28, traps=[Inexact])
CENT = Decimal("0.01")


def field(line: dict[str, Any], name: str) -> Decimal | int:
    value = line.get(name)
    if type(value) is int or type(value) is Decimal:
        return value
    if isinstance(value, str) and (number := EXACT.create_decimal(value.strip())).is_finite():
        return number
    raise Failed(f"{name}: {value!r:.40} is not a number like 2.55")


def as_money(total: Decimal) -> Decimal:
    """With two decimal places, or as many more as it needs."""
    cents = total.quantize(CENT)
    return cents if cents == total else total.normalize()


@builder
class Invoice(Builder):
    lines = 0
    total = Decimal(0)

    def accept(self, part: Message) -> None:
        line = part.json(decimal=True)
        try:
            self.total = EXACT.fma(field(line, "Quantity"), field(line, "UnitPrice"), self.total)
        except Inexact:
            raise Failed("this line takes the total past 28 digits") from None
        self.lines += 1

    def build(self) -> Value:
        return {"invoice": self.key, "lines": self.lines, "total": as_money(self.total)}
