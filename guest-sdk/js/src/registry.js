/**
 * The plugin's function or class for each role, by the name of its WIT interface.
 * @type {Map<string, any>}
 */
export const registered = new Map();

export const features = { fetch: false };

/** @type {[hook: string, role: string, method: string][]} */
const HOOKS = [
  ["finish", "stage", "finish"],
  ["builder-timeout", "builder", "onTimeout"],
  ["builder-snapshot", "builder", "save"],
];

/** The roles and hooks that the plugin has. */
export function interfaces() {
  const hooks = HOOKS.filter(([, role, method]) => registered.get(role)?.prototype?.[method]);
  return [...registered.keys(), ...hooks.map(([hook]) => hook)];
}

/** @type {<T>(role: string, plugin: T) => T} */
export const register = (role, plugin) => {
  if (registered.has(role)) throw new TypeError(`a plugin can have only one ${role}`);
  registered.set(role, plugin);
  return plugin;
};
