// One key of a conveyor: why it is where it is, and what can be done about that.

import { get, path, post } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { counted, exact } from "../lib/format.js";
import { href } from "../lib/route.js";
import { ask, perform } from "../parts/act.js";
import {
  badge,
  button,
  callout,
  card,
  facts,
  field,
  heading,
  input,
  loading,
  none,
  prose,
  said,
  select,
  sentence,
  table,
  tags,
  when,
} from "../parts/bits.js";
import { messageList, propertyFacts } from "../parts/messages.js";
import { nodeHref, nodeLink } from "../parts/nodes.js";
import { editable, stillJson, valueEditor } from "../parts/value.js";
import { buildHref } from "./builds.js";

/** @import { Build, Page, Place, Why } from "../types.js" */
/** @import { Tone } from "../parts/bits.js" */

const MINUTE = 60_000;
/** @type {[string, number][]} */
const EXTENSIONS = [
  ["15 minutes", 15 * MINUTE],
  ["1 hour", 60 * MINUTE],
  ["6 hours", 6 * 60 * MINUTE],
  ["1 day", 24 * 60 * MINUTE],
  ["7 days", 7 * 24 * 60 * MINUTE],
];

const SIDES = {
  before: "On the way to the conveyor",
  here: "At the conveyor",
  after: "Past the conveyor",
};

/**
 * @param {string} conveyor
 * @param {string} id
 * @param {AbortSignal} signal
 * @returns {Promise<Why>}
 */
export const explain = (conveyor, id, signal) =>
  get(path`conveyors/${conveyor}/why`, { id, form: "base64" }, signal);

/**
 * @param {Why} why
 * @returns {Tone}
 */
function toneOf({ state, ending, places }) {
  if (places.some((it) => it.problem || it.holds === "scrap")) return "bad";
  if (state === "open" || state === "waiting") return "warn";
  return ending === "completed" ? "good" : "calm";
}

/** @param {Why} why */
export const whyBadge = (why) =>
  badge(why.ending ?? why.state, why.ending === "completed" ? "good" : toneOf(why));

/**
 * @param {string} conveyor
 * @param {Build} build
 */
const addPart = (conveyor, { key, missing }) =>
  ask({
    title: ["Add a part to ", said(key)],
    text: "The build takes it as it would any other, and is completed if that makes it ready.",
    fields: [
      field("Label", input("label", { value: missing[0] })),
      field("Value", valueEditor("")),
    ],
    confirm: "Add the part",
    async change({ label, value }) {
      await post(path`conveyors/${conveyor}/parts`, { id: key, label }, value);
      return "The part is stored.";
    },
  });

/**
 * @param {string} conveyor
 * @param {Build} build
 * @param {number} now
 */
const extend = (conveyor, { key, deadline = "" }, now) =>
  ask({
    title: ["Extend the deadline of ", said(key)],
    text: ["It is due ", when(deadline, now), "."],
    fields: field(
      "Give it another",
      select(
        "by",
        EXTENSIONS.map(([label, millis]) => [String(millis), label]),
      ),
    ),
    confirm: "Extend",
    async change({ by }) {
      const expires = Math.max(Date.parse(deadline), now) + Number(by);
      await post(path`conveyors/${conveyor}/reschedule`, { id: key, expires });
      return "The deadline is extended.";
    },
  });

/**
 * @param {string} conveyor
 * @param {Build} build
 */
async function complete(conveyor, { key }) {
  /** @type {[{ value_base64?: string }]} */
  const [{ value_base64 = "" }] = await get(path`conveyors/${conveyor}/peek`, {
    id: key,
    form: "base64",
  });
  const product = editable(value_base64);
  const hint = product
    ? "This is what the builder makes of the parts so far."
    : "The builder has no product that can be edited here, so write one.";
  ask({
    title: ["Complete ", said(key), " now?"],
    text: "The build ends without what is missing, and this product goes on. That cannot be undone.",
    fields: field("Product", valueEditor(product ?? ""), hint),
    confirm: "Complete",
    doubt: stillJson(product),
    isDestructive: true,
    async change({ value }) {
      await post(path`conveyors/${conveyor}/complete`, { id: key }, value);
      return "The build is completed.";
    },
  });
}

/**
 * @param {string} conveyor
 * @param {Build} build
 */
const cancel = (conveyor, { key, parts }) =>
  ask({
    title: ["Cancel ", said(key), "?"],
    text: `The build becomes scrap with its ${counted(parts, "part")}, and callers who wait for it fail. It can be replayed from there.`,
    confirm: "Cancel the build",
    isDestructive: true,
    async change() {
      await post(path`conveyors/${conveyor}/cancel`, { id: key });
      return "The build is cancelled, and is now scrap.";
    },
  });

/**
 * @param {NonNullable<Why["build"]>} build
 * @param {number} now
 */
function openBuild({ ready, counts, missing, created, deadline, properties, parts, seen }, now) {
  const has = Object.entries(counts).map(([label, count]) =>
    count > 1 ? `${label} × ${exact(count)}` : label,
  );
  const note = parts > seen.length ? `the first ${seen.length} of ${exact(parts)}` : exact(parts);
  return [
    card(
      { title: "Build" },
      facts([
        ["Missing", missing.length > 0 && tags(missing, "warn")],
        ["Has", has.length > 0 ? tags(has) : "no parts"],
        ["Ready when", prose(ready)],
        ["Opened", when(created, now)],
        ["Deadline", deadline ? when(deadline, now) : "none"],
        ...propertyFacts(properties),
      ]),
    ),
    seen.length > 0 && card({ title: "Parts", note }, messageList(seen, now, "label")),
  ];
}

/**
 * @param {string} key
 * @param {Place[]} places
 */
function whereabouts(key, places) {
  const holds = (/** @type {Place} */ { node, holds, count, scrap }) => {
    if (holds === "build") return h("a", { href: buildHref(node, key) }, "an open build");
    if (holds === "messages") return h("a", { href: nodeHref(node) }, counted(count, "message"));
    const isOne = scrap && count === 1;
    const link = isOne ? href("piece", { node, id: scrap.id }) : href("scrap", { node, key });
    return h("a", { href: link }, `${counted(count, "piece")} of scrap`);
  };
  const problem = (/** @type {Place} */ it) => it.problem ?? it.scrap?.error;
  return table(places, (it) => `${it.holds} ${it.node}`, [
    { title: "Node", cell: ({ node, kind }) => nodeLink({ name: node, kind }) },
    { title: "Where", class: "minor", cell: (it) => SIDES[it.side] },
    { title: "Holds", cell: holds },
    {
      title: "Problem",
      class: "fill minor",
      cell: (it) => (problem(it) ? prose(problem(it) ?? "") : none),
    },
  ]);
}

/** @type {Page<Why>} */
export const buildPage = {
  title: ({ params }) => params.key ?? "",
  section: () => "builds",
  load: ({ params: { conveyor = "", key = "" } }, signal) => explain(conveyor, key, signal),
  show({ params: { conveyor = "", key = "" }, now }, why) {
    const build = why?.build;
    const places = why?.places ?? [];
    return [
      heading({
        above: ["Build of ", h("a", { href: href("builds", { name: conveyor }) }, said(conveyor))],
        title: said(key),
        beside: why && whyBadge(why),
        right: build && [
          button("Cancel…", () => cancel(conveyor, build), "danger"),
          button("Complete…", () => perform(() => complete(conveyor, build))),
          build.deadline && button("Extend…", () => extend(conveyor, build, now)),
          button("Add a part…", () => addPart(conveyor, build), "primary"),
        ],
      }),
      why ? callout(toneOf(why), sentence(why.summary)) : loading,
      places.length > 0 && card({ title: "Where it is now" }, whereabouts(key, places)),
      build && openBuild(build, now),
    ];
  },
};
