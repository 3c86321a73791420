// Where the user is. It is all in the address, as `#/PAGE?NAME=VALUE`, so any view can be passed on.

/**
 * @typedef {Record<string, string | undefined>} Params
 * @typedef {{ page: string, params: Params }} Route
 */

/** @returns {Route} */
export function currentRoute() {
  const [, page = "", query = ""] = /^#\/([^?]*)\??(.*)$/s.exec(location.hash) ?? [];
  return { page, params: Object.fromEntries(new URLSearchParams(query)) };
}

/**
 * `?NAME=VALUE&…`, without the parameters that are empty.
 * @param {Record<string, string | number | boolean | null | undefined>} params
 */
export function queryOf(params) {
  const given = Object.entries(params).filter(([, value]) => value != null && value !== "");
  const query = new URLSearchParams(given.map(([name, value]) => [name, String(value)]));
  return given.length > 0 ? `?${query}` : "";
}

/**
 * @param {string} page
 * @param {Params} [params]
 */
export const href = (page, params = {}) => `#/${page}${queryOf(params)}`;

/**
 * Opens a page, or loads it afresh if it is open.
 * @param {string} page
 * @param {Params} [params]
 */
export function go(page, params) {
  const hash = href(page, params);
  if (hash === location.hash) window.dispatchEvent(new Event("hashchange"));
  else location.hash = hash;
}
