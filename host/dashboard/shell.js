// What is around every page, and the form that comes before any.

import { Refusal } from "./lib/api.js";
import { h, submitted } from "./lib/dom.js";
import { brief, span } from "./lib/format.js";
import { go, href } from "./lib/route.js";
import { sum } from "./lib/trends.js";
import { callout, field, input, prose } from "./parts/bits.js";
import { icon } from "./parts/icons.js";

/** @import { Context, NodeKind } from "./types.js" */

const logo = h("img", { src: "dashboard/icon.svg", alt: "", width: 26, height: 26 });

/**
 * @param {string | undefined} failure
 * @param {(token: string) => void} signIn
 */
export const signInForm = (failure, signIn) =>
  h(
    "main.sign-in",
    { key: "sign-in" },
    h(
      "form.card",
      { onsubmit: submitted(({ token = "" }) => signIn(token.trim())) },
      h("h1.brand", {}, logo, "Millrace"),
      field(
        "Token",
        input("token", {
          type: "password",
          pattern: "[ -~]+",
          title: "A token is ASCII",
          required: true,
          autofocus: true,
          autocomplete: "current-password",
        }),
        prose("It is the config's `token`, or else in the file `token` in the host's data folder."),
      ),
      h("div", { role: "alert" }, failure && callout("bad", prose(failure))),
      h("button.button.primary", {}, "Sign in"),
    ),
  );

/**
 * @param {Context} context
 * @param {string} current
 */
function menu({ status }, current) {
  const halted = (/** @type {NodeKind} */ kind) =>
    status.nodes.filter((it) => it.kind === kind && it.state === "halted").length;
  const entry = (
    /** @type {string} */ page,
    /** @type {string} */ label,
    count = 0,
    tone = "bad",
  ) =>
    h(
      "a",
      { key: label, href: href(page), "aria-current": page === current && "page" },
      label,
      count > 0 && h("span.count", { class: tone }, brief(count)),
    );
  return h(
    "nav.menu",
    { "aria-label": "Pages" },
    entry("", "Overview"),
    entry("queues", "Queues", halted("queue")),
    entry("builds", "Builds", halted("conveyor")),
    entry(
      "scrap",
      "Scrap",
      sum(status.nodes, (it) => it.scrap),
      "",
    ),
    entry("loopers", "Loopers", halted("looper")),
    entry("retries", "Retries", halted("retry")),
    status.cluster && entry("cluster", "Cluster"),
  );
}

/** @param {Context} context */
const finder = ({ page, params }) =>
  h(
    "form.finder",
    {
      role: "search",
      onsubmit: submitted(({ text }) => text?.trim() && go("find", { text: text.trim() })),
    },
    icon("search"),
    input("text", {
      id: "finder",
      value: page === "find" ? params.text : "",
      placeholder: "Find a key or node",
      "aria-label": "Find a key or node",
      "aria-keyshortcuts": "/",
    }),
    h("kbd", { "aria-hidden": "true" }, "/"),
  );

/**
 * @param {object} bar
 * @param {Context | undefined} bar.context
 * @param {string} bar.section
 * @param {boolean} bar.isLive
 * @param {() => void} bar.signOut
 */
export const topBar = ({ context, section, isLive, signOut }) =>
  h(
    "header.top",
    {},
    h(
      "div",
      {},
      h("a.brand", { href: href("") }, logo, h("span", {}, "Millrace")),
      context && [menu(context, section), finder(context)],
      h("span.pulse", { class: isLive ? "good" : "bad" }, isLive ? "Live" : "Not live"),
      h("button.link", { type: "button", onclick: signOut }, "Sign out"),
    ),
  );

/**
 * @param {Error} error
 * @param {number | undefined} age Of the figures on the page
 */
export const outage = (error, age) =>
  h(
    "div.outage",
    {},
    icon("alert"),
    h(
      "p",
      {},
      h("strong", { role: "alert" }, "The host is unreachable. "),
      error instanceof Refusal && [prose(error.message), " · "],
      age !== undefined && `What you see is ${span(age)} old. `,
      "Trying again…",
    ),
  );
