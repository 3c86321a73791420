// Changes to the host: asking first, making them, and saying how they went.

import { h, render, submitted } from "../lib/dom.js";
import { actions, button, callout, prose } from "./bits.js";
import { icon } from "./icons.js";

/** @import { Content, Tag } from "../lib/dom.js" */
/**
 * @typedef {object} Notice
 * @property {string} text
 * @property {"good" | "warn" | "bad"} tone
 * @property {Content} [link]
 * @typedef {() => Promise<Notice | string | void>} Change Resolves with what to tell the user
 */

const NOTICE_TIME = 6000;
/** For this long after a change, a click on the same spot is taken for a slip. */
const ECHO_TIME = 1500;
const ECHO_PIXELS = 6;

/** Whether the token may change anything. */
export const permission = { mayAct: false };

/** Fires `change` after each attempt to change the host. */
export const changes = new EventTarget();

const notices = document.body.appendChild(document.createElement("div"));
Object.assign(notices, { className: "notices", role: "status" });
let noticeTimer = 0;

/**
 * Only good news goes away by itself.
 * @param {Notice} notice
 */
function announce({ text, tone, link }) {
  const clear = () => render(notices);
  clearTimeout(noticeTimer);
  if (tone === "good") noticeTimer = setTimeout(clear, NOTICE_TIME);
  const dismiss = h("button.link", { type: "button", onclick: clear }, "Dismiss");
  const words = h("p", {}, prose(text), link && [" ", link]);
  render(
    notices,
    h("div.notice", { class: tone }, icon(tone === "good" ? "check" : "alert"), words, dismiss),
  );
}

const NOWHERE = { x: Number.NaN, y: Number.NaN };
let lastClick = NOWHERE;
let attempts = 0;
let echoesUntil = 0;

// A change can put another button under the pointer, which the second of two clicks would press.
document.addEventListener(
  "click",
  (event) => {
    if (event.detail === 0 || !(event.target instanceof Element)) return;
    const isStill = Math.hypot(event.x - lastClick.x, event.y - lastClick.y) < ECHO_PIXELS;
    const isEcho = event.target.closest("dialog")
      ? event.detail > 1
      : isStill && (attempts > 0 || performance.now() < echoesUntil);
    lastClick = { x: event.x, y: event.y };
    if (!isEcho || !event.target.closest("button")) return;
    event.preventDefault();
    event.stopPropagation();
  },
  { capture: true },
);

/**
 * @param {Change} change
 * @returns {Promise<string | undefined>} Why it failed, if it did
 */
async function attempt(change) {
  document.body.classList.toggle("busy", ++attempts > 0);
  try {
    const outcome = await change();
    if (outcome) announce(typeof outcome === "string" ? { text: outcome, tone: "good" } : outcome);
  } catch (error) {
    return /** @type {Error} */ (error).message;
  } finally {
    document.body.classList.toggle("busy", --attempts > 0);
    echoesUntil = performance.now() + ECHO_TIME;
    changes.dispatchEvent(new Event("change"));
  }
}

/**
 * A button that leads to a change, if the token may make one.
 * @type {(...given: Parameters<typeof button>) => Tag | false}
 */
export const action = (label, onclick, kind) => permission.mayAct && button(label, onclick, kind);

/**
 * A button for a change that loses nothing, and so is made at once, or that looks before it asks.
 * @param {string} label
 * @param {Change} change
 * @param {Parameters<typeof button>[2]} [kind]
 */
export const doing = (label, change, kind) => action(label, () => perform(change), kind);

/** @param {Change} change */
export async function perform(change) {
  const failure = await attempt(change);
  if (failure) announce({ text: failure, tone: "bad" });
}

/**
 * @typedef {object} Question
 * @property {Content} title
 * @property {Content} text What will happen
 * @property {Content} [fields]
 * @property {string} confirm
 * @property {boolean} [isDestructive]
 * @property {(fields: Record<string, string>) => string | undefined} [doubt] Why the answer looks
 *   like a slip. It is taken all the same if it is given twice.
 * @property {(fields: Record<string, string>) => Promise<Notice | string>} change Resolves with what to tell the user
 */

/**
 * Asks in a dialog. It is about what was on the page when it opened, whatever has come since.
 * @param {Question} question
 */
export function ask({ title, text, fields, confirm, isDestructive, doubt, change }) {
  const dialog = document.body.appendChild(document.createElement("dialog"));
  dialog.setAttribute("aria-labelledby", "question");
  dialog.addEventListener("close", () => dialog.remove());
  window.addEventListener("hashchange", () => dialog.close(), { once: true });

  // The click that opened it has changed nothing, and may be repeated.
  lastClick = NOWHERE;
  let isBusy = false;
  let doubted = "";
  const onsubmit = submitted(async (given) => {
    if (isBusy) return;
    const slip = doubt?.(given);
    if (slip && doubted !== JSON.stringify(given)) {
      doubted = JSON.stringify(given);
      return draw(`${slip} Confirm again to send it as it is.`, "warn");
    }
    isBusy = true;
    draw();
    const failure = await attempt(() => change(given));
    isBusy = false;
    if (!failure) dialog.close();
    else if (dialog.open) draw(failure);
    else announce({ text: failure, tone: "bad" });
  });
  /**
   * @param {string} [problem]
   * @param {"bad" | "warn"} [tone]
   */
  function draw(problem, tone = "bad") {
    const go = { class: isDestructive ? "danger solid" : "primary", "aria-busy": String(isBusy) };
    const form = h(
      "form",
      { onsubmit },
      h("h2", { id: "question" }, title),
      h("p", {}, text),
      fields,
      h("div", { role: "alert" }, problem && callout(tone, prose(problem))),
      // The first control has the focus, so a stray Enter confirms nothing.
      actions(
        button("Go back", () => dialog.close()),
        h("button.button", go, confirm),
      ),
    );
    render(dialog, form);
  }
  draw();
  dialog.showModal();
}
