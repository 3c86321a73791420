// A queue's halted deliveries.

import { get, post } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { counted, exact } from "../lib/format.js";
import { href } from "../lib/route.js";
import { ask, doing } from "../parts/act.js";
import { actions, card, empty, pager, said } from "../parts/bits.js";
import { causeCard, chosenCause, filterInWords } from "../parts/causes.js";
import { asTyped, filterBar } from "../parts/filters.js";
import { failed } from "../parts/messages.js";

/** @import { Params } from "../lib/route.js" */
/** @import { Notice } from "../parts/act.js" */
/** @import { Context, HaltPage, Held, Resolved } from "../types.js" */

const PAGE = 10;

/** @param {Params} params */
const filterOf = ({ key, cause, search }) => ({ key, cause, search });

/**
 * The name goes in the query, as a path would lose `.` and `..`.
 * @param {string} queue
 * @param {Params} params
 * @param {AbortSignal} [signal]
 * @returns {Promise<HaltPage>}
 */
export const haltsOf = (queue, params, signal) =>
  get(
    "queues/-/halts",
    { queue, ...filterOf(params), from: params.from, max: PAGE, form: "base64" },
    signal,
  );

/**
 * @param {Resolved} resolved
 * @returns {Notice}
 */
function outcomeOf({ count, retried, scrap_at = [] }) {
  if (count === 0) return { text: "Nothing was halted any more.", tone: "warn" };
  if (!retried) {
    const node = scrap_at.length === 1 ? scrap_at[0] : undefined;
    const link = h("a", { href: href("scrap", { node }) }, "Show the scrap");
    return { text: `Skipped ${counted(count, "message")}.`, tone: "good", link };
  }
  const { delivered, failed, error } = retried;
  const rest = count - delivered - failed;
  const parts = [
    delivered > 0 && `${counted(delivered, "message")} went through.`,
    rest > 0 && `${counted(rest, "message is", "messages are")} still being tried.`,
    failed > 0 && `${counted(failed, "message")} failed again: ${error}`,
  ];
  return {
    text: parts.filter(Boolean).join(" "),
    tone: failed > 0 ? "bad" : rest > 0 ? "warn" : "good",
  };
}

/**
 * @param {string} queue
 * @param {Params} filter
 * @param {HaltPage} shown With that filter
 * @param {boolean} skip
 */
const resolve = (queue, filter, { version }, skip) =>
  post("queues/-/resolve-error", { queue, ...filter, skip, if_version: version }).then(outcomeOf);

/**
 * @param {string} queue
 * @param {Params} filter
 * @param {HaltPage} shown With that filter
 */
function askToSkip(queue, filter, shown) {
  if (shown.matched === 0) throw new Error("There is nothing to skip. No halted delivery matches.");
  ask({
    title: [`Skip ${counted(shown.matched, "failed message")} of `, said(queue), "?"],
    text: [
      filterInWords(filter),
      "What failed becomes scrap, where it can be corrected and replayed. The messages behind it go on without it.",
      shown.mark !== undefined && " The queue stays marked in error.",
    ],
    confirm: "Skip",
    isDestructive: true,
    change: () => resolve(queue, filter, shown, true),
  });
}

/**
 * @param {string} queue
 * @param {Held} held
 */
function ownButtons(queue, { message, failure }) {
  const filter = { key: failure?.key };
  // The page may be two seconds old, and by now the key may be halted by its next message.
  async function look() {
    const found = await haltsOf(queue, filter);
    if (found.halts.some((it) => it.message.id === message.id)) return found;
    throw new Error("Nothing is done, as this message is no longer halted.");
  }
  return actions(
    doing("Skip…", async () => askToSkip(queue, filter, await look())),
    doing("Retry", async () => resolve(queue, filter, await look(), false), "primary"),
  );
}

/**
 * @param {string} queue
 * @param {Params} params
 * @param {HaltPage} shown
 */
function bulkButtons(queue, params, shown) {
  /** @type {() => Promise<[Params, HaltPage]>} */
  async function chosen() {
    const filter = filterOf(asTyped(params));
    const isShown = href("", filter) === href("", filterOf(params));
    return [filter, isShown ? shown : await haltsOf(queue, filter)];
  }
  const all = exact(shown.matched);
  return [
    doing(`Skip all ${all}…`, async () => askToSkip(queue, ...(await chosen()))),
    doing(`Retry all ${all}`, async () => resolve(queue, ...(await chosen()), false), "primary"),
  ];
}

/**
 * @param {Context & { name: string }} context
 * @param {HaltPage} page
 */
export function haltCards(context, page) {
  const { name, params, now } = context;
  const { matched, causes, halts, next } = page;
  const isFiltered = Object.values(filterOf(params)).some(Boolean);
  if (matched === 0 && !isFiltered) return [];
  const isSeveral = matched > 1;
  // No filter chooses one message without a key, so among several it has no buttons of its own.
  const buttons = (/** @type {Held} */ it) =>
    (it.failure?.key || !(isSeveral || isFiltered)) && ownButtons(name, it);
  const all = h("a", { href: href("node", { name }) }, "Show all");
  return [
    chosenCause(context),
    causeCard(context, causes),
    card(
      {
        title: "Halted",
        tone: "bad",
        note: [
          `${counted(matched, "delivery has", "deliveries have")} failed for good`,
          isFiltered && [" · ", all],
        ],
        right:
          (isSeveral || (matched > 0 && !halts.some(buttons))) && bulkButtons(name, params, page),
      },
      (isSeveral || isFiltered) &&
        filterBar(context, [{ name: "search", label: "Key or error has" }]),
      matched > 0
        ? halts.map((it) => failed(it, now, buttons(it)))
        : empty("No halted delivery matches."),
      pager(context, next),
    ),
  ];
}
