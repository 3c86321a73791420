import { h } from "../lib/dom.js";
import { brief, counted, rate, size } from "../lib/format.js";
import { href } from "../lib/route.js";
import { attention } from "../parts/attention.js";
import { card, empty, heading } from "../parts/bits.js";
import { tile } from "../parts/chart.js";
import { graph } from "../parts/graph.js";
import { nodeTable } from "../parts/nodes.js";

/** @import { Context, Page } from "../types.js" */

/** A graph of no more nodes than this needs no choice of size. */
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

/** @param {Context} context */
function flow(context) {
  const nodes = context.status.nodes.filter((node) => node.configured);
  const isWhole = context.params.graph === "whole";
  const resized = href("", { ...context.params, graph: isWhole ? undefined : "whole" });
  const right =
    nodes.length > FEW_NODES && h("a.button", { href: resized }, isWhole ? "Enlarge" : "Show all");
  return card(
    { title: "Flow", right },
    nodes.length > 0 ? graph(context, nodes, isWhole) : empty("The config has no nodes."),
  );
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
