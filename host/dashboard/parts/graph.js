// The graph of the config: a card for each node, over a drawing of the routes.

import { h } from "../lib/dom.js";
import { brief, rate, visible } from "../lib/format.js";
import { layOut } from "../lib/layout.js";
import { go } from "../lib/route.js";
import { icon } from "./icons.js";
import { conditionOf, nodeHref } from "./nodes.js";

/** @import { Tag } from "../lib/dom.js" */
/** @import { Point } from "../lib/layout.js" */
/** @import { Context, NodeStatus } from "../types.js" */
/** @typedef {{ from: string, to: string, output: string, isNeed?: boolean }} Edge */

/** Messages flow to the right, or on a phone downwards. */
const RIGHTWARDS = { box: { along: 172, across: 58 }, gap: { along: 72, across: 22 }, room: 1150 };
const DOWNWARDS = {
  box: { along: 58, across: 150 },
  gap: { along: 42, across: 14 },
  room: Infinity,
};
const MARGIN = 24;
/** A route back runs this far beside those forward. */
const BACK_LANE = 15;
const ARROW = 7;
const LONGEST_LABEL = 10;
const KEPT_END = 6;
const ZOOM = { least: 0.1, most: 2, step: 1.25 };

const graphemes = new Intl.Segmenter();

export const narrow = matchMedia("(max-width: 720px)");

/** @type {{ shape: string, layout: ReturnType<typeof layOut<Edge>> } | undefined} */
let latest;

/**
 * The routes and needs among these nodes.
 * @param {NodeStatus[]} nodes
 * @returns {Edge[]}
 */
export function edgesOf(nodes) {
  const names = new Set(nodes.map((node) => node.name));
  return nodes
    .flatMap(({ name, to, needs }) => [
      ...to.map(({ node, output }) => ({ from: name, to: node, output })),
      ...needs.map((retry) => ({ from: retry, to: name, output: "default", isNeed: true })),
    ])
    .filter(({ from, to }) => from !== to && names.has(from) && names.has(to));
}

/**
 * The layout, which is kept for as long as the graph has the same shape.
 * @param {NodeStatus[]} nodes
 * @param {typeof RIGHTWARDS} measures
 */
function layoutOf(nodes, measures) {
  const [names, edges] = [nodes.map((node) => node.name), edgesOf(nodes)];
  const shape = JSON.stringify([measures, names, edges]);
  if (latest?.shape !== shape) latest = { shape, layout: layOut(names, edges, measures) };
  return latest.layout;
}

/** @param {Point} point */
function xy({ along, across }) {
  const [x, y] = narrow.matches ? [across, along] : [along, across];
  return { x: Math.round(x + MARGIN), y: Math.round(y + MARGIN) };
}

/**
 * @param {number} along
 * @param {number} across
 */
function at(along, across) {
  const { x, y } = xy({ along, across });
  return `${x} ${y}`;
}

/**
 * @param {number} along Where its tip is
 * @param {number} across
 * @param {number} way 1 with the flow, and -1 against it
 */
function arrowhead(along, across, way) {
  const base = along - way * ARROW;
  return `M${at(along, across)}L${at(base, across - 4)}L${at(base, across + 4)}z`;
}

/**
 * A line from the side of one card to the side of another, straight through the ranks between.
 * @param {Point} first
 * @param {Point[]} between
 * @param {Point} last
 * @param {Point} box
 */
function course(first, between, last, box) {
  const way = Math.sign(last.along - first.along);
  const reach = (way * box.along) / 2;
  let line = `M${at(first.along + reach, first.across)}`;
  let from = first;
  for (const to of [...between, last]) {
    const bend = (from.along + to.along) / 2;
    const end = to.along - reach - (to === last ? way * ARROW : 0);
    line += `C${at(bend, from.across)} ${at(bend, to.across)} ${at(end, to.across)}`;
    if (to !== last) line += `L${at(to.along + reach, to.across)}`;
    from = to;
  }
  const next = between[0] ?? last;
  const middle = {
    along: (first.along + next.along) / 2,
    across: (first.across + next.across) / 2,
  };
  return { line, arrow: arrowhead(last.along - reach, last.across, way), middle };
}

/**
 * @param {Point[]} stops
 * @param {boolean} isBack
 * @param {Point} box
 */
function trace(stops, isBack, box) {
  const [first = box, ...between] = stops;
  const last = between.pop() ?? first;
  if (!isBack) return course(first, between, last, box);
  const aside = (/** @type {Point} */ it) => ({ along: it.along, across: it.across + BACK_LANE });
  return course(aside(last), between.reverse(), aside(first), box);
}

/**
 * @param {Context} context
 * @param {{ link: Edge, isBack: boolean, stops: Point[] }} route
 * @param {Point} box
 */
function edge({ trends }, { link, isBack, stops }, box) {
  const { line, arrow, middle } = trace(stops, isBack, box);
  const isScrap = link.output === "scrap";
  const isFlowing = trends.latest("passed", link.from) && trends.latest("taken", link.to);
  const kind = link.isNeed ? "need" : isScrap ? "scrap" : isFlowing ? "flowing" : "";
  const label = link.isNeed ? "needs" : link.output === "default" ? "" : visible(link.output);
  return h(
    "g.edge",
    { class: kind },
    h("path.line", { d: line }),
    h("path.arrow", { d: arrow }),
    label &&
      h(
        "text",
        xy(middle),
        label.length > LONGEST_LABEL ? `${label.slice(0, LONGEST_LABEL)}…` : label,
      ),
  );
}

/**
 * A name that loses its middle if it does not fit, as names often differ only at the end.
 * @param {string} name
 */
function shortened(name) {
  const letters = Array.from(graphemes.segment(visible(name)), (it) => it.segment);
  const end = letters.length > 2 * KEPT_END ? letters.splice(-KEPT_END) : [];
  return h("bdi", {}, h("span", {}, letters.join("")), end.join(""));
}

/**
 * @param {Context} context
 * @param {NodeStatus} node
 * @param {Point} place
 * @param {string} [mark] In place of what it holds
 */
function nodeCard({ trends }, node, place, mark) {
  const { word, tone } = conditionOf(node);
  const { x, y } = xy(place);
  const pace = node.kind === "retry" ? "trying" : rate(trends.latest("passed", node.name));
  const holds =
    node.open_builds && node.open_builds >= node.backlog
      ? `${brief(node.open_builds)} open`
      : node.backlog > 0 && `${brief(node.backlog)} waiting`;
  return h(
    "a.node",
    {
      key: node.name,
      class: mark ? `${tone} marked` : tone,
      href: nodeHref(node.name),
      title: `${node.name} (${node.kind}, ${word})`,
      "--x": x,
      "--y": y,
    },
    h("span.name", {}, icon(node.kind), shortened(node.name)),
    h(
      "span.figures",
      {},
      h("b", {}, tone === "good" ? pace : word.replace(/^the /, "")),
      h("span", {}, mark ?? holds),
    ),
  );
}

/**
 * Buttons that set the parameter `zoom`, which is a scale or `fit`.
 * @param {Context} context
 */
export function zoomButtons({ page, params }) {
  /** @param {number} [factor] */
  function zoom(factor) {
    const [frame, canvas] = [document.querySelector(".graph"), document.querySelector(".canvas")];
    if (!frame || !(canvas instanceof HTMLElement)) return;
    const scale = canvas.offsetWidth / Number(canvas.style.getPropertyValue("--width"));
    const next = factor && Math.min(Math.max(scale * factor, ZOOM.least), ZOOM.most);
    const grown = (next ?? scale) / scale;
    const [across, down] = [frame.clientWidth / 2, frame.clientHeight / 2];
    const [left, top] = [
      (frame.scrollLeft + across) * grown - across,
      (frame.scrollTop + down) * grown - down,
    ];
    // What was in the middle stays there.
    window.addEventListener("hashchange", () => frame.scrollTo(left, top), { once: true });
    go(page, { ...params, zoom: next ? next.toFixed(2) : "fit" });
  }
  /** @type {(label: string, name: import("./icons.js").Icon, factor?: number) => Tag} */
  const control = (label, name, factor) =>
    h(
      "button.button",
      {
        type: "button",
        key: label,
        title: label,
        "aria-label": label,
        onclick: () => zoom(factor),
      },
      icon(name),
    );
  return [
    control("Zoom out", "minus", 1 / ZOOM.step),
    control("Zoom in", "plus", ZOOM.step),
    control("Fit", "fit"),
  ];
}

/**
 * @param {Context} context
 * @param {NodeStatus[]} nodes
 * @param {Map<string, string>} [marks] Words for the nodes that are to stand out
 */
export function graph(context, nodes, marks) {
  const measures = narrow.matches ? DOWNWARDS : RIGHTWARDS;
  const { extent, places, lines } = layoutOf(nodes, measures);
  const [corner, box] = [xy(extent), xy(measures.box)];
  const [width, height] = [corner.x + MARGIN, corner.y + MARGIN];
  const isInUse = (/** @type {Tag} */ it) => it.props.class === "edge flowing";
  const drawing = h(
    "svg",
    { viewBox: `0 0 ${width} ${height}`, "aria-hidden": "true" },
    // Where arrowheads meet, that of a route in use is on top.
    lines
      .map((it) => edge(context, it, measures.box))
      .sort((a, b) => Number(isInUse(a)) - Number(isInUse(b))),
  );
  // In the order of flow, for those who go through it by keyboard.
  const cards = nodes
    .map((node) => ({ node, place: places.get(node.name) ?? extent }))
    .sort((a, b) => a.place.along - b.place.along || a.place.across - b.place.across)
    .map(({ node, place }) => nodeCard(context, node, place, marks?.get(node.name)));
  const { zoom } = context.params;
  const scale = Math.min(Number(zoom), ZOOM.most);
  const sizes = {
    class: zoom === "fit" && "fit",
    "--zoom": scale >= ZOOM.least ? `${scale}px` : undefined,
    "--width": width,
    "--height": height,
    "--node-width": box.x - MARGIN,
    "--node-height": box.y - MARGIN,
  };
  return h("div.graph", {}, h("div.canvas", sizes, drawing, cards));
}
