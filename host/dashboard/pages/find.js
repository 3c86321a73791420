// Looks for one piece of text among the keys of builds, halts and scrap, and the names of nodes.

import { get, path } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { exact } from "../lib/format.js";
import { href } from "../lib/route.js";
import { card, empty, heading, loading, prose, said, sentence, table } from "../parts/bits.js";
import { contains } from "../parts/filters.js";
import { nodeLink, nodeTable } from "../parts/nodes.js";
import { explain, whyBadge } from "./build.js";
import { buildHref, buildTable, conveyorsOf } from "./builds.js";
import { scrapTable } from "./scrap.js";

/** @import { BuildPage, Context, Page, QueueStatus, ScrapPage, Why } from "../types.js" */
/** @typedef {{ why: Why, similar: BuildPage }} Finding */
/** @typedef {{ queue: string, key: string, error: string }} Halt */

const SHOWN = 10;

/**
 * @param {string} conveyor
 * @param {string} text
 * @param {AbortSignal} signal
 * @returns {Promise<Finding>}
 */
const search = async (conveyor, text, signal) => ({
  why: await explain(conveyor, text, signal),
  similar: await get(path`conveyors/${conveyor}/builds`, { contains: text, max: SHOWN }, signal),
});

/**
 * @param {string} queue
 * @param {string} text
 * @param {AbortSignal} signal
 * @returns {Promise<Halt[]>}
 */
async function haltsOf(queue, text, signal) {
  /** @type {QueueStatus} */
  const { halted = [] } = await get("queues/-", { queue }, signal);
  return halted.filter((it) => contains(it.key, text)).map((it) => ({ queue, ...it }));
}

/** @param {Halt[]} halts */
const haltTable = (halts) =>
  table(halts.slice(0, SHOWN), (it) => `${it.queue}\n${it.key}`, [
    { title: "Key", cell: (it) => said(it.key) },
    { title: "Queue", cell: (it) => nodeLink({ name: it.queue, kind: "queue" }) },
    { title: "Error", class: "fill minor", cell: (it) => prose(it.error) },
  ]);

/** @param {Why[]} known */
const keyTable = (known) =>
  table(known, (it) => it.conveyor, [
    {
      title: "Key",
      cell: (it) => h("a.key", { href: buildHref(it.conveyor, it.key) }, said(it.key)),
    },
    { title: "Conveyor", cell: (it) => said(it.conveyor) },
    { title: "State", cell: whyBadge },
    { title: "Why", class: "fill minor", cell: (it) => sentence(it.summary) },
  ]);

/**
 * @param {Context} context
 * @param {Finding} finding
 */
function similarCard(context, { why: { conveyor, key }, similar: { builds, matched } }) {
  const others = builds.filter((it) => it.key !== key);
  const all = h(
    "a",
    { href: href("builds", { name: conveyor, contains: key }) },
    `all ${exact(matched)}`,
  );
  return (
    others.length > 0 &&
    card(
      { title: `Similar keys in ${conveyor}`, note: matched > builds.length && all },
      buildTable(context, conveyor, others),
    )
  );
}

/** @type {Page<{ findings: Finding[], scrap: ScrapPage, halts: Halt[] }>} */
export const find = {
  title: ({ params }) => `Find ${params.text ?? ""}`,
  section: () => "find",
  async load(context, signal, previous) {
    // It looks through every build and all scrap, so only once.
    if (previous) return previous;
    const { text } = context.params;
    if (!text) return { findings: [], scrap: { scrap: [] }, halts: [] };
    const halted = context.status.nodes.filter((it) => it.halted > 0);
    const [scrap, findings, halts] = await Promise.all([
      get("scrap/page", { key: text, newest: true, max: SHOWN }, signal),
      Promise.all(conveyorsOf(context).map((it) => search(it.name, text, signal))),
      Promise.all(halted.map((it) => haltsOf(it.name, text, signal))),
    ]);
    return { findings, scrap, halts: halts.flat() };
  },
  show(context, found) {
    const {
      status,
      params: { text = "" },
    } = context;
    const top = heading({ above: "Results for", title: said(text) });
    if (!found) return [top, loading];
    const known = found.findings
      .map((it) => it.why)
      .filter((it) => it.state !== "unknown" || it.places.length > 0);
    const nodes = status.nodes.filter((it) => contains(it.name, text));
    const { scrap, next } = found.scrap;
    const allScrap = next && h("a", { href: href("scrap", { key: text }) }, "all of it");
    const cards = [
      found.halts.length > 0 && card({ title: "Halted keys", tone: "bad" }, haltTable(found.halts)),
      known.length > 0 && card({ title: "Builds" }, keyTable(known)),
      scrap.length > 0 && card({ title: "Scrap", note: allScrap }, scrapTable(context, scrap)),
      nodes.length > 0 && card({ title: "Nodes" }, nodeTable(context, nodes)),
      ...found.findings.map((it) => similarCard(context, it)),
    ];
    const allQueues = h("a", { href: href("queues", { match: text }) }, "Search all queues");
    return [
      top,
      cards,
      !cards.some(Boolean) &&
        empty("No build, halted delivery or scrap has this key, and no node this name."),
      status.queues_left_out > 0 && h("p", {}, allQueues),
    ];
  },
};
