// Errors grouped by their cause, and the words for a filter.

import { h } from "../lib/dom.js";
import { exact } from "../lib/format.js";
import { href } from "../lib/route.js";
import { card, prose, said, table } from "./bits.js";

/** @import { Params } from "../lib/route.js" */
/** @import { Cause, Context } from "../types.js" */

const SHOWN = 20;

/** @type {Record<string, string>} */
const FILTER_WORDS = {
  node: "the node is ",
  reason: "the reason is ",
  key: "the key is ",
  cause: "the cause is ",
  search: "the key or error has ",
};

/** @param {Params} filter */
export function filterInWords(filter) {
  const given = Object.entries(FILTER_WORDS).filter(([name]) => filter[name]);
  const terms = given.flatMap(([name, words], index) => [
    index > 0 && ", and ",
    words,
    h("strong", {}, said(filter[name] ?? "")),
  ]);
  return given.length > 0
    ? h("span", {}, "Chosen where ", terms, ". ")
    : "No filter narrows it down. ";
}

/**
 * Says that the list is of one cause, which no field shows.
 * @param {Context} context
 */
export const chosenCause = ({ page, params }) =>
  params.cause &&
  h(
    "p.chosen",
    {},
    "Only the cause ",
    h("strong", {}, prose(params.cause)),
    " · ",
    h("a", { href: href(page, { ...params, cause: undefined, from: undefined }) }, "Any cause"),
  );

/**
 * @template {Cause} Group
 * @param {Context} context
 * @param {Group[]} groups
 * @param {(group: Group) => Params} [scope] What else a group has in common
 * @param {import("./bits.js").Column<Group>[]} [columns]
 */
export function causeCard({ page, params }, groups, scope = () => ({}), columns = []) {
  const link = (/** @type {Group} */ it) => {
    const address = href(page, {
      ...params,
      ...scope(it),
      cause: it.cause ?? undefined,
      from: undefined,
    });
    return it.cause
      ? h("a.key", { href: address, title: it.error }, prose(it.cause))
      : "Other errors";
  };
  const rows = groups.toSorted((a, b) => b.count - a.count).slice(0, SHOWN);
  const note = `${groups.length > SHOWN ? `the commonest ${SHOWN}; ` : ""}# stands for an id or a number`;
  return (
    groups.length > 1 &&
    card(
      { title: "Causes", note },
      table(rows, (it) => JSON.stringify([scope(it), it.cause]), [
        { title: "Error", class: "fill wrapped", cell: link },
        ...columns,
        { title: "Count", class: "number", cell: (it) => exact(it.count) },
      ]),
    )
  );
}
