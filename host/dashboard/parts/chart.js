import { h } from "../lib/dom.js";
import { span } from "../lib/format.js";

/** @typedef {{ time: number, value: number }} Reading */

const WIDTH = 200;
const HEIGHT = 40;
/** A chart spans at least this long, so that its first readings do not fill it. */
const SHORTEST = 30_000;

/**
 * A small chart, from zero up to the highest reading, with the latest at the right.
 * @param {Reading[]} readings
 */
export function sparkline(readings) {
  const [first, last] = [readings[0]?.time ?? 0, readings.at(-1)?.time ?? 0];
  const period = Math.max(last - first, SHORTEST);
  const top = Math.max(1, ...readings.map((it) => it.value));
  const x = (/** @type {number} */ time) => (WIDTH * (1 - (last - time) / period)).toFixed(1);
  const y = (/** @type {number} */ value) => (HEIGHT - (value / top) * (HEIGHT - 3)).toFixed(1);
  const line = `M${readings.map((it) => `${x(it.time)} ${y(it.value)}`).join("L")}`;
  return h(
    "svg.spark",
    { viewBox: `0 0 ${WIDTH} ${HEIGHT + 1}`, preserveAspectRatio: "none", "aria-hidden": "true" },
    h("path.floor", { d: `M0 ${HEIGHT}H${WIDTH}` }),
    readings.length > 1 && [
      h("path.area", { d: `${line}V${HEIGHT}H${x(first)}z` }),
      h("path.trace", { d: line }),
    ],
  );
}

/**
 * A figure as it is now, over its chart.
 * @param {string} title
 * @param {Reading[]} readings
 * @param {(value: number) => string} format
 * @param {string} [tone]
 */
export function tile(title, readings, format, tone) {
  const [first, last] = [readings[0], readings.at(-1)];
  const peak = Math.max(...readings.map((it) => it.value));
  return h(
    "div.tile",
    { class: peak > 0 ? tone : "calm" },
    h("span.title", {}, title),
    h("strong", {}, last ? format(last.value) : "–"),
    first &&
      last &&
      peak > last.value &&
      h(
        "span.peak",
        { title: `In the last ${span(last.time - first.time)}` },
        `peak ${format(peak)}`,
      ),
    sparkline(readings),
  );
}
