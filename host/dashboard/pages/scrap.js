// All scrap, or what a filter chooses of it.

import { get, post } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { counted, exact } from "../lib/format.js";
import { go, href } from "../lib/route.js";
import { sum } from "../lib/trends.js";
import { ask, doing } from "../parts/act.js";
import {
  card,
  empty,
  heading,
  loading,
  pager,
  prose,
  said,
  table,
  tags,
  when,
} from "../parts/bits.js";
import { causeCard, chosenCause, filterInWords } from "../parts/causes.js";
import { asTyped, filterBar } from "../parts/filters.js";

/** @import { Params } from "../lib/route.js" */
/** @import { Context, Page, ScrapBrief, ScrapGroup, ScrapPage, ScrapPreview } from "../types.js" */

const PAGE = 50;
const REASONS = [
  "cancelled",
  "expired",
  "failed",
  "late",
  "limit",
  "malformed",
  "no-key",
  "refused",
  "stopped",
  "incomplete",
  "unreadable",
  "superseded",
  "gone",
  "trapped",
  "unclaimed",
];

/** @param {Params} params */
const filterOf = ({ node, reason, key, cause, search }) => ({ node, reason, key, cause, search });

/**
 * @param {Context} context
 * @param {ScrapBrief[]} pieces
 */
export const scrapTable = ({ now }, pieces) =>
  table(pieces, (it) => it.id, [
    {
      title: "Key",
      cell: ({ id, node, key }) =>
        h("a.key", { href: href("piece", { node, id }) }, key ? said(key) : h("em", {}, "no key")),
    },
    { title: "Node", class: "minor", cell: (it) => said(it.node) },
    { title: "Reason", cell: (it) => tags([it.reason]) },
    { title: "Error", class: "fill minor told", cell: (it) => prose(it.error) },
    { title: "When", class: "number", cell: (it) => when(it.time, now) },
  ]);

/**
 * @param {Context} context
 * @param {ScrapGroup[]} groups
 */
const causes = (context, groups) =>
  causeCard(context, groups, ({ node, reason }) => ({ node, reason }), [
    { title: "Node", class: "minor", cell: (it) => said(it.node) },
    { title: "Reason", cell: (it) => tags([it.reason]) },
    { title: "Latest", class: "number minor", cell: (it) => when(it.newest, context.now) },
  ]);

/** @param {Record<string, number>} left */
const leftOut = (left) =>
  Object.entries(left)
    .map(([why, count]) => ` ${counted(count, "piece is", "pieces are")} left, as ${why}.`)
    .join("");

/**
 * What a replay takes besides what was chosen, and what it leaves.
 * @param {ScrapPreview} preview
 */
export const replayInWords = ({ chosen, count, left }) => [
  count > chosen &&
    `That is the ${exact(chosen)} chosen, and ${exact(count - chosen)} more of the same keys, which must go together. `,
  "Each goes through its node again, and what fails again comes back here.",
  prose(leftOut(left)),
];

/**
 * Does what a preview has said, or else nothing.
 * @param {"replay" | "drop"} verb
 * @param {Params} filter
 * @param {string} [version]
 * @param {string} [value]
 * @returns {Promise<import("../parts/act.js").Notice>}
 */
export async function settle(verb, filter, version, value) {
  const { count, left = {} } = await post(
    `scrap/${verb}`,
    { ...filter, all: true, if_version: version },
    value,
  );
  const done = `${verb === "drop" ? "Dropped" : "Replayed"} ${counted(count, "piece")}.`;
  return { text: done + leftOut(left), tone: leftOut(left) ? "warn" : "good" };
}

/**
 * @param {"replay" | "drop"} verb
 * @param {Params} params
 */
async function askAbout(verb, params) {
  const filter = filterOf(asTyped(params));
  /** @type {ScrapPreview} */
  const preview = await get(`scrap/preview-${verb}`, filter);
  if (preview.count === 0) {
    throw new Error(`There is nothing to ${verb}.${leftOut(preview.left) || " No scrap matches."}`);
  }
  const isDestructive = verb === "drop";
  const confirm = `${isDestructive ? "Drop" : "Replay"} ${counted(preview.count, "piece")}`;
  ask({
    title: `${confirm} of scrap?`,
    text: [
      filterInWords(filter),
      isDestructive ? "Their messages are deleted for good." : replayInWords(preview),
    ],
    confirm,
    isDestructive,
    change: () =>
      settle(verb, filter, preview.version).then((notice) => {
        go("scrap", filter);
        return notice;
      }),
  });
}

/**
 * @param {Params} params
 * @param {ScrapGroup[]} groups
 */
const bulkButtons = (params, groups) => [
  doing(
    `Drop ${counted(
      sum(groups, (it) => it.count),
      "piece",
    )}…`,
    () => askAbout("drop", params),
    "danger",
  ),
  doing("Replay…", () => askAbout("replay", params), "primary"),
];

/** @type {Page<{ tally: string, groups: ScrapGroup[], page: ScrapPage }>} */
export const scrap = {
  title: () => "Scrap",
  section: () => "scrap",
  async load({ status, params }, signal, previous) {
    // A summary reads all the scrap, so it is made again only when some has come or gone.
    const tally = [
      sum(status.nodes, (it) => it.scrap),
      sum(status.nodes, (it) => it.books.scraps),
    ].join();
    if (previous?.tally === tally) return previous;
    const filter = filterOf(params);
    const [groups, page] = await Promise.all([
      get("scrap/summary", filter, signal),
      get("scrap/page", { ...filter, newest: true, max: PAGE, from: params.from }, signal),
    ]);
    return { tally, groups, page };
  },
  show(context, data) {
    const { status, params } = context;
    const isFiltered = Object.values(filterOf(params)).some(Boolean);
    const nodes = status.nodes.filter((it) => it.scrap > 0).map((it) => it.name);
    const order = status.cluster ? "partition by partition" : "node by node, newest first";
    const { groups = [], page } = data ?? {};
    const nothing = isFiltered
      ? empty("No scrap matches. ", h("a", { href: href("scrap") }, "Show all"))
      : empty(
          "There is no scrap. What cannot go on is kept here, until it is replayed or dropped.",
        );
    return [
      heading({ title: "Scrap", right: groups.length > 0 && bulkButtons(params, groups) }),
      filterBar(context, [
        { name: "node", label: "Any node", choices: nodes },
        { name: "reason", label: "Any reason", choices: REASONS },
        { name: "search", label: "Key or error has" },
        { name: "key", label: "Exact key" },
      ]),
      chosenCause(context),
      causes(context, groups),
      card(
        { title: "Pieces", note: groups.length > 0 && order },
        !page ? loading : groups.length > 0 ? scrapTable(context, page.scrap) : nothing,
        pager(context, page?.next),
      ),
    ];
  },
};
