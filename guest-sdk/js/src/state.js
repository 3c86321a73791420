import { features, stores } from "./registry.js";
import { decode, encode, toJson } from "./values.js";

features.state = true;

/** @type {Map<string, Uint8Array>} */
const faked = new Map();

/** @type {(name: string) => string} */
const scoped = (name) => JSON.stringify([state.fake.key, name]);

stores.state ??= {
  get: (name) => faked.get(scoped(name))?.slice(),
  set: (name, bytes) => faked.set(scoped(name), bytes.slice()),
  delete: (name) => faked.delete(scoped(name)),
};

const store = stores.state;

/**
 * The bindings trap on what is not text.
 * @type {(name: string) => string}
 */
function checked(name) {
  if (typeof name === "string" && name.isWellFormed()) return name;
  throw new TypeError(`a name in the state must be text, and this is ${String(name)}`);
}

/**
 * A stage's durable state, which is committed with the outputs of the message in hand. A message
 * that fails changes nothing. A stage whose plugin imports it must say `state = "key"` or `"stage"`.
 */
export const state = {
  /**
   * The value as JSON, or undefined.
   * @param {string} name
   * @returns {any}
   */
  get(name) {
    const bytes = state.getBytes(name);
    return bytes && JSON.parse(decode(bytes));
  },

  /**
   * Keeps the value as JSON: for ever, or for `ttlMs`.
   * @param {string} name
   * @param {unknown} value
   * @param {{ ttlMs?: number }} [options]
   */
  set(name, value, options) {
    state.setBytes(name, encode(toJson(value)), options);
  },

  /** @param {string} name */
  delete(name) {
    store.delete(checked(name));
  },

  /**
   * @param {string} name
   * @returns {Uint8Array | undefined}
   */
  getBytes(name) {
    return store.get(checked(name));
  },

  /**
   * @param {string} name
   * @param {Uint8Array | string} bytes
   * @param {{ ttlMs?: number }} [options]
   */
  setBytes(name, bytes, { ttlMs } = {}) {
    store.set(checked(name), encode(bytes), ttlMs);
  },

  /** The state where there is no host, as in a test. Nothing in it expires or is undone. */
  fake: {
    /** Whose state is in use. */
    key: "",
    clear: () => faked.clear(),
  },
};
