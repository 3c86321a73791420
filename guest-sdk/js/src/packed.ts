// The columns of wit/packed.wit.

import { type Message, Output, type Properties } from "./index.js";
import { decode, encode, hasWebApis, textOrBytes } from "./values.js";

export type WireColumn = { offsets: Uint8Array; data: Uint8Array };
export type WireMessages = Record<"ids" | "times" | "propertySets", Uint8Array> &
  Record<"keys" | "labels" | "values" | "properties", WireColumn>;
type Item = string | Uint8Array;

const ID_BYTES = 16;

/** The engine copies a slice up to this long. A longer one would keep the whole column's text. */
const COPIED_SLICE = hasWebApis ? 20 : 1000;

// What an output changes.
const [NAME, KEY, LABEL, PROPERTY] = [1, 2, 4, 8];

export const numbers = (bytes: Uint8Array) =>
  new Uint32Array(bytes.buffer, bytes.byteOffset, bytes.length / 4);

export const bytesOf = (array: Uint32Array | BigInt64Array) => new Uint8Array(array.buffer);

class Column {
  readonly offsets: Uint32Array;
  readonly data: Uint8Array;
  /** All of it, if its offsets are also those of its text; otherwise empty. */
  ascii: string | undefined = undefined;

  constructor({ offsets, data }: WireColumn) {
    this.offsets = numbers(offsets);
    this.data = data;
  }

  bytes(index: number): Uint8Array {
    return this.data.subarray(this.offsets[index], this.offsets[index + 1]);
  }

  text(index: number): string {
    const start = this.offsets[index] as number;
    const end = this.offsets[index + 1] as number;
    if (start === end) return "";
    if (end - start <= COPIED_SLICE) {
      this.ascii ??= asAscii(this.data);
      if (this.ascii) return this.ascii.slice(start, end);
    }
    return decode(this.data.subarray(start, end));
  }
}

function asAscii(data: Uint8Array): string {
  try {
    const text = decode(data);
    return text.length === data.length ? text : "";
  } catch {
    return "";
  }
}

export function column(items: Item[]): WireColumn {
  const offsets = new Uint32Array(items.length + 1);
  let size = 0;
  let isText = true;
  for (let index = 0; index < items.length; index++) {
    const item = items[index] as Item;
    if (typeof item !== "string") isText = false;
    size += item.length;
    offsets[index + 1] = size;
  }
  const data = isText ? encode(items.join("")) : undefined;
  if (data?.length === size) return { offsets: bytesOf(offsets), data };

  const encoded = items.map(encode);
  size = 0;
  encoded.forEach((bytes, index) => {
    size += bytes.length;
    offsets[index + 1] = size;
  });
  const joined = new Uint8Array(size);
  encoded.forEach((bytes, index) => {
    joined.set(bytes, offsets[index]);
  });
  return { offsets: bytesOf(offsets), data: joined };
}

/** A value for a column. Bytes are copied, as the plugin may write over them. */
export function item(value: unknown): Item {
  const it = textOrBytes(value);
  return typeof it === "string" ? it : it.slice();
}

export class Messages {
  readonly length: number;
  readonly wire: WireMessages;
  readonly keys: Column;
  readonly labels: Column;
  readonly values: Column;
  readonly properties: Column;

  constructor(wire: WireMessages) {
    this.length = wire.ids.length / ID_BYTES;
    this.wire = wire;
    this.keys = new Column(wire.keys);
    this.labels = new Column(wire.labels);
    this.values = new Column(wire.values);
    this.properties = new Column(wire.properties);
  }
}

const view = (bytes: Uint8Array) => new DataView(bytes.buffer, bytes.byteOffset, bytes.length);

/** Decodes only what the plugin reads. */
export class PackedMessage implements Message {
  readonly #batch: Messages;
  readonly #index: number;

  constructor(batch: Messages, index: number) {
    this.#batch = batch;
    this.#index = index;
  }

  get bytes(): Uint8Array {
    return new Uint8Array(this.#batch.values.bytes(this.#index));
  }

  get key(): string {
    return this.#batch.keys.text(this.#index);
  }

  get label(): string {
    return this.#batch.labels.text(this.#index);
  }

  get properties(): Properties {
    const set = numbers(this.#batch.wire.propertySets)[this.#index] as number;
    return JSON.parse(this.#batch.properties.text(set));
  }

  get time(): number {
    return Number(view(this.#batch.wire.times).getBigInt64(this.#index * 8, true));
  }

  get id(): string {
    const ids = view(this.#batch.wire.ids);
    const half = (at: number) => ids.getBigUint64(at).toString(16).padStart(16, "0");
    return half(this.#index * ID_BYTES) + half(this.#index * ID_BYTES + 8);
  }

  text(): string {
    return this.#batch.values.text(this.#index);
  }

  json(): unknown {
    return JSON.parse(this.#batch.values.text(this.#index));
  }
}

export class Outputs {
  readonly parents: number[] = [];
  readonly changes: number[] = [];
  readonly items: Item[] = [];

  emit(parent: number, emitted: unknown): void {
    if (emitted === undefined || emitted === null) return;
    let changes = 0;
    if (emitted instanceof Output) {
      const { key, label, properties, to } = emitted.changes;
      const values: unknown[] = [emitted.value];
      const change = (flag: number, value: unknown) => {
        changes += flag;
        values.push(value);
      };
      if (to) change(NAME, to);
      if (key !== undefined) change(KEY, key);
      if (label !== undefined) change(LABEL, label);
      for (const [name, value] of Object.entries(properties ?? {})) {
        values.push(name);
        change(PROPERTY, value);
      }
      // All at once, so that an error leaves no part of an output.
      this.items.push(...values.map(item));
    } else {
      this.items.push(item(emitted));
    }
    this.parents.push(parent);
    this.changes.push(changes);
  }

  toWire() {
    return {
      parents: bytesOf(new Uint32Array(this.parents)),
      changes: bytesOf(new Uint32Array(this.changes)),
      items: column(this.items),
    };
  }
}
