// The small pieces that pages are made of.

import { h } from "../lib/dom.js";
import { date, span, visible } from "../lib/format.js";
import { href } from "../lib/route.js";
import { icon } from "./icons.js";

/** @import { Content, Props, Tag } from "../lib/dom.js" */
/** @import { Context } from "../types.js" */
/** @typedef {"good" | "warn" | "bad" | "calm"} Tone */

const LONGEST_TEXT = 2000;

/**
 * A name, key or error, which may hold anything.
 * @param {string} text
 */
export const said = (text) =>
  h("bdi", {}, visible(text.length > LONGEST_TEXT ? `${text.slice(0, LONGEST_TEXT)}…` : text));

/**
 * The host's own words, which quote names in backticks.
 * @param {string} text
 */
export const prose = (text) =>
  h(
    "bdi",
    {},
    visible(text.slice(0, LONGEST_TEXT))
      .split(/`([^`]+)`/)
      .map((piece, index) => (index % 2 ? h("code", {}, piece) : piece)),
    text.length > LONGEST_TEXT && "…",
  );

/**
 * The same, for words that stand alone.
 * @param {string} text
 */
export const sentence = (text) => prose(`${text.charAt(0).toUpperCase()}${text.slice(1)}.`);

export const none = h("span.faint", {}, "–");

/**
 * @param {string} text
 * @param {Tone} tone
 */
export const badge = (text, tone) => h("span.badge", { class: tone }, text);

/**
 * @param {string[]} labels
 * @param {Tone} [tone]
 */
export const tags = (labels, tone) =>
  h(
    "span.tags",
    {},
    labels.map((label) => h("span.tag", { class: tone }, said(label))),
  );

/**
 * A time, as how long ago or how far ahead it is.
 * @param {string | undefined} time
 * @param {number} now
 */
export function when(time, now) {
  if (time === undefined) return none;
  const ahead = Date.parse(time) - now;
  const text = ahead > 500 ? `in ${span(ahead)}` : ahead > -1000 ? "now" : `${span(-ahead)} ago`;
  return h("time", { datetime: time, title: date(Date.parse(time)) }, text);
}

/**
 * It is known by its verb, so the focus never passes to another action that takes its place.
 * @param {string} label
 * @param {() => void} onclick
 * @param {"primary" | "danger" | ""} [kind]
 */
export const button = (label, onclick, kind = "") =>
  h("button.button", { type: "button", key: label.split(" ")[0], class: kind, onclick }, label);

/** @param {...Content} buttons */
export const actions = (...buttons) => h("div.actions", {}, ...buttons);

/**
 * The top of a page.
 * @param {{ above?: Content, title: Content, beside?: Content, right?: Content }} parts
 */
export const heading = ({ above, title, beside, right }) =>
  h(
    "header.heading",
    {},
    h("div", {}, above && h("p.above", {}, above), h("div.named", {}, h("h1", {}, title), beside)),
    right && actions(right),
  );

/**
 * @param {{ title: string, note?: Content, right?: Content, tone?: Tone }} head
 * @param {...Content} content
 */
export const card = ({ title, note, right, tone }, ...content) =>
  h(
    "section.card",
    { key: title, class: tone, "aria-label": title },
    h("header", {}, h("h2", {}, title), note && h("p.faint", {}, note), right && actions(right)),
    ...content,
  );

/** @param {...Content} content */
export const empty = (...content) => h("p.empty", {}, ...content);

export const loading = h("p.empty.loading", { key: "loading" }, "Loading…");

/**
 * @param {Tone} tone
 * @param {Content} content
 * @param {Content} [right]
 */
export const callout = (tone, content, right) =>
  h(
    "div.callout",
    { class: tone },
    icon(tone === "good" ? "check" : "alert"),
    h("p", {}, content),
    right && actions(right),
  );

/**
 * Names and their values. Those without a value are left out.
 * @param {[string, Content][]} pairs
 */
export const facts = (pairs) =>
  h(
    "dl.facts",
    {},
    pairs
      .filter(([, value]) => value)
      .map(([name, value]) => h("div", {}, h("dt", {}, said(name)), h("dd", {}, value))),
  );

/**
 * @template Row
 * @typedef {object} Column
 * @property {string} title
 * @property {(row: Row) => Content} cell
 * @property {string} [class] `number` aligns right, and `fill` takes the spare room. On a phone,
 *   `minor` is left out, and `told` goes below its row.
 * @property {Props} [sorter] Makes its title a link that sorts by it
 * @property {"ascending" | "descending"} [sorted]
 */

/**
 * @template Row
 * @param {Row[]} rows
 * @param {(row: Row) => string} keyOf
 * @param {Column<Row>[]} columns
 */
export function table(rows, keyOf, columns) {
  const titles = columns.map(({ title, class: kind, sorter, sorted }) =>
    h(
      "th",
      { scope: "col", class: kind, "aria-sort": sorted },
      sorter ? h("a", sorter, title) : title,
    ),
  );
  const told = columns.find((it) => it.class?.includes("told"));
  const body = rows.map((row) => [
    h(
      "tr",
      { key: keyOf(row) },
      columns.map((it) => h("td", { class: it.class }, it.cell(row))),
    ),
    told &&
      told.cell(row) !== none &&
      h(
        "tr.below",
        { key: `${keyOf(row)} below` },
        h("td", { colspan: columns.length }, told.cell(row)),
      ),
  ]);
  return h(
    "div.table",
    {},
    h("table", {}, h("thead", {}, h("tr", {}, titles)), h("tbody", {}, body)),
  );
}

/**
 * The foot of a list that comes a page at a time, by the parameter `from`.
 * @param {Context} context
 * @param {string | number | undefined} next
 */
export function pager({ page, params }, next) {
  const onclick = (/** @type {{ target: Element }} */ event) =>
    event.target.closest("section")?.scrollIntoView();
  const link = (/** @type {string} */ label, /** @type {string | undefined} */ from) =>
    h("a.button", { key: label, href: href(page, { ...params, from }), onclick }, label);
  const links = [
    params.from !== undefined && link("First page", undefined),
    next !== undefined && link("Next page", String(next)),
  ];
  return links.some(Boolean) && h("footer", {}, actions(links));
}

/**
 * @param {string} label
 * @param {Tag} control
 * @param {Content} [hint]
 */
export const field = (label, control, hint) =>
  h("label.field", {}, h("span", {}, label), control, hint && h("small", {}, hint));

/**
 * @param {string} name
 * @param {Props} [props]
 */
export const input = (name, props) =>
  h("input", { name, autocomplete: "off", autocapitalize: "off", spellcheck: "false", ...props });

/**
 * @param {string} name
 * @param {[value: string, label: string][]} options
 * @param {Props} [props]
 */
export const select = (name, options, props) =>
  h(
    "select",
    { name, ...props },
    options.map(([value, label]) => h("option", { key: value, value }, visible(label))),
  );
