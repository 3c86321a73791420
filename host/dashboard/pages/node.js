// One node: what all kinds have in common, around the panel for its own kind.

import { get, path } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { brief, counted, exact, rate, size, span } from "../lib/format.js";
import { href } from "../lib/route.js";
import { callout, card, empty, facts, heading, prose, said } from "../parts/bits.js";
import { tile } from "../parts/chart.js";
import { icon } from "../parts/icons.js";
import { failed, messageList } from "../parts/messages.js";
import { conditionOf, nodeLink, stateBadge } from "../parts/nodes.js";
import { conveyorPanel } from "./builds.js";
import { looperPanel } from "./loopers.js";
import { queuePanel } from "./queues.js";
import { retryPanel } from "./retries.js";

/** @import { Context, Held, NodeKind, NodePanel, NodeStatus, Page } from "../types.js" */

/** @type {NodePanel<{ failing: Held[], waiting: Held[] }>} */
const workerPanel = {
  async load({ name, node }, signal) {
    const list = (/** @type {boolean} */ failing) =>
      get(path`nodes/${name}/messages`, { failing, max: failing ? 5 : 10, form: "base64" }, signal);
    const [failing, waiting] = await Promise.all([
      node?.failing ? list(true) : [],
      node?.backlog ? list(false) : [],
    ]);
    return { failing, waiting };
  },
  show({ now, node }, { failing, waiting } = { failing: [], waiting: [] }) {
    const messages = waiting.map((it) => it.message);
    const note = counted(node?.failing ?? 0, "message");
    return [
      failing.length > 0 &&
        card(
          { title: "Failing", note, tone: "warn" },
          failing.map((it) => failed(it, now)),
        ),
      messages.length > 0 && card({ title: "Next messages" }, messageList(messages, now)),
    ];
  },
};

/** @type {Record<NodeKind, { section: string, panel: NodePanel<any> }>} */
const KINDS = {
  source: { section: "", panel: workerPanel },
  stage: { section: "", panel: workerPanel },
  sink: { section: "", panel: workerPanel },
  queue: { section: "queues", panel: queuePanel },
  conveyor: { section: "builds", panel: conveyorPanel },
  looper: { section: "loopers", panel: looperPanel },
  retry: { section: "retries", panel: retryPanel },
};

/** @param {Context} context */
function find(context) {
  const name = context.params.name ?? "";
  const node = context.status.nodes.find((it) => it.name === name);
  const kind = node?.kind ?? (context.status.queues_left_out > 0 ? "queue" : undefined);
  return { ...context, name, node, kind, ...(kind && KINDS[kind]) };
}

/**
 * @param {Context} context
 * @param {NodeStatus} node
 */
const tiles = ({ trends }, { name, kind }) =>
  h(
    "div.tiles.four",
    {},
    tile("In", trends.readings("taken", name), rate),
    tile("Out", trends.readings("passed", name), rate),
    tile("Backlog", trends.readings("backlog", name), brief),
    kind === "conveyor" && tile("Open builds", trends.readings("builds", name), brief),
    kind === "queue" && tile("Oldest", trends.readings("age", name), span),
    kind !== "conveyor" &&
      kind !== "queue" &&
      tile("Errors", trends.readings("errors", name), rate, "bad"),
  );

/**
 * @param {Context} context
 * @param {NodeStatus} node
 */
function details({ status }, { name, kind, books, held, progress, to, needs }) {
  const links = (/** @type {(other: NodeStatus) => boolean} */ isLinked) => {
    const others = status.nodes.filter(isLinked);
    return others.length > 0 && h("span.links", {}, others.map(nodeLink));
  };
  const routes = facts([
    ["Fed by", links((it) => it.to.some((edge) => edge.node === name))],
    ["Sends to", links((it) => to.some((edge) => edge.node === it.name))],
    ["Needs", links((it) => needs.includes(it.name))],
    ["Needed by", links((it) => it.needs.includes(name))],
  ]);
  const counts = facts([
    ["Received", exact(books.received)],
    ["Passed on", exact(books.passed)],
    ["Held", exact(held)],
    ["Scrapped", exact(books.scrapped)],
    ["Duplicates", exact(books.duplicates)],
    ["Ignored", books.ignored > 0 && exact(books.ignored)],
    ["Read", progress && `${size(progress[0])} of ${size(progress[1])}`],
  ]);
  return h(
    "div.pair",
    {},
    kind !== "retry" && card({ title: "Books", note: "in messages" }, counts),
    routes.children.length > 0 &&
      card(
        { title: "Routes", note: h("a", { href: href("", { through: name }) }, "Show its flow") },
        routes,
      ),
  );
}

/** @type {Page<{ kind: NodeKind | undefined, data: unknown }>} */
export const nodePage = {
  title: ({ params }) => params.name ?? "",
  section: (context) => find(context).section ?? "",
  async load(context, signal) {
    const found = find(context);
    return { kind: found.kind, data: await found.panel?.load?.(found, signal) };
  },
  show(context, loaded) {
    const found = find(context);
    const { name, node, kind, panel } = found;
    if (!kind) return [heading({ title: said(name) }), empty("The host has no node of this name.")];
    const scrap = href("scrap", { node: name });
    // The panels of a queue and a retry say more than the status does.
    const problem = kind !== "queue" && kind !== "retry" && node?.problem;
    return [
      heading({
        above: [icon(kind), h("span.kind", {}, node?.shared ? `shared ${kind}` : kind)],
        title: said(name),
        beside: node && stateBadge(node),
        right:
          node &&
          node.scrap > 0 &&
          h("a.button", { href: scrap }, `${counted(node.scrap, "piece")} of scrap`),
      }),
      problem && callout(conditionOf(node).tone === "bad" ? "bad" : "warn", prose(problem)),
      node && kind !== "retry" && tiles(context, node),
      // A reload can give the name to a node of another kind.
      panel?.show(found, loaded?.kind === kind ? loaded.data : undefined),
      node && details(context, node),
    ];
  },
};
