// A message's value. It travels as Base64 and is never parsed into numbers, so that what is shown,
// and what is sent back after a correction, has the very digits that the host holds.

import { h } from "../lib/dom.js";
import { size, visible } from "../lib/format.js";

/** @import { Content } from "../lib/dom.js" */

const SHOWN_BYTES = 16 << 10;
const DUMPED_BYTES = 256;
const MAX_INDENT = 20;
const SHORT = 60;
const NESTING = new Map(Object.entries({ "{": 1, "[": 1, "}": -1, "]": -1 }));
const TOKEN = /"(?:[^"\\]|\\.)*"|[{[]\s*[}\]]|[{}[\],:]|[^\s{}[\],:"]+/g;

/** @param {string} base64 */
const bytesOf = (base64) => Uint8Array.from(atob(base64), (it) => it.charCodeAt(0));

/** @param {string} base64 */
const lengthOf = (base64) => (base64.length / 4) * 3 - (base64.slice(-2).split("=").length - 1);

/**
 * The start of a value, as text if that is what it is.
 * @param {string} base64
 * @param {number} most In bytes
 * @param {number} [length] Of the whole value
 */
function begin(base64, most, length = lengthOf(base64)) {
  const bytes = bytesOf(base64.slice(0, Math.ceil(most / 3) * 4));
  const isCut = bytes.length < length;
  try {
    const decoder = new TextDecoder("utf-8", { fatal: true, ignoreBOM: true });
    return { bytes, isCut, text: decoder.decode(bytes, { stream: isCut }) };
  } catch {
    return { bytes, isCut, text: undefined };
  }
}

/**
 * A value's text, if a text box would hold it and give it back unchanged.
 * @param {string} base64
 */
export function editable(base64) {
  const { text, isCut } = begin(base64, 1 << 20);
  return isCut || /[\r\0]/.test(text ?? "") ? undefined : text;
}

/** @param {string} text */
function isJson(text) {
  try {
    JSON.parse(text);
    return true;
  } catch {
    return false;
  }
}

/**
 * Whether the array or object that opens at `start` is short enough to stay on one line.
 * @param {string[]} tokens
 * @param {number} start
 */
function isShort(tokens, start) {
  let [depth, length] = [0, 0];
  for (const token of tokens.slice(start, start + SHORT)) {
    depth += NESTING.get(token) ?? 0;
    length += token.length;
    if (depth === 0) return length <= SHORT;
  }
  return false;
}

/**
 * Indents and colours JSON.
 * @param {string} json
 * @returns {Content[]}
 */
function pretty(json) {
  const tokens = json.match(TOKEN) ?? [];
  /** @type {boolean[]} For each array or object that is open, whether it is on one line */
  const open = [];
  const gap = (isInline = open.at(-1)) =>
    isInline ? " " : `\n${"  ".repeat(Math.min(open.length, MAX_INDENT))}`;
  return tokens.map((token, index) => {
    if (NESTING.get(token) === 1) {
      open.push(isShort(tokens, index));
      return token + gap();
    }
    if (NESTING.get(token) === -1) return gap(open.pop()) + token;
    if (token === ",") return token + gap();
    if (token === ":") return ": ";
    const kind = token.startsWith('"') ? "string" : "literal";
    return h("span", { class: tokens[index + 1] === ":" ? "member" : kind }, visible(token));
  });
}

/** @param {Uint8Array} bytes */
function dump(bytes) {
  const pairs = Array.from(bytes.slice(0, DUMPED_BYTES), (it) => it.toString(16).padStart(2, "0"));
  return pairs.join(" ");
}

/** @param {string} base64 */
function download(base64) {
  const url = URL.createObjectURL(
    new Blob([bytesOf(base64)], { type: "application/octet-stream" }),
  );
  Object.assign(document.createElement("a"), { href: url, download: "value.bin" }).click();
  URL.revokeObjectURL(url);
}

/**
 * @param {string} base64
 * @param {number} [length] Of the whole value, if this may be only its start
 */
export function valueBlock(base64, length = lengthOf(base64)) {
  const { bytes, text } = begin(base64, SHOWN_BYTES, length);
  const isCut = bytes.length < length;
  const note = text === undefined ? "This is not text" : isCut && "This is only the start";
  const shown = text === undefined ? [dump(bytes)] : isJson(text) ? pretty(text) : [visible(text)];
  const save = h("button.link", { type: "button", onclick: () => download(base64) }, "Download");
  return h(
    "div.value",
    {},
    h("pre", { tabindex: 0 }, ...shown, text === "" && h("span.faint", {}, "(empty)")),
    note &&
      h(
        "p.faint",
        {},
        `${note}. It is ${size(length)} in all. `,
        length === lengthOf(base64) && save,
      ),
  );
}

/**
 * As much of a value as fits on a line.
 * @param {string} base64
 */
export function valueLine(base64) {
  const { text } = begin(base64, 300);
  return h("code.line", {}, visible(text ?? "(not text)"));
}

/**
 * A form's field `value`. It may not be empty, which to the API is no value at all.
 * @param {string} text
 */
export const valueEditor = (text) =>
  h("textarea", { name: "value", value: text, required: true, rows: 8, spellcheck: "false" });

/**
 * Notices an edit that has broken JSON.
 * @param {string | undefined} original
 * @param {string} [subject] Says what that is
 * @returns {(fields: Record<string, string>) => string | undefined}
 */
export const stillJson =
  (original = "", subject = "The value was") =>
  ({ value = "" }) =>
    isJson(original) && !isJson(value) ? `${subject} JSON, and this is not.` : undefined;
