// All scrap, or what a filter chooses of it.

import { get, post } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { counted, exact } from "../lib/format.js";
import { href } from "../lib/route.js";
import { sum } from "../lib/trends.js";
import { ask } from "../parts/act.js";
import {
  button,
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
import { filterBar } from "../parts/filters.js";

/** @import { Params } from "../lib/route.js" */
/** @import { Context, Page, ScrapBrief, ScrapGroup, ScrapPage } from "../types.js" */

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
const filterOf = ({ node, reason, key, error }) => ({ node, reason, key, error });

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
    { title: "Error", class: "fill minor", cell: (it) => prose(it.error) },
    { title: "When", class: "number", cell: (it) => when(it.time, now) },
  ]);

/**
 * @param {Context} context
 * @param {ScrapGroup[]} groups
 */
const causes = ({ params, now }, groups) =>
  table(
    groups.toSorted((a, b) => b.count - a.count),
    (it) => `${it.reason} ${it.node}`,
    [
      {
        title: "Node",
        cell: ({ node, reason }) =>
          h("a.key", { href: href("scrap", { ...filterOf(params), node, reason }) }, said(node)),
      },
      { title: "Reason", cell: (it) => tags([it.reason]) },
      { title: "Latest error", class: "fill minor", cell: (it) => prose(it.error) },
      { title: "Latest", class: "number minor", cell: (it) => when(it.newest, now) },
      { title: "Pieces", class: "number", cell: (it) => exact(it.count) },
    ],
  );

/**
 * @param {Params} params
 * @param {ScrapGroup[]} groups
 */
function bulkButtons(params, groups) {
  const pieces = counted(
    sum(groups, (it) => it.count),
    "piece",
  );
  // Scrap that comes while the question is open has not been seen, so it is left alone.
  const before = Math.max(...groups.map((it) => Date.parse(it.newest))) + 1;
  const filter = { ...filterOf(params), before, all: true };
  const from = tags([...new Set(groups.map((it) => it.node))]);
  const drop = () =>
    ask({
      title: `Drop ${pieces} of scrap?`,
      text: ["Their messages are deleted for good. They are from ", from],
      confirm: `Drop ${pieces}`,
      isDestructive: true,
      change: () =>
        post("scrap/drop", filter).then((it) => `Dropped ${counted(it.count, "piece")}.`),
    });
  const replay = () =>
    ask({
      title: `Replay ${pieces} of scrap?`,
      text: [
        "Each goes through its node again, and what fails again comes back here. They are from ",
        from,
      ],
      confirm: `Replay ${pieces}`,
      change: () =>
        post("scrap/replay", filter).then((it) => `Replayed ${counted(it.count, "piece")}.`),
    });
  return [
    button(`Drop ${pieces}…`, drop, "danger"),
    button(`Replay ${pieces}…`, replay, "primary"),
  ];
}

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
        { name: "key", label: "Key is" },
        { name: "error", label: "Error contains" },
      ]),
      groups.length > 1 && card({ title: "Causes" }, causes(context, groups)),
      card(
        { title: "Pieces", note: groups.length > 0 && order },
        !page ? loading : groups.length > 0 ? scrapTable(context, page.scrap) : nothing,
        pager(context, page?.next),
      ),
    ];
  },
};
