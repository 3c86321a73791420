/**
 * The plugin's function or class for each role, by the role's name.
 * @type {Map<string, any>}
 */
export const registered = new Map();

export const features = { fetch: false, state: false };

/**
 * @typedef {object} Store
 * @property {(name: string) => Uint8Array | undefined} get
 * @property {(name: string, bytes: Uint8Array, ttlMs: number | undefined) => void} set
 * @property {(name: string) => void} delete
 */

/**
 * A component puts the host's here, before the plugin is loaded.
 * @type {{ state?: Store }}
 */
export const stores = {};

const PACKED = ["stage", "finish", "builder"];

/** @type {[hook: string, role: string, method: string][]} */
const HOOKS = [
  ["finish", "stage", "finish"],
  ["builder-timeout", "builder", "onTimeout"],
  ["builder-snapshot", "builder", "save"],
];

/** The WIT interfaces of the roles and hooks that the plugin has. */
export function interfaces() {
  const hooks = HOOKS.filter(([, role, method]) => registered.get(role)?.prototype?.[method]);
  const names = [...registered.keys(), ...hooks.map(([hook]) => hook)];
  return names.map((name) => (PACKED.includes(name) ? `packed-${name}` : name));
}

/** @type {<T>(role: string, plugin: T) => T} */
export const register = (role, plugin) => {
  if (registered.has(role)) throw new TypeError(`a plugin can have only one ${role}`);
  registered.set(role, plugin);
  return plugin;
};
