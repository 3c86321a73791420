"""The benchmark's invoices as a Bytewax dataflow, from parts.jsonl to out.jsonl.

It is tuned as Bytewax's users would: whole batches outside the stateful step, and orjson.
"""

from decimal import Decimal
from pathlib import Path

import orjson
from bytewax import operators
from bytewax.connectors.files import FileSink, FileSource
from bytewax.dataflow import Dataflow

LINES = 3
Open = tuple[int, Decimal]


def amounts(parts: list[str]) -> list[tuple[str, Decimal]]:
    return [
        (line["InvoiceNo"], Decimal(repr(line["UnitPrice"])) * line["Quantity"])
        for line in map(orjson.loads, parts)
    ]


def accept(invoice: Open | None, amount: Decimal) -> tuple[Open | None, tuple[Decimal, ...]]:
    if invoice is None:
        return (1, amount), ()
    seen, total = invoice[0] + 1, invoice[1] + amount
    return ((seen, total), ()) if seen < LINES else (None, (total,))


def products(totals: list[tuple[str, Decimal]]) -> list[tuple[str, str]]:
    """The sink routes by key, and has one file."""
    return [
        ("all", orjson.dumps({"invoice": key, "lines": LINES, "total": f"{total:.2f}"}).decode())
        for key, total in totals
    ]


flow = Dataflow("invoices")
stream = operators.input("read", flow, FileSource("parts.jsonl", batch_size=1000))
stream = operators.flat_map_batch("amounts", stream, amounts)
stream = operators.stateful_flat_map("accept", stream, accept)
stream = operators.flat_map_batch("products", stream, products)
operators.output("write", stream, FileSink(Path("out.jsonl")))
