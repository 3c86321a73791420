import { h } from "../lib/dom.js";

/** Strokes on a grid of 16. */
const PATHS = {
  source: "M9 2.5h3a1.5 1.5 0 0 1 1.5 1.5v8a1.5 1.5 0 0 1-1.5 1.5H9M2 8h7.5M7 5.5 9.5 8 7 10.5",
  stage: "M8 1.8 13.5 5v6L8 14.2 2.5 11V5zM6.5 8a1.5 1.5 0 1 0 3 0 1.5 1.5 0 1 0-3 0",
  conveyor: "M2 3.5h2c3 0 2 4.5 5 4.5M2 12.5h2c3 0 2-4.5 5-4.5M2 8h8M10 6h4v4h-4z",
  queue: "M2.5 4v8M5.5 4v8M8.5 4v8M11.5 5.5 14 8l-2.5 2.5",
  looper: "M2.5 8V7a3 3 0 0 1 3-3H13M11 2l2 2-2 2M13.5 8v1a3 3 0 0 1-3 3H3M5 10l-2 2 2 2",
  sink: "M7 2.5H4A1.5 1.5 0 0 0 2.5 4v8A1.5 1.5 0 0 0 4 13.5h3M6.5 8H14M11.5 5.5 14 8l-2.5 2.5",
  retry: "M13.2 9.5A5.4 5.4 0 1 1 12 4.3L13.5 6M13.5 2.5V6H10",
  scrap: "M2 3h12v3H2zM3 6v7h10V6M6.5 9h3",
  disk: "M2 9.5 4 3h8l2 6.5V13H2zM2 9.5h12M11.5 11.3h.01",
  host: "M2.5 2.5h11V7h-11zM2.5 9h11v4.5h-11zM5 4.8h.01M5 11.3h.01",
  alert: "M8 2.2 14.3 13.3H1.7zM8 6.5v3M8 11.4h.01",
  check: "M3 8.5 6.5 12 13 4.5",
  search: "M2.5 7a4.5 4.5 0 1 0 9 0 4.5 4.5 0 1 0-9 0M10.5 10.5 14 14",
  next: "M6 3.5 10.5 8 6 12.5",
  plus: "M8 3v10M3 8h10",
  minus: "M3 8h10",
  fit: "M2.5 6V2.5H6M10 2.5h3.5V6M13.5 10v3.5H10M6 13.5H2.5V10",
};

/** @typedef {keyof typeof PATHS} Icon */

/** @param {Icon} name */
export const icon = (name) =>
  h("svg.icon", { viewBox: "0 0 16 16", "aria-hidden": "true" }, h("path", { d: PATHS[name] }));
