// Named retries. The value that one has found is not shown, as it is often a secret.

import { get, path, post } from "../lib/api.js";
import { exact } from "../lib/format.js";
import { action, ask, doing } from "../parts/act.js";
import {
  badge,
  card,
  empty,
  facts,
  heading,
  loading,
  none,
  prose,
  said,
  table,
  when,
} from "../parts/bits.js";
import { nodeLink, nodesOf, pageOf } from "../parts/nodes.js";

/** @import { Context, NodePanel, Page, RetryStatus } from "../types.js" */
/** @import { Tone } from "../parts/bits.js" */

/** @type {Record<RetryStatus["state"], Tone>} */
const TONES = { trying: "warn", succeeded: "good", cancelled: "bad", "gave-up": "bad" };

/** @param {RetryStatus} retry */
const stateOf = ({ state }) => badge(state.replace("-", " "), TONES[state]);

/** @param {RetryStatus} retry */
function control({ name, state }) {
  const start = () => post(path`retries/${name}/start`).then(() => "The retry starts afresh.");
  const cancel = () =>
    ask({
      title: ["Cancel ", said(name), "?"],
      text: "It makes no more attempts. The nodes that need it halt, and keep their messages, until it is started again.",
      confirm: "Cancel the retry",
      isDestructive: true,
      change: () => post(path`retries/${name}/cancel`).then(() => "The retry is cancelled."),
    });
  if (state === "succeeded") return false;
  return state === "trying" ? action("Cancel…", cancel) : doing("Start", start, "primary");
}

/**
 * @param {string} name
 * @param {AbortSignal} signal
 * @returns {Promise<RetryStatus>}
 */
const statusOf = (name, signal) => get(path`retries/${name}`, {}, signal);

/** @type {NodePanel<RetryStatus>} */
export const retryPanel = {
  load: ({ name }, signal) => statusOf(name, signal),
  show({ now }, retry) {
    if (!retry) return loading;
    return card(
      { title: "Attempts", right: control(retry) },
      facts([
        ["State", stateOf(retry)],
        ["Made", exact(retry.attempts)],
        ["Next", retry.next_attempt && when(retry.next_attempt, now)],
        ["Latest error", retry.error && prose(retry.error)],
      ]),
    );
  },
};

/** @param {Context} context */
const listed = (context) =>
  pageOf(
    context,
    nodesOf(context, "retry").filter((it) => it.configured),
  );

/** @type {Page<RetryStatus[]>} */
export const retries = {
  title: () => "Retries",
  section: () => "retries",
  load: (context, signal) =>
    Promise.all(listed(context).rows.map((it) => statusOf(it.name, signal))),
  show(context, all) {
    const list = table(all ?? [], (it) => it.name, [
      { title: "Name", cell: ({ name }) => nodeLink({ name, kind: "retry" }) },
      { title: "State", cell: stateOf },
      {
        title: "Latest error",
        class: "fill minor told",
        cell: (it) => (it.error ? prose(it.error) : none),
      },
      { title: "Attempts", class: "number minor", cell: (it) => exact(it.attempts) },
      { title: "Next", class: "number minor", cell: (it) => when(it.next_attempt, context.now) },
      { title: "Action", class: "number", cell: control },
    ]);
    const { rows, links } = listed(context);
    return [
      heading({ title: "Retries" }),
      rows.length > 0
        ? card({ title: "Named retries" }, all ? list : loading, links)
        : empty("The config has no named retry."),
    ];
  },
};
