// Between the SDK's types and the WIT's, as ComponentizeJS presents them.

import { log } from "millrace:plugin/log@1.0.0";
import type { Message, Properties, Settings } from "./index.js";
import { PluginError, Retry, Unavailable } from "./index.js";
import { decode, encode } from "./values.js";

export type Pairs = [string, string][];
export type Span = { start: number; len: number };
type Property = { name: Span; value: Span };
type Spans = Record<"key" | "label" | "value" | "properties", Span>;
type MessageRecord = Spans & Record<"idHigh" | "idLow" | "time", bigint>;
export type Batch = { data: Uint8Array; messages: MessageRecord[]; properties: Property[] };
export type Fault = { kind: string; delayMs: number | undefined; error: string };
export type Failure = { index: number; fault: Fault };

export const EMPTY: Span = { start: 0, len: 0 };
const SHOWN_FRAMES = 8;

/** The index of the message in hand, whose key the host adds to the log. */
export const inHand: { index: number | undefined } = { index: undefined };

function show(item: unknown): string {
  if (item instanceof Error) return describe(item);
  try {
    return typeof item === "object" ? JSON.stringify(item) : String(item);
  } catch {
    return Object.prototype.toString.call(item);
  }
}

for (const method of ["debug", "log", "info", "warn", "error"] as const) {
  const level = method === "log" ? "info" : method;
  console[method] = (...items) => log(level, inHand.index, items.map(show).join(" "));
}

/** The error on one line, as the host keeps it, with the innermost frame first. */
export function describe(error: unknown): string {
  if (error instanceof PluginError) return error.message;
  if (!(error instanceof Error)) return show(error);
  const frames = [...(error.stack ?? "").matchAll(/^(.*)@.*bundle\.js:(\d+):\d+$/gm)]
    .map(([, name, line]) => [name || "a function", millracePlaces[Number(line) - 1]])
    .filter(([, place]) => place)
    .map((frame) => frame.join(" at "));
  const trace = frames.slice(0, SHOWN_FRAMES).join(", from ");
  return trace ? `${error} (in ${trace})` : `${error}`;
}

export function fault(error: unknown, unstated = "failed"): Fault {
  const text = describe(error);
  if (!(error instanceof PluginError)) return { kind: unstated, delayMs: undefined, error: text };
  const delayMs = error.afterMs && Math.min(Math.max(error.afterMs, 0), 0xffff_ffff);
  if (error instanceof Retry) return { kind: "retry", delayMs, error: text };
  return { kind: error instanceof Unavailable ? "unavailable" : "failed", delayMs, error: text };
}

/** For a function whose WIT result has a string for its error. The bindings take what is thrown. */
export function orError<T>(work: () => T): T {
  try {
    return work();
  } catch (error) {
    throw describe(error);
  }
}

/** Where nothing waits for a promise, its work and its error would be lost. */
export function now<T>(result: T): T {
  if (result instanceof Promise) throw new TypeError("this role's functions cannot be async");
  return result;
}

export function start(pairs: Pairs, create: (settings: Settings) => void): Pairs {
  const { config = "{}", node = "", plugin = "" } = Object.fromEntries(pairs);
  const needed = pairs.filter(([name]) => name.startsWith("needs."));
  const needs = Object.fromEntries(needed.map(([name, it]) => [name.slice("needs.".length), it]));
  const settings: Settings = { config: JSON.parse(config), node, plugin, needs };
  orError(() => create(settings));
  return settings.batch === undefined ? [] : [["batch", String(settings.batch)]];
}

/** Decodes only what the plugin reads. */
export class BatchMessage implements Message {
  readonly #batch: Batch;
  readonly #record: MessageRecord;

  constructor(batch: Batch, record: MessageRecord) {
    this.#batch = batch;
    this.#record = record;
  }

  #view({ start, len }: Span): Uint8Array {
    return this.#batch.data.subarray(start, start + len);
  }

  get bytes(): Uint8Array {
    return new Uint8Array(this.#view(this.#record.value));
  }

  get key(): string {
    return decode(this.#view(this.#record.key));
  }

  get label(): string {
    return decode(this.#view(this.#record.label));
  }

  get properties(): Properties {
    const { start, len } = this.#record.properties;
    const listed = this.#batch.properties.slice(start, start + len);
    const text = (span: Span) => decode(this.#view(span));
    return Object.fromEntries(listed.map(({ name, value }) => [text(name), text(value)]));
  }

  get time(): number {
    return Number(this.#record.time);
  }

  get id(): string {
    const halves = [this.#record.idHigh, this.#record.idLow];
    return halves.map((half) => BigInt.asUintN(64, half).toString(16).padStart(16, "0")).join("");
  }

  text(): string {
    return decode(this.#view(this.#record.value));
  }

  json(): unknown {
    return JSON.parse(this.text());
  }
}

/** Hands over each message in turn, and lists those that failed. */
export async function handle(
  batch: Batch,
  work: (message: Message, index: number) => unknown,
): Promise<Failure[]> {
  const failures: Failure[] = [];
  for (const [index, record] of batch.messages.entries()) {
    inHand.index = index;
    try {
      const done = work(new BatchMessage(batch, record), index);
      if (done instanceof Promise) await done;
    } catch (error) {
      failures.push({ index, fault: fault(error) });
    }
  }
  inHand.index = undefined;
  return failures;
}

/** The buffer that a reply's spans point into. */
export class Reply {
  readonly properties: Property[] = [];
  size = 0;
  #buffer = new Uint8Array(256);

  get data(): Uint8Array {
    return this.#buffer.slice(0, this.size);
  }

  add(value: unknown): Span {
    const bytes = encode(value);
    const span = { start: this.size, len: bytes.length };
    this.size += bytes.length;
    if (this.size > this.#buffer.length) {
      const larger = new Uint8Array(Math.max(this.size, this.#buffer.length * 2));
      larger.set(this.#buffer);
      this.#buffer = larger;
    }
    this.#buffer.set(bytes, span.start);
    return span;
  }

  addProperties(properties: Properties = {}): Span {
    const start = this.properties.length;
    for (const [name, value] of Object.entries(properties)) {
      this.properties.push({ name: this.add(name), value: this.add(value) });
    }
    return { start, len: this.properties.length - start };
  }
}
