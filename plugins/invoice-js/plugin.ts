// A builder that totals an invoice's lines, exactly, with the same results as `invoice`.
//
// Each part is a JSON object with a `Quantity` and a `UnitPrice`, as numbers or as text. A bad line
// fails the whole invoice, since one that left the line out would be wrong.

import { Builder, builder, Failed, type Message } from "millrace-guest";

/** A decimal: its digits, and how many of them follow the point. */
type Exact = { digits: bigint; places: number };
type Line = Record<string, unknown> | null;

const ZERO: Exact = { digits: 0n, places: 0 };
const MAX_DIGITS = 2n ** 96n - 1n;
const MAX_PLACES = 28;
const NUMBER = /^ *([+-]?)(?=\.?\d)(\d*)(?:\.(\d*))?(?:[eE]([+-]?\d{1,9}))? *$/;

function checked(digits: bigint, places: number): Exact | undefined {
  const fits = digits <= MAX_DIGITS && -digits <= MAX_DIGITS && places <= MAX_PLACES;
  return fits ? { digits, places } : undefined;
}

function multiply(a: Exact, b: Exact): Exact | undefined {
  return a.digits && b.digits ? checked(a.digits * b.digits, a.places + b.places) : ZERO;
}

function add(a: Exact, b: Exact): Exact | undefined {
  if (!a.digits || !b.digits) return a.digits ? a : b;
  if (a.places < b.places) return add(b, a);
  return checked(a.digits + b.digits * 10n ** BigInt(a.places - b.places), a.places);
}

function parse(text: string): Exact | undefined {
  const found = NUMBER.exec(text);
  const exponent = Number(found?.[4] ?? 0);
  if (!found || Math.abs(exponent) > MAX_PLACES) return undefined;
  const fraction = found[3] ?? "";
  const number = checked(BigInt(`${found[1]}${found[2]}${fraction}`), fraction.length);
  if (!number || exponent === 0) return number;
  const digits = 10n ** BigInt(Math.max(exponent, 0));
  return multiply(number, { digits, places: Math.max(-exponent, 0) });
}

function field(line: Line, name: string): Exact {
  const value = line?.[name];
  if (value === undefined) throw new Failed(`missing field \`${name}\``);
  const number = typeof value === "string" && parse(value);
  if (number) return number;
  const shown = JSON.stringify(value).slice(0, 40);
  throw new Failed(`${name}: ${shown} is not a number like 2.55, of at most 28 digits`);
}

/** Keeps numbers as they were written, because a float would round them. */
function readLine(part: Message): Line {
  const line = part.json();
  if (typeof line?.Quantity !== "number" && typeof line?.UnitPrice !== "number") return line;
  const asWritten = (_: string, value: unknown, context?: { source: string }) =>
    typeof value === "number" ? context?.source : value;
  return JSON.parse(part.text(), asWritten);
}

/** With two decimal places, or as many more as it needs. */
function asMoney({ digits, places }: Exact): string {
  let size = digits < 0n ? -digits : digits;
  for (; places > 2 && size % 10n === 0n; places--) size /= 10n;
  for (; places < 2 && size * 10n <= MAX_DIGITS; places++) size *= 10n;
  const text = String(size).padStart(places + 1, "0");
  const unsigned = places ? `${text.slice(0, -places)}.${text.slice(-places)}` : text;
  return digits < 0n ? `-${unsigned}` : unsigned;
}

class Invoice extends Builder {
  lines = 0;
  total = ZERO;

  override accept(part: Message): void {
    const line = readLine(part);
    const amount = multiply(field(line, "Quantity"), field(line, "UnitPrice"));
    const total = amount && add(this.total, amount);
    if (!total) throw new Failed("this line takes the total past 28 digits");
    this.total = total;
    this.lines += 1;
  }

  override build(): object {
    return { invoice: this.key, lines: this.lines, total: asMoney(this.total) };
  }
}

builder(Invoice);
