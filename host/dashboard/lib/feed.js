// The latest lines of the one stream that the open page watches.

import { stream } from "./api.js";

const KEPT = 50;
const REST = 2000;

/**
 * @template T
 * @typedef {{ items: T[], isOpen: boolean, error?: Error }} Feed The newest item is first.
 */

/** @type {{ name: string, feed: Feed<any>, stop: AbortController } | undefined} */
let current;

export function closeFeed() {
  current?.stop.abort();
  current = undefined;
}

/**
 * What has come so far. The first call opens the stream, which opens again if it breaks.
 * @param {string} path
 * @param {import("./api.js").Query} query
 * @returns {Feed<any>}
 */
export function feedOf(path, query) {
  const name = JSON.stringify([path, query]);
  if (current?.name === name) return current.feed;
  closeFeed();
  /** @type {Feed<any>} */
  const feed = { items: [], isOpen: false };
  const stop = new AbortController();
  const add = (/** @type {string[]} */ lines) => {
    const fresh = lines.slice(-KEPT).map((line) => JSON.parse(line));
    Object.assign(feed, { isOpen: true, error: undefined });
    feed.items = [...fresh.reverse(), ...feed.items].slice(0, KEPT);
  };
  async function listen() {
    feed.error = await stream(path, query, stop.signal, add).then(
      () => undefined,
      (error) => error,
    );
    feed.isOpen = false;
    setTimeout(() => stop.signal.aborted || listen(), REST);
  }
  listen();
  current = { name, feed, stop };
  return feed;
}
