import { h } from "../lib/dom.js";
import { counted } from "../lib/format.js";
import { href } from "../lib/route.js";
import { none, prose, table } from "./bits.js";
import { buildHref, nodeHref, nodeLink } from "./nodes.js";

/** @import { Place } from "../types.js" */

/**
 * The nodes that have something of a key.
 * @param {string} key
 * @param {Place[]} places
 */
export function placeTable(key, places) {
  const holds = (/** @type {Place} */ { node, holds, count, scrap }) => {
    if (holds === "build") return h("a", { href: buildHref(node, key) }, "an open build");
    if (holds === "messages") return h("a", { href: nodeHref(node) }, counted(count, "message"));
    const isOne = scrap && count === 1;
    const link = isOne ? href("piece", { node, id: scrap.id }) : href("scrap", { node, key });
    return h("a", { href: link }, `${counted(count, "piece")} of scrap`);
  };
  return table(places, (it) => `${it.holds} ${it.node}`, [
    { title: "Node", cell: ({ node, kind }) => nodeLink({ name: node, kind }) },
    { title: "Holds", cell: holds },
    {
      title: "Problem",
      class: "fill minor told",
      cell: (it) => (it.problem ? prose(it.problem) : none),
    },
  ]);
}
