// The host's public HTTP API. Paths are relative, so a proxy may serve the host under any prefix.

import { queryOf } from "./route.js";

/** @typedef {Parameters<typeof queryOf>[0]} Query */

/** How long a question may go unanswered. A change has no limit, as it may still take effect. */
const PATIENCE = 60_000;
const TOKEN_KEY = `millrace-token ${location.pathname}`;

/** The token lasts as long as the tab. No cookie holds it, so no other site can act with it. */
export const token = {
  get: () => sessionStorage.getItem(TOKEN_KEY),
  set: (/** @type {string} */ text) => sessionStorage.setItem(TOKEN_KEY, text),
  forget: () => sessionStorage.removeItem(TOKEN_KEY),
};

export class Refusal extends Error {
  /**
   * @param {number} status
   * @param {string} message
   */
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

/**
 * Resolves with a response that is a success.
 * @param {string} path
 * @param {RequestInit} request
 * @param {string} silence What to say if no answer comes
 */
async function send(path, request, silence) {
  const headers = {
    Authorization: `Bearer ${token.get()}`,
    "Content-Type": "application/octet-stream",
    ...request.headers,
  };
  const unanswered = () => Promise.reject(new Error(silence));
  const response = await fetch(`v1/${path}`, { ...request, headers, cache: "no-store" }).catch(
    unanswered,
  );
  if (response.ok) return response;
  const isOurs = response.headers.get("Content-Type") === "application/json";
  const cause = isOurs && (await response.json().catch(unanswered)).error;
  if (cause) throw new Refusal(response.status, cause);
  // A proxy's error says nothing of what the host has done.
  throw new Refusal(response.status, `${silence} The answer was HTTP ${response.status}.`);
}

/** @type {(...given: Parameters<typeof send>) => Promise<any>} */
async function call(path, request, silence) {
  const response = await send(path, request, silence);
  const body = await response.text().catch(() => Promise.reject(new Error(silence)));
  return body ? JSON.parse(body) : undefined;
}

/**
 * Hands `use` no lines once a stream is open, and then its lines as they come, until it ends.
 * @param {string} path
 * @param {Query} query
 * @param {AbortSignal} signal
 * @param {(lines: string[]) => void} use
 */
export async function stream(path, query, signal, use) {
  const { body } = await send(path + queryOf(query), { signal }, "The host does not answer.");
  const reader = body?.pipeThrough(new TextDecoderStream()).getReader();
  let rest = "";
  use([]);
  for (let chunk = await reader?.read(); chunk && !chunk.done; chunk = await reader?.read()) {
    const lines = (rest + chunk.value).split("\n");
    rest = lines.pop() ?? "";
    use(lines.filter(Boolean));
  }
}

/**
 * @param {string} path
 * @param {Query} query
 * @param {AbortSignal} [signal]
 * @returns {Promise<any>}
 */
export function get(path, query, signal = new AbortController().signal) {
  const request = { signal: AbortSignal.any([signal, AbortSignal.timeout(PATIENCE)]) };
  return call(path + queryOf(query), request, "The host does not answer.");
}

/**
 * @param {string} path
 * @param {Query} [query]
 * @param {string} [body]
 * @param {Record<string, string>} [headers]
 * @returns {Promise<any>}
 */
export function post(path, query = {}, body = "", headers = {}) {
  const silence = "The host did not answer, so this may or may not have taken effect.";
  return call(path + queryOf(query), { method: "POST", body, headers }, silence);
}

/**
 * A template tag that keeps each name to one step of a path.
 * @param {TemplateStringsArray} steps
 * @param {...string} names
 */
export const path = (steps, ...names) => String.raw(steps, ...names.map(encodeURIComponent));
