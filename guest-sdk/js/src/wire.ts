// Between the SDK's types and the WIT's, as the two engines' bindings present them.

import { log } from "millrace:plugin/log@1.0.0";
import type { Message, Properties, Settings } from "./index.js";
import { PluginError, Retry, Unavailable } from "./index.js";
import { isPromise, type Steps } from "./steps.ts";
import { decode, encode } from "./values.js";

export type Pairs = [string, string][];
export type Span = { start: number; len: number };
type Property = { name: Span; value: Span };
type Spans = Record<"key" | "label" | "value" | "properties", Span>;
type MessageRecord = Spans & Record<"idHigh" | "idLow" | "time", bigint>;
export type Batch = { data: Uint8Array; messages: MessageRecord[]; properties: Property[] };
export type Fault = { kind: string; delayMs: number | undefined; error: string };
export type Failure = { index: number; fault: Fault };

const SHOWN_FRAMES = 8;

/** A frame of a stack, as StarlingMonkey writes it and as QuickJS does. */
const FRAME = /^(?: +at )?(.*?)(?:@| \().*bundle\.js:(\d+):\d+\)?$/gm;

/** The index of the message in hand, which the host's log and state ask for. */
export const inHand: { index: number | undefined; role: string } = { index: undefined, role: "" };

/** What must wait for the host, which is not there while a component is built. */
export const onStart: (() => void)[] = [];

function show(item: unknown): string {
  if (item instanceof Error) return describe(item);
  try {
    return String(typeof item === "object" ? JSON.stringify(item) : item);
  } catch {
    return Object.prototype.toString.call(item);
  }
}

let write: typeof log | undefined;
globalThis.console ??= {} as Console;
for (const method of ["debug", "log", "info", "warn", "error"] as const) {
  const level = method === "log" ? "info" : method;
  console[method] = (...items) =>
    write?.(level, inHand.index, items.map(show).join(" ").toWellFormed());
}

/** The error on one line, as the host keeps it. A lone surrogate would trap on its way there. */
export function describe(error: unknown): string {
  if (error instanceof PluginError) return error.message.toWellFormed();
  return (error instanceof Error ? withTrace(error) : show(error)).toWellFormed();
}

/** The innermost frame comes first. */
function withTrace(error: Error): string {
  const frames = [...(error.stack ?? "").matchAll(FRAME)]
    .map(([, name, line]) => [name?.replace("<anonymous>", ""), millracePlaces[Number(line) - 1]])
    .filter(([, place]) => place)
    .map(([name, place]) => `${name || "a function"} at ${place}`);
  const trace = frames.slice(0, SHOWN_FRAMES).join(", from ");
  return trace ? `${error} (in ${trace})` : `${error}`;
}

export function fault(error: unknown, unstated = "failed"): Fault {
  const text = describe(error);
  if (!(error instanceof PluginError)) return { kind: unstated, delayMs: undefined, error: text };
  const after = error.afterMs ?? undefined;
  const delayMs = after === undefined ? after : Math.min(Math.max(after, 0), 0xffff_ffff) >>> 0;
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
  write = log;
  for (const prepare of onStart) prepare();
  const { config = "{}", node = "", plugin = "" } = Object.fromEntries(pairs);
  const needed = pairs.filter(([name]) => name.startsWith("needs."));
  const needs = Object.fromEntries(needed.map(([name, it]) => [name.slice("needs.".length), it]));
  const settings: Settings = { config: JSON.parse(config), node, plugin, needs };
  orError(() => create(settings));
  return settings.batch === undefined ? [] : [["batch", String(settings.batch)]];
}

/** Decodes only what the plugin reads. */
class BatchMessage implements Message {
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
export function* consume(batch: Batch, work: (message: Message) => unknown): Steps<Failure[]> {
  const failures: Failure[] = [];
  for (const [index, record] of batch.messages.entries()) {
    inHand.index = index;
    try {
      const done = work(new BatchMessage(batch, record));
      if (isPromise(done)) yield done;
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
