// An object for each WIT interface, under the name that ComponentizeJS looks for.

import { type BuildState, Failed, Message, Output, type Scrap, type Task } from "./index.js";
import { registered } from "./registry.js";
import { decode, encode } from "./values.js";
import type { Batch, Pairs } from "./wire.ts";
import { describe, EMPTY, fault, handle, now, Reply, start } from "./wire.ts";

export { builder, builderSnapshot, builderTimeout } from "./builds.ts";

/** A page of `finish` ends at about this size, however few its messages. */
const PAGE_BYTES = 4 << 20;

type Methods = {
  process(message: Message): unknown;
  finish(): unknown;
  isReady(build: BuildState): boolean;
  matches(key: string): boolean;
  consume(product: Message): unknown;
  consumeScrap(scrap: Scrap): unknown;
  fetch(cursor: string | undefined, limit: number): Promise<Iterable<Task> | AsyncIterable<Task>>;
  attempt(number: number): unknown;
};

/** An instance serves one role, so it has only that role's methods. */
let plugin: Methods;

function starter(role: string, method: keyof Methods): (pairs: Pairs) => Pairs {
  return (pairs) =>
    start(pairs, (settings) => {
      const given = registered.get(role);
      // Unlike that of a function, the prototype of a class cannot be replaced.
      const isClass = Object.getOwnPropertyDescriptor(given, "prototype")?.writable === false;
      plugin = isClass ? new given(settings) : { [method]: given };
    });
}

function isGenerator(emitted: unknown): emitted is Generator | AsyncGenerator {
  return typeof (emitted as Generator | undefined)?.next === "function";
}

class Outputs extends Reply {
  readonly outputs: object[] = [];

  emit(parent: number, item: unknown): void {
    if (item === undefined || item === null) return;
    const { value, changes } = item instanceof Output ? item : new Output(item);
    const { key, label, properties, to } = changes;
    this.outputs.push({
      parent,
      name: to ? this.add(to) : EMPTY,
      key: key === undefined ? undefined : this.add(key),
      label: label === undefined ? undefined : this.add(label),
      value: this.add(value),
      properties: properties ? this.addProperties(properties) : EMPTY,
    });
  }

  /** Returns a promise only if it must, as each costs more than a simple stage's work. */
  emitAll(parent: number, emitted: unknown): Promise<void> | undefined {
    if (emitted instanceof Promise) return emitted.then((it) => this.emitAll(parent, it));
    if (!isGenerator(emitted)) this.emit(parent, emitted);
    else if (Symbol.asyncIterator in emitted) return this.#emitAsync(parent, emitted);
    else for (const item of emitted) this.emit(parent, item);
    return undefined;
  }

  async #emitAsync(parent: number, emitted: AsyncGenerator): Promise<void> {
    for await (const item of emitted) this.emit(parent, item);
  }
}

export const stage = {
  start: starter("stage", "process"),

  async process(batch: Batch) {
    const outputs = new Outputs();
    const work = (message: Message, at: number) => outputs.emitAll(at, plugin.process(message));
    return { outputs, failures: await handle(batch, work) };
  },
};

let unfinished: Iterator<unknown> | AsyncIterator<unknown> | undefined;

export const finish = {
  async finish(limit: number) {
    try {
      if (!unfinished) {
        const emitted = await plugin.finish();
        unfinished = isGenerator(emitted) ? emitted : [emitted].values();
      }
      const outputs = new Outputs();
      do {
        const { done, value } = await unfinished.next();
        if (done) return { outputs, more: false };
        outputs.emit(0, value);
      } while (outputs.outputs.length < limit && outputs.size < PAGE_BYTES);
      return { outputs, more: true };
    } catch (error) {
      throw describe(error);
    }
  },
};

type WireBuildState = {
  key: string;
  counts: [string, number][];
  properties: Pairs;
  created: bigint;
  updated: bigint;
  deadline?: bigint;
  product?: Uint8Array;
};

function check(wire: WireBuildState): { tag: string; val?: string } {
  const counts = new Map(wire.counts);
  let needsProduct = false;
  const build: BuildState = {
    key: wire.key,
    count: (label) => counts.get(label) ?? 0,
    properties: Object.fromEntries(wire.properties),
    created: Number(wire.created),
    updated: Number(wire.updated),
    deadline: wire.deadline === undefined ? undefined : Number(wire.deadline),
    product() {
      if (wire.product) return new Message(wire.product, { key: wire.key });
      needsProduct = true;
      throw new Failed("the product is not here yet");
    },
  };
  // Whatever was made of a missing product, the answer is not one to act on.
  try {
    const tag = now(plugin.isReady(build)) ? "ready" : "not-ready";
    return { tag: needsProduct ? "need-product" : tag };
  } catch (error) {
    return needsProduct ? { tag: "need-product" } : { tag: "failed", val: describe(error) };
  }
}

export const readyPredicate = {
  start: starter("ready-predicate", "isReady"),
  check: (builds: WireBuildState[]) => builds.map(check),
};

export const keyFilter = {
  start: starter("key-filter", "matches"),

  matches: (keys: string[]) =>
    keys.map((key) => {
      try {
        return Boolean(now(plugin.matches(key)));
      } catch (error) {
        throw `key ${JSON.stringify(key)}: ${describe(error)}`;
      }
    }),
};

export const resultConsumer = {
  start: starter("result-consumer", "consume"),
  consume: (batch: Batch) => handle(batch, (product) => plugin.consume(product)),
};

export const scrapConsumer = {
  start: starter("scrap-consumer", "consumeScrap"),

  async consume(batch: Batch) {
    let cancel = false;
    const failures = await handle(batch, async (message) => {
      const scrap = { id: "", key: "", missing: [], attempts: 0, messages: [], ...message.json() };
      if ((await plugin.consumeScrap(scrap)) === "cancel") cancel = true;
    });
    return { failures, cancel };
  },
};

export const taskSource = {
  start: starter("task-source", "fetch"),

  async fetch(cursor: string | undefined, limit: number) {
    const reply = new Reply();
    const tasks = [];
    try {
      for await (const task of await plugin.fetch(cursor, limit)) {
        if (!task.cursor) throw new Failed("a task's cursor cannot be empty");
        tasks.push({
          key: reply.add(task.key ?? ""),
          label: reply.add(task.label ?? ""),
          value: reply.add(task.value),
          cursor: reply.add(task.cursor),
          properties: reply.addProperties(task.properties),
        });
        if (tasks.length === limit) break;
      }
    } catch (error) {
      throw fault(error);
    }
    return { data: reply.data, tasks, properties: reply.properties, more: tasks.length > 0 };
  },
};

export const attempt = {
  start: starter("attempt", "attempt"),

  async attempt(number: number) {
    try {
      return decode(encode((await plugin.attempt(number)) ?? ""));
    } catch (error) {
      throw fault(error, "retry");
    }
  },
};
