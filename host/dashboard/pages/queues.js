import { get, post } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { counted, exact, size } from "../lib/format.js";
import { href } from "../lib/route.js";
import { action, ask, doing } from "../parts/act.js";
import {
  badge,
  callout,
  card,
  empty,
  field,
  heading,
  input,
  loading,
  prose,
  said,
  table,
} from "../parts/bits.js";
import { contains, filterBar } from "../parts/filters.js";
import { messageList } from "../parts/messages.js";
import { nodeLink, nodesOf, nodeTable, pageOf, tally } from "../parts/nodes.js";
import { haltCards, haltsOf } from "./halts.js";

/** @import { Context, HaltPage, Held, NodePanel, Page, QueueStatus } from "../types.js" */

const MESSAGES_SHOWN = 20;

/**
 * @param {string} queue
 * @param {string} reason
 */
async function unmark(queue, reason) {
  const { count } = await post("queues/-/resolve-error", { queue, mark: reason });
  return count > 0 ? "The mark is cleared." : "It had no mark any more.";
}

/** @param {string} queue */
const mark = (queue) =>
  ask({
    title: ["Mark ", said(queue), " in error?"],
    text: "It hands out and delivers nothing until it is resolved. Producers can still put.",
    fields: field("Reason", input("reason", { required: true })),
    confirm: "Mark in error",
    isDestructive: true,
    async change({ reason }) {
      await post("queues/-/mark-error", { queue }, reason);
      return "The queue is marked in error.";
    },
  });

/**
 * What is skipped becomes scrap at the node that failed it, which is before any further queue. After a
 * shared queue, that is listed as `NODE/shared`.
 * @param {Context} context
 * @param {string} queue
 */
function scrapAfter({ status }, queue) {
  const nodes = new Map(status.nodes.map((it) => [it.name, it]));
  const reached = new Set([queue]);
  for (const name of reached) {
    const edges = nodes.get(name)?.to.filter((it) => it.output !== "scrap") ?? [];
    for (const { node } of edges) if (nodes.get(node)?.kind !== "queue") reached.add(node);
  }
  const rows = status.nodes.filter(
    (it) => it.name !== queue && reached.has(it.name.replace(/\/shared$/, "")) && it.scrap > 0,
  );
  return (
    rows.length > 0 &&
    card(
      { title: "Scrap after this queue", note: "what is skipped is here" },
      table(rows, (it) => it.name, [
        { title: "Node", class: "fill", cell: nodeLink },
        {
          title: "Scrap",
          class: "number",
          cell: (it) =>
            h("a", { href: href("scrap", { node: it.name }) }, counted(it.scrap, "piece")),
        },
      ]),
    )
  );
}

/** @type {NodePanel<{ queue: QueueStatus, halts: HaltPage, first: Held[] }>} */
export const queuePanel = {
  async load({ name, params }, signal) {
    /** @type {QueueStatus} */
    const queue = await get("queues/-", { queue: name }, signal);
    const query = { queue: name, max: MESSAGES_SHOWN, form: "base64" };
    const [halts, first] = await Promise.all([
      haltsOf(name, params, signal),
      queue.size > 0 ? get("nodes/-/messages", query, signal) : [],
    ]);
    return { queue, halts, first };
  },
  show(context, data) {
    if (!data) return loading;
    const { name, now } = context;
    const { queue, halts, first } = data;
    const messages = first.map((it) => it.message);
    const reason = halts.mark;
    const note = `${counted(queue.size, "message")} · ${size(queue.bytes)} · ${exact(queue.in_flight)} in flight`;
    return [
      reason !== undefined &&
        callout(
          "bad",
          [h("strong", {}, "Marked in error: "), prose(reason)],
          doing("Clear the mark", () => unmark(name, reason), "primary"),
        ),
      haltCards(context, halts),
      scrapAfter(context, name),
      card(
        {
          title: "In the queue",
          note: queue.size > 0 && note,
          right: queue.ok && action("Mark in error…", () => mark(name)),
        },
        messages.length > 0 ? messageList(messages, now) : empty("The queue is empty."),
      ),
    ];
  },
};

/** @param {QueueStatus} queue */
const isStuck = ({ ok, halted }) => !ok || halted !== undefined;

/**
 * @param {Context} context
 * @param {QueueStatus[]} queues
 */
function searched(context, queues) {
  const { rows, links } = pageOf(context, queues);
  const list = table(rows, (it) => it.name, [
    { title: "Name", class: "fill", cell: ({ name }) => nodeLink({ name, kind: "queue" }) },
    {
      title: "State",
      cell: (it) => (isStuck(it) ? badge("halted", "bad") : badge("running", "good")),
    },
    { title: "Backlog", class: "number", cell: (it) => tally(it.size) },
    { title: "Size", class: "number minor", cell: (it) => size(it.bytes) },
  ]);
  return queues.length > 0 ? [list, links] : empty("No queue matches.");
}

/**
 * Only a search among more queues than the status has needs the whole list.
 * @param {Context} context
 */
const needsAll = ({ status, params }) => status.queues_left_out > 0 && Boolean(params.match);

/** @type {Page<QueueStatus[] | undefined>} */
export const queues = {
  title: () => "Queues",
  section: () => "queues",
  async load(context, signal) {
    if (!needsAll(context)) return undefined;
    /** @type {QueueStatus[]} */
    const all = await get("queues", {}, signal);
    return all
      .filter((it) => contains(it.name, context.params.match))
      .sort((a, b) => Number(isStuck(b)) - Number(isStuck(a)));
  },
  show(context, found) {
    const { status, params } = context;
    const listed = nodesOf(context, "queue");
    const matching = listed.filter((it) => contains(it.name, params.match));
    const total = exact(listed.length + status.queues_left_out);
    const isPartial = status.queues_left_out > 0 && !params.match;
    const nothing = params.match ? "No queue matches." : "There are no queues. A put makes one.";
    const near = matching.length > 0 ? nodeTable(context, matching) : empty(nothing);
    return [
      heading({ title: "Queues" }),
      card(
        {
          title: "All queues",
          note: isPartial
            ? `${total}; the halted and the fullest are listed, and a search finds the rest`
            : total,
          right: filterBar(context, [{ name: "match", label: "Name contains" }]),
        },
        needsAll(context) ? (found ? searched(context, found) : loading) : near,
      ),
    ];
  },
};
