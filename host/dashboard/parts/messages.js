import { h } from "../lib/dom.js";
import { counted } from "../lib/format.js";
import { href } from "../lib/route.js";
import { empty, facts, prose, said, tags, when } from "./bits.js";
import { icon } from "./icons.js";
import { nodeHref } from "./nodes.js";
import { valueBlock, valueLine } from "./value.js";

/** @import { Content } from "../lib/dom.js" */
/** @import { Glimpse, Held, Message } from "../types.js" */
/** @typedef {Message & Partial<Glimpse>} Shown */

/**
 * A message's value, over all else that is known of it.
 * @param {Shown} message
 */
export const messageBody = ({ id, key, place, properties = {}, value_base64, bytes }) => [
  valueBlock(value_base64, bytes),
  facts([
    ["Id", h("code", {}, id)],
    ["From", place && said(place)],
    ["Way", key && h("a", { href: href("way", { key }) }, "Follow its key")],
    ...propertyFacts(properties),
  ]),
];

/**
 * @param {Record<string, string>} properties
 * @returns {[string, Content][]}
 */
export const propertyFacts = (properties) =>
  Object.entries(properties).map(([name, value]) => [name, said(value)]);

/**
 * A line for each message, which opens to show the rest.
 * @param {Shown[]} messages
 * @param {number} now
 * @param {"key" | "label"} [leading] What tells them apart
 */
export const messageList = (messages, now, leading = "key") =>
  messages.map((message) =>
    h(
      "details.message",
      { key: `${message.id} ${message[leading]}` },
      h(
        "summary",
        {},
        icon("next"),
        message[leading] && tags([message[leading]]),
        valueLine(message.value_base64),
        message.time && when(message.time, now),
      ),
      h("div.stack", {}, messageBody(message)),
    ),
  );

/**
 * @param {import("../lib/feed.js").Feed<unknown>} feed
 * @param {Shown[]} messages Those that it has brought
 * @param {number} now
 * @param {"key" | "label"} [leading]
 */
export const liveMessages = ({ isOpen, error }, messages, now, leading) => [
  error && empty(prose(error.message)),
  !error &&
    messages.length === 0 &&
    empty(isOpen ? "Watching. Nothing has passed yet." : "Connecting…"),
  messageList(messages, now, leading),
];

/**
 * A message that has failed, with the error.
 * @param {Held} held
 * @param {number} now
 * @param {Content} [buttons]
 */
export function failed({ message, failure }, now, buttons) {
  const story = failure && [
    "Failed at ",
    h("a", { href: nodeHref(failure.node) }, said(failure.node)),
    ` after ${counted(failure.attempts, "attempt")}`,
    failure.halted && !buttons && " · halted until its queue is resolved",
    failure.next_try && [" · next try ", when(failure.next_try, now)],
  ];
  return h(
    "article.failure.stack",
    { key: message.id },
    h(
      "header",
      {},
      h(
        "div",
        {},
        h(
          "h3",
          {},
          message.key ? ["Key ", h("code", {}, said(message.key))] : "A message without a key",
        ),
        h("p.faint", {}, story, " · arrived ", when(message.time, now)),
      ),
      buttons,
    ),
    failure && h("p.error", {}, prose(failure.error)),
    messageBody(message),
  );
}
