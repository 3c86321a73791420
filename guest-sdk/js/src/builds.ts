// The exports of the builder and its hooks.

import { type Builder, type Decision, Failed, Refuse, type Value } from "./index.js";
import type { WireMessages } from "./packed.ts";
import { bytesOf, column, item, Messages, numbers, PackedMessage } from "./packed.ts";
import { registered } from "./registry.js";
import { encode } from "./values.js";
import { describe, inHand, now, orError, type Pairs, start } from "./wire.ts";

/** A builder's method for each kind of event, in the WIT's order. */
const METHODS = ["create", "accept", "acceptStatic", "addProperties"] as const;
const [PART, FIRST] = [1, 4];
const [READY, REFUSED, FAILED, HAS_DEADLINE] = [1, 2, 3, 4];

type Build = Builder & {
  onTimeout(now: number): Decision;
  save(): Value;
  load(state: Uint8Array): void;
};

/** By number. QuickJS's `Map` takes several times as long for each part as all the rest. */
const open: (Build | undefined)[] = [];
let Plugin: new (key: string, config: unknown) => Build;
let config: unknown;

function ended(): never {
  throw new Failed("the build has already failed or ended");
}

/** It leaves no gap, which would turn the array into a hash table. */
function put(number: number, build: Build): void {
  while (open.length < number) open.push(undefined);
  open[number] = build;
}

function drop(number: number): void {
  if (number < open.length) open[number] = undefined;
}

const get = (number: number) => open[number] ?? ended();

export const packedBuilder = {
  start: (pairs: Pairs) =>
    start(pairs, (settings) => {
      Plugin = registered.get("builder");
      config = now(registered.get("builder").configure(settings));
    }),

  apply(builds: Uint8Array, kinds: Uint8Array, wire: WireMessages) {
    const [all, batch, count] = [numbers(builds), new Messages(wire), kinds.length];
    const verdicts = new Uint8Array(count);
    const deadlines: bigint[] = [];
    const errors: string[] = [];
    for (let index = 0; index < count; index++) {
      const number = all[index] as number;
      let kind = kinds[index] as number;
      inHand.index = index;
      try {
        let build: Build;
        if (kind >= FIRST) {
          kind -= FIRST;
          build = new Plugin(batch.keys.text(index), config);
          put(number, build);
        } else {
          build = open[number] ?? ended();
        }
        const part = new PackedMessage(batch, index);
        const result = kind === PART ? build.accept(part) : build[METHODS[kind as 0]](part);
        if (result !== undefined) now(result);
        if (build.ready) verdicts[index] = READY;
        if (build.deadline !== undefined) {
          // To the host 0 means no deadline, and 1 is just as far past.
          deadlines.push(BigInt(Math.max(Math.ceil(build.deadline), 1)));
          verdicts[index] = (build.ready ? READY : 0) + HAS_DEADLINE;
        }
      } catch (error) {
        verdicts[index] = error instanceof Refuse ? REFUSED : FAILED;
        if (verdicts[index] === FAILED) drop(number);
        errors.push(describe(error));
      }
    }
    inHand.index = undefined;
    return { verdicts, deadlines: bytesOf(new BigInt64Array(deadlines)), errors: column(errors) };
  },

  build(builds: Uint8Array, keep: boolean) {
    const all = numbers(builds);
    const failed = new Uint8Array(all.length);
    const values = [];
    for (let index = 0; index < all.length; index++) {
      const number = all[index] as number;
      try {
        values.push(item((open[number] ?? ended()).build()));
      } catch (error) {
        failed[index] = 1;
        values.push(describe(error));
      }
      if (!keep) drop(number);
    }
    return { failed, values: column(values) };
  },

  discard(builds: Iterable<number>): void {
    for (const number of builds) drop(number);
  },
};

function decide(number: number, time: number): { tag: string; val?: bigint | string } {
  try {
    const decision = now(get(number).onTimeout(time));
    if (typeof decision === "number") return { tag: "extend", val: BigInt(Math.ceil(decision)) };
    if (decision === "expire" || decision === "finish") return { tag: decision };
    throw new Failed(`onTimeout gave ${decision}, not "expire", "finish" or a time`);
  } catch (error) {
    drop(number);
    return { tag: "fail", val: describe(error) };
  }
}

export const builderTimeout = {
  onTimeout: (builds: Iterable<number>, time: bigint) =>
    Array.from(builds, (number) => decide(number, Number(time))),
};

export const builderSnapshot = {
  save: (number: number) => orError(() => encode(get(number).save())),

  load: (number: number, key: string, state: Uint8Array) =>
    orError(() => {
      drop(number);
      const build = new Plugin(key, config);
      now(build.load(encode(state)));
      put(number, build);
    }),
};
