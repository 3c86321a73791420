import { fieldsOf, h, submitted } from "../lib/dom.js";
import { go } from "../lib/route.js";
import { input, select } from "./bits.js";

/** @import { Context } from "../types.js" */

/**
 * @typedef {object} Filter
 * @property {string} name The parameter of the address that it sets
 * @property {string} label
 * @property {string[]} [choices]
 */

/** @param {Record<string, string>} fields */
const trimmed = (fields) =>
  Object.fromEntries(Object.entries(fields).map(([name, text]) => [name, text.trim()]));

/**
 * The page's parameters with what is typed in its filters, whether or not that has been searched for.
 * @param {Context["params"]} params
 * @returns {Context["params"]}
 */
export function asTyped(params) {
  const form = document.querySelector("form.filters");
  const fields = form instanceof HTMLFormElement ? fieldsOf(form) : {};
  // A key that a link has given may end in a space.
  const typed = Object.entries(fields).filter(([name, text]) => text !== (params[name] ?? ""));
  return { ...params, ...trimmed(Object.fromEntries(typed)) };
}

/**
 * Fields that narrow a list down.
 * @param {Context} context
 * @param {Filter[]} filters
 */
export function filterBar({ page, params }, filters) {
  const apply = submitted(() => go(page, { ...asTyped(params), from: undefined }));
  const controls = filters.map(({ name, label, choices }) => {
    const props = { value: params[name] ?? "", "aria-label": label };
    if (!choices) return input(name, { ...props, type: "search", placeholder: label });
    const values = new Set(["", ...choices, props.value]);
    const onchange = (/** @type {{ target: HTMLSelectElement }} */ event) =>
      event.target.form?.requestSubmit();
    return select(
      name,
      Array.from(values, (it) => [it, it || label]),
      { ...props, onchange },
    );
  });
  return h(
    "form.filters",
    { role: "search", onsubmit: apply },
    controls,
    h("button.button", {}, "Search"),
  );
}

/**
 * @param {string} text
 * @param {string | undefined} wanted
 */
export const contains = (text, wanted = "") =>
  text.toLowerCase().includes(wanted.trim().toLowerCase());
