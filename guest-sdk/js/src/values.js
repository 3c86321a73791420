const encoder = new TextEncoder();
const decoder = new TextDecoder("utf-8", { fatal: true, ignoreBOM: true });

/** @type {(bytes: Uint8Array) => string} */
export const decode = (bytes) => decoder.decode(bytes);

/** @type {(value: unknown) => Uint8Array} */
export function encode(value) {
  // Not `instanceof`, which fails for the bindings' arrays: they come from another realm.
  if (ArrayBuffer.isView(value))
    return new Uint8Array(value.buffer, value.byteOffset, value.byteLength);
  if (value instanceof ArrayBuffer) return new Uint8Array(value);
  const text = typeof value === "string" ? value : JSON.stringify(value);
  if (text === undefined || value instanceof Promise) {
    throw new TypeError(`a value must be text, bytes or JSON, and this is ${String(value)}`);
  }
  return encoder.encode(text);
}
