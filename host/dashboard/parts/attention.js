// What an operator should look at, most urgent first.

import { h } from "../lib/dom.js";
import { counted, size, span } from "../lib/format.js";
import { href } from "../lib/route.js";
import { clusterConcerns } from "../pages/cluster.js";
import { callout, card, prose, said } from "./bits.js";
import { icon } from "./icons.js";
import { byUrgency, conditionOf, nodeHref } from "./nodes.js";

/** @import { Content } from "../lib/dom.js" */
/** @import { Context, NodeStatus } from "../types.js" */

/**
 * @typedef {object} Concern
 * @property {string} key
 * @property {import("./bits.js").Tone} tone
 * @property {import("./icons.js").Icon} icon
 * @property {Content} title
 * @property {Content} [detail]
 * @property {Content} [stake] How much it holds up
 * @property {string} [href]
 */

const SHOWN = 4;

/**
 * @param {NodeStatus} node
 * @param {number} now
 */
export function problemOf({ problem, growing_since, bottleneck, holds_up, to }, now) {
  const isTaken = !to.some((it) => it.output !== "scrap");
  const cause = bottleneck
    ? ` \`${bottleneck}\` is the bottleneck.`
    : isTaken
      ? " Its consumers do not keep up."
      : "";
  return (
    problem ??
    (growing_since && `It has grown for ${span(now - Date.parse(growing_since))}.${cause}`) ??
    (holds_up && `It takes less than comes into \`${holds_up}\`.`)
  );
}

/**
 * @param {NodeStatus} node
 * @param {number} now
 * @returns {Concern[]}
 */
function ofNode(node, now) {
  const { word, tone } = conditionOf(node);
  if (tone !== "bad" && tone !== "warn") return [];
  const problem = problemOf(node, now);
  const age = node.oldest ? ` · oldest ${span(now - Date.parse(node.oldest))}` : "";
  return [
    {
      key: `node ${node.name}`,
      tone,
      icon: node.kind,
      title: [h("strong", {}, said(node.name)), ` is ${word}`],
      detail: problem && prose(problem),
      stake: node.backlog > 0 && counted(node.backlog, "message") + age,
      href: nodeHref(node.name),
    },
  ];
}

/**
 * @param {NodeStatus} node
 * @returns {Concern}
 */
const ofScrap = ({ name, scrap }) => ({
  key: `scrap ${name}`,
  tone: "calm",
  icon: "scrap",
  title: [h("strong", {}, said(name)), ` has ${counted(scrap, "piece")} of scrap`],
  href: href("scrap", { node: name }),
});

/**
 * @param {Context} context
 * @returns {Concern[]}
 */
function ofDisk({ status: { disk } }) {
  if (!disk?.full) return [];
  const detail = `Callers are refused and sources wait until more than ${size(disk.reserve_bytes)} is free.`;
  const title = h("strong", {}, "The store's disk is full");
  const stake = `${size(disk.free_bytes)} free`;
  return [{ key: "disk", tone: "bad", icon: "disk", title, detail, stake }];
}

/** @param {Context} context */
export function concerns(context) {
  const { nodes } = context.status;
  // What halts a queue also counts as failing at the node that refused it. Once is enough.
  const hasHalts = nodes.some((node) => node.halted > 0);
  const isEcho = (/** @type {NodeStatus} */ it) =>
    hasHalts && it.state === "running" && !problemOf(it, context.now);
  return [
    ...ofDisk(context),
    ...clusterConcerns(context),
    ...nodes.flatMap((node) => (isEcho(node) ? [] : ofNode(node, context.now))),
    ...nodes.filter((node) => node.scrap > 0).map(ofScrap),
  ].sort((a, b) => byUrgency(a.tone, b.tone));
}

/** @param {Concern} concern */
const row = ({ key, tone, icon: name, title, detail, stake, href }) =>
  h(
    href ? "a.concern" : "div.concern",
    { key, href, class: tone },
    h("span.emblem", {}, icon(name)),
    h("span.what", {}, h("span", {}, title), detail && h("span.detail", {}, detail)),
    h("span.stake", {}, stake),
    href && icon("next"),
  );

/** @param {Context} context */
export function attention(context) {
  const all = concerns(context);
  if (all.length === 0) return callout("good", "Nothing needs attention.");
  const isLong = all.length > SHOWN + 1;
  const rest = h(
    "details.more",
    {},
    h("summary", {}, icon("next"), `${all.length - SHOWN} more`),
    all.slice(SHOWN).map(row),
  );
  return card(
    { title: "Needs attention" },
    isLong ? [all.slice(0, SHOWN).map(row), rest] : all.map(row),
  );
}
