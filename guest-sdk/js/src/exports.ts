// An object for each WIT interface, under the name that the engines' bindings look for.

import { type BuildState, Failed, Message, type Scrap, type Task } from "./index.js";
import { Messages, Outputs, PackedMessage, type WireMessages } from "./packed.ts";
import { registered } from "./registry.js";
import { drain, isPromise, run, type Steps, settled } from "./steps.ts";
import { decode, encode } from "./values.js";
import type { Batch, Failure, Pairs } from "./wire.ts";
import { consume, describe, fault, inHand, now, Reply, start } from "./wire.ts";

export { builderSnapshot, builderTimeout, packedBuilder } from "./builds.ts";

/** A page of `finish` ends at about this size, however few its messages. */
const PAGE_BYTES = 4 << 20;

type Methods = {
  process(message: Message): unknown;
  finish(): unknown;
  isReady(build: BuildState): boolean;
  matches(key: string): boolean;
  consume(product: Message): unknown;
  consumeScrap(scrap: Scrap): unknown;
  fetch(cursor: string | undefined, limit: number): unknown;
  attempt(number: number): unknown;
};

/** An instance serves one role, so it has only that role's methods. */
let plugin: Methods;

function starter(role: string, method: keyof Methods): (pairs: Pairs) => Pairs {
  return (pairs) =>
    start(pairs, (settings) => {
      inHand.role = role;
      const given = registered.get(role);
      // Unlike that of a function, the prototype of a class cannot be replaced.
      const isClass = Object.getOwnPropertyDescriptor(given, "prototype")?.writable === false;
      plugin = isClass ? new given(settings) : { [method]: given };
    });
}

function isGenerator(emitted: unknown): emitted is Generator | AsyncGenerator {
  return typeof (emitted as Generator | undefined)?.next === "function";
}

function* processAll(batch: Messages): Steps<unknown> {
  const outputs = new Outputs();
  const failures: Failure[] = [];
  const emit = (item: unknown) => outputs.emit(inHand.index as number, item);
  for (let index = 0; index < batch.length; index++) {
    inHand.index = index;
    try {
      let emitted = plugin.process(new PackedMessage(batch, index));
      if (isPromise(emitted)) emitted = yield emitted;
      if (isGenerator(emitted)) yield* drain(emitted, emit);
      else outputs.emit(index, emitted);
    } catch (error) {
      failures.push({ index, fault: fault(error) });
    }
  }
  inHand.index = undefined;
  return [outputs.toWire(), failures];
}

export const packedStage = {
  start: starter("stage", "process"),
  process: (wire: WireMessages) => run(processAll(new Messages(wire))),
};

let unfinished: Iterator<unknown> | AsyncIterator<unknown> | undefined;

function* nextPage(limit: number): Steps<unknown> {
  try {
    if (!unfinished) {
      const emitted = yield* settled(plugin.finish());
      unfinished = isGenerator(emitted) ? emitted : [emitted].values();
    }
    const outputs = new Outputs();
    let size = 0;
    const more = yield* drain(unfinished, (emitted) => {
      const first = outputs.items.length;
      outputs.emit(0, emitted);
      for (const item of outputs.items.slice(first)) size += item.length;
      return outputs.parents.length >= limit || size >= PAGE_BYTES;
    });
    return [outputs.toWire(), more];
  } catch (error) {
    throw describe(error);
  }
}

export const packedFinish = { finish: (limit: number) => run(nextPage(limit)) };

type WireBuildState = {
  key: string;
  counts: [string, number][];
  properties: Pairs;
  created: bigint;
  updated: bigint;
  deadline?: bigint | null;
  product?: Uint8Array | null;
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
    deadline: typeof wire.deadline === "bigint" ? Number(wire.deadline) : undefined,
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
  consume: (batch: Batch) => run(consume(batch, (product) => plugin.consume(product))),
};

function* consumeScrap(batch: Batch): Steps<unknown> {
  let cancel = false;
  function* consumeOne(message: Message): Steps<void> {
    const scrap = { id: "", key: "", missing: [], attempts: 0, messages: [], ...message.json() };
    if ((yield* settled(plugin.consumeScrap(scrap))) === "cancel") cancel = true;
  }
  const failures = yield* consume(batch, (message) => run(consumeOne(message)));
  return { failures, cancel };
}

export const scrapConsumer = {
  start: starter("scrap-consumer", "consumeScrap"),
  consume: (batch: Batch) => run(consumeScrap(batch)),
};

function* fetchTasks(cursor: string | undefined, limit: number): Steps<unknown> {
  const reply = new Reply();
  const tasks: object[] = [];
  try {
    const given = Object(yield* settled(plugin.fetch(cursor, limit)));
    const all = given[Symbol.asyncIterator]?.() ?? given[Symbol.iterator]?.();
    if (!all) throw new TypeError("fetch() must give an array of tasks, or be a generator");
    const isCutShort = yield* drain(all, (task: Task) => {
      if (!task.cursor) throw new Failed("a task's cursor cannot be empty");
      tasks.push({
        key: reply.add(task.key ?? ""),
        label: reply.add(task.label ?? ""),
        value: reply.add(task.value),
        cursor: reply.add(task.cursor),
        properties: reply.addProperties(task.properties),
      });
      return tasks.length === limit;
    });
    if (isCutShort) yield* settled(all.return?.());
  } catch (error) {
    throw fault(error);
  }
  return { data: reply.data, tasks, properties: reply.properties, more: tasks.length > 0 };
}

export const taskSource = {
  start: starter("task-source", "fetch"),
  fetch: (cursor: string | null | undefined, limit: number) =>
    run(fetchTasks(cursor ?? undefined, limit)),
};

function* tryOnce(number: number): Steps<string> {
  try {
    return decode(encode((yield* settled(plugin.attempt(number))) ?? ""));
  } catch (error) {
    throw fault(error, "retry");
  }
}

export const attempt = {
  start: starter("attempt", "attempt"),
  attempt: (number: number) => run(tryOnce(number)),
};
