// Changes to the host: asking first, making them, and saying how they went.

import { h, render, submitted } from "../lib/dom.js";
import { actions, button, callout, prose } from "./bits.js";
import { icon } from "./icons.js";

/** @import { Content } from "../lib/dom.js" */
/** @typedef {() => Promise<string | void>} Change Resolves with what to tell the user */

const NOTICE_TIME = 6000;

/** Fires `change` after each attempt to change the host. */
export const changes = new EventTarget();

const notices = document.body.appendChild(document.createElement("div"));
Object.assign(notices, { className: "notices", role: "status" });
let noticeTimer = 0;

/**
 * A failure stays until it is dismissed.
 * @param {string} text
 * @param {boolean} isFailure
 */
function announce(text, isFailure) {
  const clear = () => render(notices);
  clearTimeout(noticeTimer);
  if (!isFailure) noticeTimer = setTimeout(clear, NOTICE_TIME);
  const dismiss = h("button.link", { type: "button", onclick: clear }, "Dismiss");
  const content = [icon(isFailure ? "alert" : "check"), h("p", {}, prose(text)), dismiss];
  render(notices, h("div.notice", { class: isFailure ? "bad" : "good" }, content));
}

/**
 * @param {Change} change
 * @returns {Promise<string | undefined>} Why it failed, if it did
 */
async function attempt(change) {
  try {
    const outcome = await change();
    if (outcome) announce(outcome, false);
  } catch (error) {
    return /** @type {Error} */ (error).message;
  } finally {
    changes.dispatchEvent(new Event("change"));
  }
}

/**
 * A button for a change that loses nothing, and so is made at once.
 * @param {string} label
 * @param {Change} change
 * @param {"primary" | ""} [kind]
 */
export const doing = (label, change, kind) => button(label, () => perform(change), kind);

/** @param {Change} change */
export async function perform(change) {
  const failure = await attempt(change);
  if (failure) announce(failure, true);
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
 * @property {(fields: Record<string, string>) => Promise<string>} change Resolves with what to tell the user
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
    else announce(failure, true);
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
