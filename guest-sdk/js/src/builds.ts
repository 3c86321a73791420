// The exports of the builder and its hooks.

import { type Builder, type Decision, Failed, Refuse, type Value } from "./index.js";
import { registered } from "./registry.js";
import { encode } from "./values.js";
import type { Batch, Pairs, Span } from "./wire.ts";
import { BatchMessage, describe, EMPTY, inHand, now, orError, Reply, start } from "./wire.ts";

const METHODS = {
  create: "create",
  part: "accept",
  "static-part": "acceptStatic",
  properties: "addProperties",
} as const;

type Event = { build: number; first: boolean; kind: keyof typeof METHODS };
type Answer = { verdict: string; deadline: bigint; error: Span };
type Build = Builder & {
  onTimeout(now: number): Decision;
  save(): Value;
  load(state: Uint8Array): void;
};

const ACCEPTED: Answer = { verdict: "accepted", deadline: 0n, error: EMPTY };

const open = new Map<number, Build>();
let config: unknown;

function create(key: string): Build {
  return new (registered.get("builder"))(key, config);
}

function get(number: number): Build {
  const build = open.get(number);
  if (!build) throw new Failed("the build has already failed or ended");
  return build;
}

function answer(event: Event, message: BatchMessage, reply: Reply): Answer {
  try {
    if (event.first) open.set(event.build, create(message.key));
    const build = get(event.build);
    now(build[METHODS[event.kind]](message));
    if (!build.ready && build.deadline === undefined) return ACCEPTED;
    // On the wire 0 means no deadline, and 1 is just as far past.
    const deadline = build.deadline === undefined ? 0 : Math.max(Math.ceil(build.deadline), 1);
    const verdict = build.ready ? "ready" : "accepted";
    return { verdict, deadline: BigInt(deadline), error: EMPTY };
  } catch (error) {
    const verdict = error instanceof Refuse ? "refused" : "failed";
    if (verdict === "failed") open.delete(event.build);
    return { verdict, deadline: 0n, error: reply.add(describe(error)) };
  }
}

function discard(numbers: Uint32Array): void {
  for (const number of numbers) open.delete(number);
}

export const builder = {
  start: (pairs: Pairs) =>
    start(pairs, (settings) => {
      config = now(registered.get("builder").configure(settings));
    }),

  apply(events: Event[], batch: Batch) {
    const reply = new Reply();
    const answers = batch.messages.map((record, index) => {
      inHand.index = index;
      return answer(events[index] as Event, new BatchMessage(batch, record), reply);
    });
    inHand.index = undefined;
    return { data: reply.data, answers };
  },

  build(numbers: Uint32Array, keep: boolean) {
    const reply = new Reply();
    const products = Array.from(numbers, (number) => {
      try {
        return { built: true, value: reply.add(get(number).build()) };
      } catch (error) {
        return { built: false, value: reply.add(describe(error)) };
      }
    });
    if (!keep) discard(numbers);
    return { data: reply.data, products };
  },

  discard,
};

function decide(number: number, time: number): { tag: string; val?: bigint | string } {
  try {
    const decision = now(get(number).onTimeout(time));
    if (typeof decision === "number") return { tag: "extend", val: BigInt(Math.ceil(decision)) };
    if (decision === "expire" || decision === "finish") return { tag: decision };
    throw new Failed(`onTimeout gave ${decision}, not "expire", "finish" or a time`);
  } catch (error) {
    open.delete(number);
    return { tag: "fail", val: describe(error) };
  }
}

export const builderTimeout = {
  onTimeout: (numbers: Uint32Array, time: bigint) =>
    Array.from(numbers, (number) => decide(number, Number(time))),
};

export const builderSnapshot = {
  save: (number: number) => orError(() => encode(get(number).save())),

  load: (number: number, key: string, state: Uint8Array) =>
    orError(() => {
      open.delete(number);
      const build = create(key);
      now(build.load(encode(state)));
      open.set(number, build);
    }),
};
