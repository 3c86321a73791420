// A builder that totals an invoice's lines, exactly, with the same results as `invoice`.
//
// Each part is a JSON object with a `Quantity` and a `UnitPrice`, as numbers or as text. A bad line
// fails the whole invoice, since one that left the line out would be wrong.

import { Builder, builder, Failed, type Message } from "millrace-guest";

/** JavaScript has no decimals, so an amount is its digits, and how many of them follow the point. */
type Amount = { digits: bigint; places: number };

const NUMBER = /^ *([+-]?)(?=\.?\d)(\d*)(?:\.(\d*))?(?:[eE]([+-]?\d{1,2}))? *$/;

/** Prices and quantities repeat, and a look-up is several times as quick as `parse`. */
const parsed = new Map<unknown, Amount>();

function parse(name: string, value: unknown): Amount {
  const found = typeof value === "string" && NUMBER.exec(value);
  if (!found) {
    throw new Failed(`${name}: ${JSON.stringify(value)?.slice(0, 40)} is not a number like 2.55`);
  }
  const [, sign, whole, fraction = "", exponent = 0] = found;
  const amount = {
    digits: BigInt(`${sign}${whole}${fraction}`),
    places: fraction.length - +exponent,
  };
  if (parsed.size >= 4096) parsed.clear();
  parsed.set(value, amount);
  return amount;
}

/** Keeps a number as it was written, because a float would round it. */
function asWritten(_: string, value: unknown, context?: { source: string }): unknown {
  return typeof value === "number" ? context?.source : value;
}

class Invoice extends Builder {
  lines = 0;
  digits = 0n;
  places = 2;

  override accept(part: Message): void {
    const line = JSON.parse(part.text(), asWritten);
    const quantity = parsed.get(line.Quantity) ?? parse("Quantity", line.Quantity);
    const price = parsed.get(line.UnitPrice) ?? parse("UnitPrice", line.UnitPrice);
    const places = quantity.places + price.places;
    if (places > this.places) {
      this.digits *= 10n ** BigInt(places - this.places);
      this.places = places;
    }
    this.digits += quantity.digits * price.digits * 10n ** BigInt(this.places - places);
    this.lines += 1;
  }

  /** The total has two decimal places, or as many more as it needs. */
  override build(): object {
    let { digits, places } = this;
    for (; places > 2 && digits % 10n === 0n; places--) digits /= 10n;
    const text = String(digits < 0n ? -digits : digits).padStart(places + 1, "0");
    const total = `${digits < 0n ? "-" : ""}${text.slice(0, -places)}.${text.slice(-places)}`;
    return { invoice: this.key, lines: this.lines, total };
  }
}

builder(Invoice);
