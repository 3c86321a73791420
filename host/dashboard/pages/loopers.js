import { get, path, post } from "../lib/api.js";
import { h, submitted } from "../lib/dom.js";
import { action, ask, doing, perform, permission } from "../parts/act.js";
import { card, empty, facts, field, heading, input, loading, said } from "../parts/bits.js";
import { nodesOf, nodeTable } from "../parts/nodes.js";

/** @import { LooperStatus, NodePanel, Page } from "../types.js" */

/**
 * @param {string} name
 * @param {LooperStatus} looper
 */
function tuning(name, { workers, limit, buffer, idle_ms }) {
  const idle = idle_ms % 1000 === 0 ? `${idle_ms / 1000}s` : `${idle_ms}ms`;
  /** @type {Record<string, string | number>} */
  const settings = { workers, limit, buffer, idle };
  if (!permission.mayAct) {
    return facts([
      ["Workers", `${workers}`],
      ["Limit", `${limit}`],
      ["Buffer", `${buffer}`],
      ["Idle", idle],
    ]);
  }
  // What is set here overrides the config, so only what has changed is sent.
  const onsubmit = submitted((fields) =>
    perform(async () => {
      const changed = Object.entries(fields).filter(([it, text]) => text !== String(settings[it]));
      if (changed.length === 0) return "Nothing has changed.";
      await post(path`loopers/${name}/set`, Object.fromEntries(changed));
      return "The looper is tuned.";
    }),
  );
  const number = (/** @type {string} */ it, /** @type {number} */ min) =>
    input(it, { type: "number", min, required: true, value: settings[it] });
  return h(
    "form.settings",
    { onsubmit },
    field("Workers", number("workers", 1), "Tasks that run at once"),
    field("Limit", number("limit", 1), "Most tasks in a fetch"),
    field("Buffer", number("buffer", 0), "Most tasks that wait"),
    field("Idle", input("idle", { required: true, value: idle }), "Sleep after an empty page"),
    h("button.button.primary", {}, "Apply"),
  );
}

/**
 * @param {string} name
 * @param {string | null} cursor
 */
const moveCursor = (name, cursor) =>
  ask({
    title: ["Move the cursor of ", said(name), "?"],
    text: "Moved back, it takes again the tasks that it has seen. Moved on, it never takes those in between.",
    fields: field(
      "Go on after",
      input("to", { required: true, value: cursor ?? "" }),
      "The cursor of the last task that counts as taken",
    ),
    confirm: "Move the cursor",
    isDestructive: true,
    change: ({ to }) =>
      post(path`loopers/${name}/cursor`, { to }).then(() => "The cursor is moved."),
  });

/** @param {string} name */
const resetCursor = (name) =>
  ask({
    title: ["Reset the cursor of ", said(name), "?"],
    text: "It fetches from the start, and takes again every task that it has seen.",
    confirm: "Reset the cursor",
    isDestructive: true,
    change: () =>
      post(path`loopers/${name}/cursor`, { reset: true }).then(() => "The cursor is reset."),
  });

/** @type {NodePanel<LooperStatus>} */
export const looperPanel = {
  load: ({ name }, signal) => get(path`loopers/${name}`, {}, signal),
  show({ name }, looper) {
    if (!looper) return loading;
    const { running, cursor } = looper;
    const stop = () =>
      post(path`loopers/${name}/stop`).then(() => "The looper is stopped, and keeps its tasks.");
    const start = () => post(path`loopers/${name}/start`).then(() => "The looper goes on.");
    return [
      card(
        {
          title: "Settings",
          note: "take effect at once, and survive a restart",
          right: running ? doing("Stop", stop) : doing("Start", start, "primary"),
        },
        tuning(name, looper),
      ),
      card(
        {
          title: "Cursor",
          right: [
            action("Reset…", () => resetCursor(name)),
            action("Move…", () => moveCursor(name, cursor)),
          ],
        },
        facts([
          cursor === null
            ? ["Goes on", "from the start"]
            : ["Goes on after", h("code", {}, said(cursor))],
        ]),
      ),
    ];
  },
};

/** @type {Page} */
export const loopers = {
  title: () => "Loopers",
  section: () => "loopers",
  show(context) {
    const nodes = nodesOf(context, "looper");
    return [
      heading({ title: "Loopers" }),
      nodes.length > 0
        ? card({ title: "All loopers", note: "choose one to tune it" }, nodeTable(context, nodes))
        : empty("The config has no looper."),
    ];
  },
};
