// How nodes look, wherever they are listed.

import { h } from "../lib/dom.js";
import { exact, rate, span } from "../lib/format.js";
import { href } from "../lib/route.js";
import { badge, none, pager, said, table } from "./bits.js";
import { sparkline } from "./chart.js";
import { icon } from "./icons.js";

/** @import { Context, NodeKind, NodeState, NodeStatus } from "../types.js" */
/** @import { Tone } from "./bits.js" */

const PAGE = 50;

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
export const conditionOf = ({ kind, state, failing }) => {
  if (state === "running" && failing > 0) return { word: "failing", tone: "warn" };
  return { word: kind === "retry" && state === "ended" ? "succeeded" : state, tone: TONES[state] };
};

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
 * Nodes with their rates and backlogs, those in trouble first.
 * @param {Context} context
 * @param {NodeStatus[]} nodes
 */
export function nodeTable(context, nodes) {
  const { trends, now } = context;
  const sorted = nodes.toSorted((a, b) => byUrgency(conditionOf(a).tone, conditionOf(b).tone));
  const { rows, links } = pageOf(context, sorted);
  const list = table(rows, (it) => it.name, [
    { title: "Name", class: "fill", cell: nodeLink },
    { title: "State", cell: stateBadge },
    { title: "In", class: "number minor", cell: (it) => rate(trends.latest("taken", it.name)) },
    { title: "Out", class: "number minor", cell: (it) => rate(trends.latest("passed", it.name)) },
    { title: "Trend", class: "minor", cell: (it) => sparkline(trends.readings("passed", it.name)) },
    { title: "Backlog", class: "number", cell: (it) => tally(it.backlog) },
    {
      title: "Oldest",
      class: "number minor",
      cell: (it) => (it.oldest ? span(now - Date.parse(it.oldest)) : none),
    },
    { title: "Scrap", class: "number minor", cell: (it) => tally(it.scrap) },
  ]);
  return [list, links];
}
