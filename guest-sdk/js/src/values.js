/**
 * Between text and bytes. Node and StarlingMonkey have the web's classes. QuickJS lacks them, and
 * uses the host once it runs, so the slow forms serve only a plugin's top level.
 * @type {{ decode(bytes: Uint8Array): string, encode(text: string): Uint8Array }}
 */
export const utf8 = {
  decode: (bytes) =>
    decodeURIComponent(Array.from(bytes, (it) => `%${it.toString(16).padStart(2, "0")}`).join("")),
  encode: (text) =>
    Uint8Array.from(unescape(encodeURIComponent(text.toWellFormed())), (it) => it.charCodeAt(0)),
};

export const hasWebApis = typeof TextEncoder !== "undefined";

if (hasWebApis) {
  const encoder = new TextEncoder();
  const decoder = new TextDecoder("utf-8", { fatal: true, ignoreBOM: true });
  utf8.decode = (bytes) => decoder.decode(bytes);
  utf8.encode = (text) => encoder.encode(text);
}

/** @type {(bytes: Uint8Array) => string} */
export const decode = (bytes) => utf8.decode(bytes);

/** @type {(value: unknown) => string} */
export function toJson(value) {
  const text = JSON.stringify(value);
  if (text === undefined || value instanceof Promise) {
    throw new TypeError(`a value must be text, bytes or JSON, and this is ${String(value)}`);
  }
  return text;
}

/**
 * Leaves text as it is, so that a whole batch's can be encoded at once.
 * @type {(value: unknown) => string | Uint8Array}
 */
export function textOrBytes(value) {
  if (typeof value === "string") return value;
  // Not `instanceof`, which fails for the bindings' arrays: they come from another realm.
  if (ArrayBuffer.isView(value))
    return new Uint8Array(value.buffer, value.byteOffset, value.byteLength);
  return value instanceof ArrayBuffer ? new Uint8Array(value) : toJson(value);
}

/** @type {(value: unknown) => Uint8Array} */
export function encode(value) {
  const item = textOrBytes(value);
  return typeof item === "string" ? utf8.encode(item) : item;
}
