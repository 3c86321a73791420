import { get, post } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { counted, exact, size } from "../lib/format.js";
import { ask, doing } from "../parts/act.js";
import {
  actions,
  badge,
  button,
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
import { failed, messageList } from "../parts/messages.js";
import { nodeLink, nodesOf, nodeTable, pageOf, tally } from "../parts/nodes.js";

/** @import { Context, Held, NodePanel, Page, QueueStatus } from "../types.js" */

const HALTS_SHOWN = 10;
const MESSAGES_SHOWN = 20;

/**
 * The name goes in the query, as a path would lose `.` and `..`.
 * @param {string} queue
 * @param {{ key?: string, skip?: boolean }} choice
 */
async function resolve(queue, choice) {
  const { count } = await post("queues/-/resolve-error", { queue, ...choice });
  if (count === 0) return "Nothing was halted any more.";
  return choice.skip ? "Skipped. What failed is now scrap." : "Resolved. Delivery goes on.";
}

/**
 * @param {string} queue
 * @param {string} [key] Without one, they act on all that is halted
 * @param {boolean} [isSeveral]
 */
function resolvers(queue, key, isSeveral) {
  const all = isSeveral ? " all" : "";
  const skip = () =>
    ask({
      title: key
        ? ["Skip the failed message of ", said(key), "?"]
        : ["Skip all that halts ", said(queue), "?"],
      text: "What failed becomes scrap, where it can be corrected and replayed. The messages behind it go on without it.",
      confirm: "Skip",
      isDestructive: true,
      change: () => resolve(queue, { key, skip: true }),
    });
  return [
    button(`Skip${all}…`, skip),
    doing(`Retry${all}`, () => resolve(queue, { key }), "primary"),
  ];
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
 * @param {string} queue
 * @param {Held[]} halts
 * @param {number} count How many there are in all
 * @param {number} now
 */
function haltCard(queue, halts, count, now) {
  const isSeveral = count > 1;
  const shown = count > halts.length ? `, of which these are the first ${halts.length}` : "";
  // The API resolves one key or everything, so a message without a key has no buttons of its own.
  const buttons = (/** @type {string | undefined} */ key) =>
    (key || !isSeveral) && actions(resolvers(queue, key || undefined));
  return card(
    {
      title: "Halted",
      tone: "bad",
      note: `${counted(count, "delivery has", "deliveries have")} failed for good${shown}`,
      right: isSeveral && resolvers(queue, undefined, true),
    },
    halts.map((it) => failed(it, now, buttons(it.failure?.key))),
  );
}

/** @type {NodePanel<{ queue: QueueStatus, halts: Held[], first: Held[] }>} */
export const queuePanel = {
  async load({ name }, signal) {
    const list = (/** @type {boolean} */ failing, /** @type {number} */ max) =>
      get("nodes/-/messages", { queue: name, failing, max, form: "base64" }, signal);
    /** @type {QueueStatus} */
    const queue = await get("queues/-", { queue: name }, signal);
    const [halts, first] = await Promise.all([
      isStuck(queue) && queue.size > 0 ? list(true, HALTS_SHOWN) : [],
      queue.size > 0 ? list(false, MESSAGES_SHOWN) : [],
    ]);
    return { queue, halts, first };
  },
  show({ name, node, now }, data) {
    if (!data) return loading;
    const { queue, halts, first } = data;
    const messages = first.map((it) => it.message);
    const isMarked = queue.error !== undefined && !halts.some((it) => !it.failure?.key);
    const note = `${counted(queue.size, "message")} · ${size(queue.bytes)} · ${exact(queue.in_flight)} in flight`;
    return [
      isMarked &&
        callout(
          "bad",
          [h("strong", {}, "Marked in error: "), prose(queue.error ?? "")],
          doing("Resolve", () => resolve(name, {}), "primary"),
        ),
      halts.length > 0 && haltCard(name, halts, Math.max(node?.halted ?? 0, halts.length), now),
      card(
        {
          title: "In the queue",
          note: queue.size > 0 && note,
          right: queue.ok && button("Mark in error…", () => mark(name)),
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
