// One piece of scrap.

import { get, path } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { counted, exact } from "../lib/format.js";
import { go, href } from "../lib/route.js";
import { action, ask, doing } from "../parts/act.js";
import {
  badge,
  callout,
  card,
  facts,
  field,
  heading,
  loading,
  prose,
  said,
  tags,
  when,
} from "../parts/bits.js";
import { messageBody, messageList } from "../parts/messages.js";
import { buildHref, nodeHref } from "../parts/nodes.js";
import { editable, stillJson, valueEditor } from "../parts/value.js";
import { replayInWords, settle } from "./scrap.js";

/** @import { Message, Page, ScrapBrief, ScrapPage, ScrapPreview } from "../types.js" */

const MESSAGES_SHOWN = 50;

/**
 * @param {ScrapBrief} piece
 * @param {"replay" | "drop"} verb
 * @param {string} [version]
 * @param {string} [value]
 */
async function leave({ id, node }, verb, version, value) {
  const notice = await settle(verb, { id, node }, version, value);
  go("scrap", { node });
  return notice;
}

/**
 * Asks first if other pieces would go with it.
 * @param {ScrapBrief} piece
 */
async function replay(piece) {
  /** @type {ScrapPreview} */
  const preview = await get("scrap/preview-replay", { id: piece.id, node: piece.node });
  const change = () => leave(piece, "replay", preview.version);
  if (preview.count <= 1) return change();
  const confirm = `Replay ${counted(preview.count, "piece")}`;
  ask({ title: `${confirm} of scrap?`, text: replayInWords(preview), confirm, change });
}

/**
 * @param {ScrapBrief} piece
 * @param {Message} message
 */
function correct(piece, message) {
  const text = editable(message.value_base64);
  const hint = text === undefined && "The value cannot be edited here, so write a new one.";
  ask({
    title: "Replay with a corrected value",
    text: [
      "It goes through ",
      said(piece.node),
      " again with this value, and the old one is lost. At a conveyor, the other scrap of its key goes too.",
    ],
    fields: field("Value", valueEditor(text ?? ""), hint),
    confirm: "Replay",
    doubt: stillJson(text),
    change: ({ value }) => leave(piece, "replay", undefined, value),
  });
}

/** @param {ScrapBrief} piece */
const drop = (piece) =>
  ask({
    title: "Drop this scrap?",
    text: `Its ${counted(piece.messages, "message is", "messages are")} deleted for good.`,
    confirm: "Drop",
    isDestructive: true,
    change: () => leave(piece, "drop"),
  });

/**
 * The page's data says that the piece has gone by having no `piece`.
 * @type {Page<{ piece?: ScrapBrief, messages: Message[] }>}
 */
export const piecePage = {
  title: () => "Scrap",
  section: () => "scrap",
  async load({ params: { id = "", node } }, signal, previous) {
    /** @type {ScrapPage} */
    const {
      scrap: [piece],
    } = await get("scrap/page", { id, node, max: 1 }, signal);
    // A piece can go, but never changes.
    if (piece && previous?.piece) return previous;
    // With `max`, long values are cut, and one that may be corrected must be whole.
    const query = { form: "base64", max: piece?.messages === 1 ? undefined : MESSAGES_SHOWN };
    return { piece, messages: piece ? (await get(path`scrap/${id}`, query, signal)).messages : [] };
  },
  show({ status, params, now }, data) {
    const above = [h("a", { href: href("scrap", { node: params.node }) }, "Scrap")];
    if (!data?.piece) {
      const gone = callout(
        "calm",
        "This piece is no longer here. It has been replayed or dropped.",
      );
      return [heading({ above, title: "A piece of scrap" }), data ? gone : loading];
    }
    const { piece, messages } = data;
    const { id, node, key, reason, error, time, missing } = piece;
    const only = piece.messages === 1 && messages[0];
    const isOfBuild = key && status.nodes.some((it) => it.name === node && it.kind === "conveyor");
    const count = exact(piece.messages);
    const note =
      piece.messages > messages.length ? `the first ${messages.length} of ${count}` : count;
    return [
      heading({
        above,
        title: key ? said(key) : "A message without a key",
        beside: badge(reason, "warn"),
        right: [
          action("Drop…", () => drop(piece), "danger"),
          only && action("Correct and replay…", () => correct(piece, only)),
          doing("Replay", () => replay(piece), "primary"),
        ],
      }),
      callout("bad", prose(error)),
      card(
        { title: "Piece" },
        facts([
          ["Node", h("a", { href: nodeHref(node) }, said(node))],
          ["When", when(time, now)],
          ["Missing", missing && tags(missing, "warn")],
          ["Build", isOfBuild && h("a", { href: buildHref(node, key) }, said(key))],
          ["Id", h("code", {}, id)],
        ]),
      ),
      only
        ? card({ title: "Message", note: said(only.label) }, h("div.stack", {}, messageBody(only)))
        : card({ title: "Messages", note }, messageList(messages, now, "label")),
    ];
  },
};
