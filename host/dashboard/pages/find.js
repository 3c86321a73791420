// Looks for one piece of text among the keys of builds, the keys and errors of halts and scrap, and the names of nodes.

import { get, path } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { exact } from "../lib/format.js";
import { href } from "../lib/route.js";
import { card, empty, heading, loading, prose, said, sentence, table } from "../parts/bits.js";
import { contains } from "../parts/filters.js";
import { buildHref, nodeTable } from "../parts/nodes.js";
import { explain, whyBadge } from "./build.js";
import { buildTable, conveyorsOf } from "./builds.js";
import { haltsOf } from "./halts.js";
import { scrapTable } from "./scrap.js";

/** @import { BuildPage, Context, HaltPage, Page, ScrapPage, Why } from "../types.js" */
/** @typedef {{ why: Why, similar: BuildPage }} Finding */
/** @typedef {HaltPage & { queue: string }} Halts */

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
 * @param {string} search
 * @param {Halts} found
 */
function haltCard(search, { queue, matched, halts }) {
  const link = (/** @type {string} */ label, /** @type {string | undefined} */ key) =>
    h(
      "a.key",
      { href: href("node", key ? { name: queue, key } : { name: queue, search }) },
      said(label),
    );
  return card(
    {
      title: `Halted in ${queue}`,
      tone: "bad",
      note: matched > halts.length && link(`all ${exact(matched)}`, undefined),
    },
    table(halts, (it) => it.message.id, [
      { title: "Key", cell: ({ failure }) => link(failure?.key || "no key", failure?.key) },
      { title: "Error", class: "fill minor told", cell: (it) => prose(it.failure?.error ?? "") },
    ]),
  );
}

/** @param {Why[]} known */
const keyTable = (known) =>
  table(known, (it) => it.conveyor, [
    {
      title: "Key",
      cell: (it) => h("a.key", { href: buildHref(it.conveyor, it.key) }, said(it.key)),
    },
    { title: "Conveyor", cell: (it) => said(it.conveyor) },
    { title: "State", cell: whyBadge },
    { title: "Why", class: "fill minor told", cell: (it) => sentence(it.summary) },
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

/** @type {Page<{ findings: Finding[], scrap: ScrapPage, halts: Halts[] }>} */
export const find = {
  title: ({ params }) => `Find ${params.text ?? ""}`,
  section: () => "find",
  async load(context, signal) {
    const { text } = context.params;
    if (!text) return { findings: [], scrap: { scrap: [] }, halts: [] };
    const halted = context.status.nodes.filter((it) => it.halted > 0);
    const [scrap, findings, halts] = await Promise.all([
      get("scrap/page", { search: text, newest: true, max: SHOWN }, signal),
      Promise.all(conveyorsOf(context).map((it) => search(it.name, text, signal))),
      Promise.all(
        halted.map(async ({ name }) => ({
          queue: name,
          ...(await haltsOf(name, { search: text }, signal)),
        })),
      ),
    ]);
    return { findings, scrap, halts: halts.filter((it) => it.matched > 0) };
  },
  show(context, found) {
    const {
      status,
      params: { text = "" },
    } = context;
    const top = heading({
      above: "Results for",
      title: said(text),
      right: h("a.button", { href: href("way", { key: text }) }, "Follow this key"),
    });
    if (!found) return [top, loading];
    const known = found.findings
      .map((it) => it.why)
      .filter((it) => it.state !== "unknown" || it.places.length > 0);
    const nodes = status.nodes.filter((it) => contains(it.name, text));
    const { scrap, next } = found.scrap;
    const allScrap = next && h("a", { href: href("scrap", { search: text }) }, "all of it");
    const cards = [
      ...found.halts.map((it) => haltCard(text, it)),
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
        empty(
          "No build, halted delivery or scrap has this in its key or error, and no node in its name.",
        ),
      status.queues_left_out > 0 && h("p", {}, allQueues),
    ];
  },
};
