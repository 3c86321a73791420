// The host gives counters. Rates and charts are made here, from the statuses since the page opened.

/** @import { NodeStatus, Status } from "../types.js" */

/**
 * @typedef {object} Sample
 * @property {number} time
 * @property {number} [taken] Messages a second, as are `passed` and `errors`
 * @property {number} [passed]
 * @property {number} [errors]
 * @property {number} backlog
 * @property {number} [age] Of the oldest message in the backlog
 * @property {number} builds
 * @property {number} scrap
 * @typedef {Exclude<keyof Sample, "time">} Measure
 */

const KEPT = 5 * 60_000;
/** Over less time than this, one batch more or less would make a rate jump. */
const SHORTEST = 1000;

/**
 * @template T
 * @param {T[]} items
 * @param {(item: T) => number | undefined} measure
 */
export const sum = (items, measure) => items.reduce((total, it) => total + (measure(it) ?? 0), 0);

export class Trends {
  /** @type {Map<string, Sample[]>} */
  #ofNodes = new Map();
  /** @type {Sample[]} */
  #ofHost = [];
  /** @type {Status | undefined} */
  #last;

  /** @param {Status} status */
  record(status) {
    const time = Date.parse(status.time);
    const elapsed = this.#last ? time - Date.parse(this.#last.time) : Infinity;
    if (elapsed >= 0 && elapsed < SHORTEST) return;
    const comparable = elapsed > 0 && elapsed < KEPT ? this.#last : undefined;
    const before = new Map(comparable?.nodes.map((node) => [node.name, node]));
    const extended = (/** @type {Sample[]} */ samples, /** @type {Sample} */ sample) => [
      ...samples.filter((it) => it.time < time && it.time > time - KEPT),
      sample,
    ];

    const fresh = status.nodes.map((node) => {
      const earlier = before.get(node.name);
      const rate = (/** @type {(node: NodeStatus) => number} */ count) =>
        earlier && (Math.max(0, count(node) - count(earlier)) * 1000) / elapsed;
      return {
        node,
        time,
        taken: rate((it) => it.books.received),
        passed: rate((it) => it.books.passed),
        errors: rate((it) => it.errors),
        backlog: node.backlog,
        age: node.oldest ? time - Date.parse(node.oldest) : 0,
        builds: node.open_builds ?? 0,
        scrap: node.scrap,
      };
    });
    this.#ofNodes = new Map(
      fresh.map(({ node, ...it }) => [node.name, extended(this.#samples(node.name), it)]),
    );

    // The host's own rates are those at the two ends of its graph.
    const fed = new Set(status.nodes.flatMap((node) => node.to.map((it) => it.node)));
    const first = fresh.filter(({ node }) => !fed.has(node.name));
    const last = fresh.filter(({ node }) => node.to.every((it) => it.output === "scrap"));
    this.#ofHost = extended(this.#ofHost, {
      time,
      taken: comparable && sum(first, (it) => it.taken),
      passed: comparable && sum(last, (it) => it.passed),
      errors: comparable && sum(fresh, (it) => it.errors),
      backlog: status.backlog,
      builds: sum(fresh, (it) => it.builds),
      scrap: sum(fresh, (it) => it.scrap),
    });
    this.#last = status;
  }

  /** @param {string} [name] */
  #samples(name) {
    return name === undefined ? this.#ofHost : (this.#ofNodes.get(name) ?? []);
  }

  /**
   * @param {Measure} measure
   * @param {string} [name] A node, if not the whole host
   */
  readings(measure, name) {
    return this.#samples(name).flatMap(({ time, [measure]: value }) =>
      value === undefined ? [] : { time, value },
    );
  }

  /**
   * @param {Measure} measure
   * @param {string} name
   */
  latest(measure, name) {
    return this.#samples(name).at(-1)?.[measure];
  }
}
