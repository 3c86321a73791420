import { h } from "../lib/dom.js";
import { brief, counted, exact, rate, size } from "../lib/format.js";
import { href } from "../lib/route.js";
import { attention } from "../parts/attention.js";
import { card, empty, heading } from "../parts/bits.js";
import { tile } from "../parts/chart.js";
import { contains, filterBar } from "../parts/filters.js";
import { edgesOf, graph, zoomButtons } from "../parts/graph.js";
import { nodeTable } from "../parts/nodes.js";

/** @import { Context, NodeStatus, Page } from "../types.js" */

/** A graph of no more nodes than this needs no filter. */
const FEW_NODES = 12;

/** @param {Context} context */
const tiles = ({ trends }) =>
  h(
    "div.tiles",
    {},
    tile("Coming in", trends.readings("taken"), rate),
    tile("Going out", trends.readings("passed"), rate),
    tile("Backlog", trends.readings("backlog"), brief),
    tile("Open builds", trends.readings("builds"), brief),
    tile("Errors", trends.readings("errors"), rate, "bad"),
    tile("Scrap", trends.readings("scrap"), brief, "warn"),
  );

/**
 * The nodes whose names contain `text`, with all that is upstream or downstream of them.
 * @param {NodeStatus[]} nodes
 * @param {string} text
 */
function around(nodes, text) {
  const edges = edgesOf(nodes);
  const reach = (/** @type {"from" | "to"} */ near, /** @type {"from" | "to"} */ far) => {
    const leaving = Map.groupBy(edges, (edge) => edge[near]);
    const names = new Set(nodes.map((it) => it.name).filter((it) => contains(it, text)));
    for (const name of names) for (const edge of leaving.get(name) ?? []) names.add(edge[far]);
    return names;
  };
  const [before, after] = [reach("to", "from"), reach("from", "to")];
  return nodes.filter(({ name }) => before.has(name) || after.has(name));
}

/** @param {Context} context */
function flow(context) {
  const { through } = context.params;
  const all = context.status.nodes.filter((node) => node.configured);
  const nodes = through ? around(all, through) : all;
  const right = [
    (through || all.length > FEW_NODES) &&
      filterBar(context, [{ name: "through", label: "Through node" }]),
    nodes.length > 0 && zoomButtons(context),
  ];
  const note = through && [
    `${exact(nodes.length)} of ${exact(all.length)} nodes · `,
    h("a", { href: href("") }, "Show all"),
  ];
  const nothing = empty(through ? "No node of the config matches." : "The config has no nodes.");
  return card({ title: "Flow", note, right }, nodes.length > 0 ? graph(context, nodes) : nothing);
}

/** @type {Page} */
export const overview = {
  title: () => "Overview",
  section: () => "",
  show(context) {
    const { nodes, disk, stored, queues_left_out, version } = context.status;
    const store = disk
      ? `Store ${size(disk.store_bytes)} · ${size(disk.free_bytes)} free`
      : !stored && "This host stores nothing";
    const note =
      queues_left_out > 0 &&
      h("a", { href: href("queues") }, `and ${counted(queues_left_out, "more queue")}`);
    return [
      heading({
        title: "Overview",
        right: h("p.faint", {}, store, store && " · ", `version ${version}`),
      }),
      attention(context),
      tiles(context),
      flow(context),
      nodes.length > 0 && card({ title: "Nodes", note }, nodeTable(context, nodes)),
    ];
  },
};
