// The way of one key's messages through the flow: where they are, and where they pass from now on.

import { get } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { feedOf } from "../lib/feed.js";
import { card, empty, heading, loading, said } from "../parts/bits.js";
import { graph, zoomButtons } from "../parts/graph.js";
import { liveMessages } from "../parts/messages.js";
import { placeTable } from "../parts/places.js";

/** @import { Feed } from "../lib/feed.js" */
/** @import { Glimpse, Page, Place } from "../types.js" */

const HOLDS = { messages: "waits here", build: "in a build", scrap: "is scrap" };

/** @type {Page<Place[]>} */
export const way = {
  title: ({ params }) => `Way of ${params.key ?? ""}`,
  section: () => "find",
  load: ({ params: { key } }, signal) => get("locate", { key }, signal),
  show(context, places) {
    const { status, params, now } = context;
    const { key = "" } = params;
    /** @type {Feed<{ node: string, message: Glimpse }>} */
    const feed = feedOf("follow", { key, form: "base64" });
    const marks = new Map(feed.items.map((it) => [it.node, "passed"]));
    for (const { node, holds } of places ?? []) marks.set(node, HOLDS[holds]);
    const nodes = status.nodes.filter((it) => it.configured);
    const seen = feed.items.map(({ node, message }) => ({ ...message, label: node }));
    const nowhere = empty("No node of the config has anything of this key now.");
    return [
      heading({ above: "The way of the key", title: said(key) }),
      nodes.length > 0 &&
        card({ title: "Flow", right: zoomButtons(context) }, graph(context, nodes, marks)),
      card(
        { title: "Where it is now" },
        !places ? loading : places.length > 0 ? placeTable(key, places) : nowhere,
      ),
      card(
        {
          title: "Where it passes",
          note: [
            "newest first",
            nodes.some((it) => it.shared) && h("span", {}, "; shared nodes are left out"),
          ],
        },
        liveMessages(feed, seen, now, "label"),
      ),
    ];
  },
};
