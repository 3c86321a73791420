// One node: what all kinds have in common, around the panel for its own kind.

import { get, path } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { feedOf } from "../lib/feed.js";
import { brief, counted, exact, rate, size, span } from "../lib/format.js";
import { href } from "../lib/route.js";
import { problemOf } from "../parts/attention.js";
import {
  callout,
  card,
  empty,
  facts,
  heading,
  none,
  prose,
  said,
  table,
  when,
} from "../parts/bits.js";
import { tile } from "../parts/chart.js";
import { icon } from "../parts/icons.js";
import { failed, liveMessages, messageList } from "../parts/messages.js";
import { conditionOf, nodeLink, stateBadge } from "../parts/nodes.js";
import { valueLine } from "../parts/value.js";
import { conveyorPanel } from "./builds.js";
import { looperPanel } from "./loopers.js";
import { queuePanel } from "./queues.js";
import { retryPanel } from "./retries.js";

/** @import { Context, Held, NodeKind, NodePanel, NodeStatus, Page, StatePage } from "../types.js" */

const STATE_SHOWN = 20;
const CALLS = { http: "an API, for each message", sql: "a database, for each message" };

/**
 * @param {StatePage} state
 * @param {number} now
 */
const stateCard = ({ names, bytes, entries }, now) =>
  card(
    {
      title: "State",
      note: `${counted(names, "name")} · ${size(bytes)}${names > STATE_SHOWN ? " · these are some" : ""}`,
    },
    table(entries.slice(0, STATE_SHOWN), (it) => JSON.stringify([it.key, it.name]), [
      { title: "Key", cell: (it) => (it.key ? said(it.key) : none) },
      { title: "Name", cell: (it) => said(it.name) },
      { title: "Value", class: "fill", cell: (it) => valueLine(it.value_base64) },
      { title: "Expires", class: "number minor", cell: (it) => when(it.expires, now) },
    ]),
  );

/** @type {NodePanel<{ failing: Held[], waiting: Held[], state?: StatePage }>} */
const workerPanel = {
  async load({ name, node }, signal) {
    const list = (/** @type {boolean} */ failing) =>
      get(path`nodes/${name}/messages`, { failing, max: failing ? 5 : 10, form: "base64" }, signal);
    const [failing, waiting, state] = await Promise.all([
      node?.failing ? list(true) : [],
      node?.backlog ? list(false) : [],
      node?.state_names && get(path`stages/${name}/state`, { form: "base64" }, signal),
    ]);
    return { failing, waiting, state };
  },
  show({ now, node }, { failing, waiting, state } = { failing: [], waiting: [] }) {
    const messages = waiting.map((it) => it.message);
    const note = counted(node?.failing ?? 0, "message");
    return [
      failing.length > 0 &&
        card(
          { title: "Failing", note, tone: "warn" },
          failing.map((it) => failed(it, now)),
        ),
      messages.length > 0 && card({ title: "Next messages" }, messageList(messages, now)),
      state && stateCard(state, now),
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
 * What only some nodes have.
 * @param {Context} context
 * @param {NodeStatus} node
 */
function particulars({ now }, { name, calls, errors, next_run, lag, set_aside }) {
  const files = href("scrap", { node: name, reason: "unreadable" });
  const list = facts([
    ["Calls", calls && CALLS[calls]],
    ["Failed calls", calls && exact(errors)],
    ["Next run", next_run && when(next_run, now)],
    ["At the broker, by the last fetch", lag !== undefined && counted(lag, "message")],
    ["Set aside", set_aside && h("a", { href: files }, counted(set_aside, "file"))],
  ]);
  return list.children.length > 0 && card({ title: "Work" }, list);
}

/**
 * The messages that pass, while the parameter `tap` is `in` or `out`.
 * @param {Context} context
 * @param {NodeStatus} node
 */
function tap({ page, params, now }, { name, kind }) {
  const link = (/** @type {string} */ label, /** @type {string | undefined} */ tap) =>
    tap !== params.tap &&
    h("a.button", { key: label, href: href(page, { ...params, tap }) }, label);
  const makes = kind === "stage" || kind === "conveyor" || kind === "looper";
  const right = [
    link("Watch what it gets", "in"),
    makes && link("Watch what it makes", "out"),
    link("Stop watching", undefined),
  ];
  const feed =
    params.tap && feedOf("nodes/-/tap", { queue: name, out: params.tap === "out", form: "base64" });
  return card(
    {
      title: "Live messages",
      note: feed && "the latest first; a busy node shows only some",
      right,
    },
    feed &&
      liveMessages(
        feed,
        feed.items.filter((it) => it.id),
        now,
      ),
  );
}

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
    const isTold = kind === "retry" || (kind === "queue" && node?.state === "halted");
    const problem = node && !isTold && problemOf(node, context.now);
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
      node && particulars(context, node),
      // A reload can give the name to a node of another kind.
      panel?.show(found, loaded?.kind === kind ? loaded.data : undefined),
      node && kind !== "retry" && !node.shared && tap(context, node),
      node && details(context, node),
    ];
  },
};
