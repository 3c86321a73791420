// How nodes look, wherever they are listed.

import { h } from "../lib/dom.js";
import { exact, rate, span } from "../lib/format.js";
import { href } from "../lib/route.js";
import { badge, none, pager, said, table } from "./bits.js";
import { sparkline } from "./chart.js";
import { icon } from "./icons.js";

/** @import { Context, NodeKind, NodeState, NodeStatus, Status } from "../types.js" */
/** @import { Column, Tone } from "./bits.js" */

const PAGE = 50;

const names = new Intl.Collator(undefined, { numeric: true });

/** @type {Record<NodeState, Tone>} */
const TONES = {
  halted: "bad",
  paused: "warn",
  waiting: "warn",
  suspended: "warn",
  removed: "warn",
  running: "good",
  ended: "calm",
  offline: "calm",
};

/** @type {Tone[]} */
const BY_URGENCY = ["bad", "warn", "good", "calm"];

/**
 * @param {NodeStatus} node
 * @returns {{ word: string, tone: Tone }}
 */
export const conditionOf = ({ kind, state, failing, growing_since, holds_up, set_aside }) => {
  const trouble = [
    holds_up && "the bottleneck",
    failing > 0 && "failing",
    growing_since && "growing",
    set_aside && "setting files aside",
  ].find(Boolean);
  if (state === "running" && trouble) return { word: trouble, tone: "warn" };
  if (kind === "retry" && state === "paused") return { word: "failing", tone: "warn" };
  return { word: kind === "retry" && state === "ended" ? "succeeded" : state, tone: TONES[state] };
};

/**
 * Has each bottleneck name the queue that it holds up.
 * @param {Status} status
 */
export function markBottlenecks({ nodes }) {
  const queues = new Map(nodes.map((it) => [it.bottleneck, it.name]));
  for (const node of nodes) node.holds_up = queues.get(node.name);
}

/** @param {NodeStatus} node */
export function stateBadge(node) {
  const { word, tone } = conditionOf(node);
  return badge(word, tone);
}

/**
 * @param {Tone} a
 * @param {Tone} b
 */
export const byUrgency = (a, b) => BY_URGENCY.indexOf(a) - BY_URGENCY.indexOf(b);

/** @param {string} name */
export const nodeHref = (name) => href("node", { name });

/**
 * @param {string} conveyor
 * @param {string} key
 */
export const buildHref = (conveyor, key) => href("build", { conveyor, key });

/** @param {{ name: string, kind: NodeKind }} node */
export const nodeLink = ({ name, kind }) =>
  h("a.node-link", { href: nodeHref(name), title: `${name} (${kind})` }, icon(kind), said(name));

/**
 * @param {Context} context
 * @param {NodeKind} kind
 */
export const nodesOf = ({ status }, kind) => status.nodes.filter((node) => node.kind === kind);

/** @param {number} count */
export const tally = (count) => (count > 0 ? exact(count) : none);

/**
 * The rows that the parameter `from` chooses, and the links to the others.
 * @template Row
 * @param {Context} context
 * @param {Row[]} all
 */
export function pageOf(context, all) {
  const from = Number(context.params.from) || 0;
  const next = from + PAGE < all.length ? from + PAGE : undefined;
  return { rows: all.slice(from, from + PAGE), links: pager(context, next) };
}

/**
 * Nodes with their rates and backlogs, by the parameter `sort`, or else those in trouble first.
 * @param {Context} context
 * @param {NodeStatus[]} nodes
 */
export function nodeTable(context, nodes) {
  const { trends, now, page, params } = context;
  const taken = (/** @type {NodeStatus} */ it) => trends.latest("taken", it.name);
  const passed = (/** @type {NodeStatus} */ it) => trends.latest("passed", it.name);
  const age = (/** @type {NodeStatus} */ it) =>
    it.oldest ? now - Date.parse(it.oldest) : undefined;
  /** @typedef {(a: NodeStatus, b: NodeStatus) => number} Order */
  /** @type {(measure: (node: NodeStatus) => number | undefined) => Order} */
  const mostFirst = (measure) => (a, b) => (measure(b) ?? 0) - (measure(a) ?? 0);
  /** @type {(Column<NodeStatus> & { order?: Order })[]} */
  const columns = [
    {
      title: "Name",
      class: "fill",
      cell: nodeLink,
      order: (a, b) => names.compare(a.name, b.name),
    },
    {
      title: "State",
      cell: stateBadge,
      order: (a, b) => byUrgency(conditionOf(a).tone, conditionOf(b).tone),
    },
    { title: "In", class: "number minor", cell: (it) => rate(taken(it)), order: mostFirst(taken) },
    {
      title: "Out",
      class: "number minor",
      cell: (it) => rate(passed(it)),
      order: mostFirst(passed),
    },
    { title: "Trend", class: "minor", cell: (it) => sparkline(trends.readings("passed", it.name)) },
    {
      title: "Backlog",
      class: "number",
      cell: (it) => tally(it.backlog),
      order: mostFirst((it) => it.backlog),
    },
    {
      title: "Oldest",
      class: "number minor",
      cell: (it) => (it.oldest ? span(age(it) ?? 0) : none),
      order: mostFirst(age),
    },
    {
      title: "Scrap",
      class: "number minor",
      cell: (it) => tally(it.scrap),
      order: mostFirst((it) => it.scrap),
    },
  ];
  const { sort = "State" } = params;
  for (const column of columns.filter((it) => it.order)) {
    column.sorter = { href: href(page, { ...params, sort: column.title, from: undefined }) };
    if (column.title === sort) column.sorted = sort === "Name" ? "ascending" : "descending";
  }
  const order = columns.find((it) => it.sorted)?.order ?? (() => 0);
  const { rows, links } = pageOf(context, nodes.toSorted(order));
  return [table(rows, (it) => it.name, columns), links];
}
