// One key of a conveyor: why it is where it is, and what can be done about that.

import { get, path, post } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { counted, date, exact } from "../lib/format.js";
import { href } from "../lib/route.js";
import { action, ask, doing } from "../parts/act.js";
import {
  badge,
  callout,
  card,
  facts,
  field,
  heading,
  input,
  loading,
  prose,
  said,
  select,
  sentence,
  tags,
  when,
} from "../parts/bits.js";
import { messageList, propertyFacts } from "../parts/messages.js";
import { placeTable } from "../parts/places.js";
import { editable, stillJson, valueEditor } from "../parts/value.js";
import { surplusTags } from "./builds.js";

/** @import { Build, Page, Why } from "../types.js" */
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

/**
 * @param {string} conveyor
 * @param {string} id
 * @param {AbortSignal} [signal]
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
 * @param {NonNullable<Why["build"]>} build
 * @param {boolean} isSuspended
 */
function addPart(conveyor, { key, missing, seen }, isSuspended) {
  // However often it is sent, this dialog adds one part.
  const headers = { "Idempotency-Key": crypto.getRandomValues(new Uint32Array(4)).join("-") };
  /** @type {{ label?: string, value?: string } | undefined} What may have arrived, as no answer came */
  let unanswered;
  ask({
    title: ["Add a part to ", said(key)],
    text: "It is tried on the builder first. The build then takes it as it would any other, and is completed if that makes it ready.",
    fields: [
      field("Label", input("label", { value: missing[0] })),
      field("Value", valueEditor("")),
    ],
    confirm: "Add the part",
    doubt: stillJson(seen.map((it) => editable(it.value_base64)).at(-1), "The last part is"),
    async change({ label, value }) {
      const query = { id: key, label };
      if (!unanswered) await post(path`conveyors/${conveyor}/check-part`, query, value);
      else if (unanswered.label !== label || unanswered.value !== value) {
        throw new Error(
          "The part may have arrived as it was. Send it unchanged, or go back and look.",
        );
      }
      unanswered = { label, value };
      const { duplicates } = await post(
        path`conveyors/${conveyor}/parts`,
        { ...query, applied: !isSuspended },
        value,
        headers,
      );
      if (isSuspended) return "The part is stored, and waits for the conveyor to be resumed.";
      const why = await explain(conveyor, key);
      const isWell = why.state === "open" || why.ending === "completed";
      const text = `The part ${duplicates > 0 ? "had arrived already" : "is added"}, and ${why.summary}.`;
      return { text, tone: isWell ? "good" : "bad" };
    },
  });
}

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
      await post(path`conveyors/${conveyor}/extend`, { id: key, expires: Math.round(expires) });
      return `The deadline is extended. It will not expire before ${date(expires)}.`;
    },
  });

/**
 * @param {string} conveyor
 * @param {Build} build
 */
async function complete(conveyor, { key }) {
  /** @type {[{ value_base64?: string, version: string }]} */
  const [{ value_base64 = "", version }] = await get(path`conveyors/${conveyor}/peek`, {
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
      await post(path`conveyors/${conveyor}/complete`, { id: key, if_version: version }, value);
      return "The build is completed.";
    },
  });
}

/**
 * @param {string} conveyor
 * @param {Build} build
 */
const cancel = (conveyor, { key, parts, version }) =>
  ask({
    title: ["Cancel ", said(key), "?"],
    text: `The build becomes scrap with its ${counted(parts, "part")}, and callers who wait for it fail. It can be replayed from there.`,
    confirm: "Cancel the build",
    isDestructive: true,
    async change() {
      await post(path`conveyors/${conveyor}/cancel`, { id: key, if_version: version });
      return "The build is cancelled, and is now scrap.";
    },
  });

/**
 * @param {NonNullable<Why["build"]>} build
 * @param {number} now
 */
function openBuild(build, now) {
  const { ready, counts, missing, created, deadline, properties, parts, seen } = build;
  const has = Object.entries(counts).map(([label, count]) =>
    count > 1 ? `${label} × ${exact(count)}` : label,
  );
  const note = parts > seen.length ? `the first ${seen.length} of ${exact(parts)}` : exact(parts);
  return [
    card(
      { title: "Build" },
      facts([
        ["Missing", missing.length > 0 && tags(missing, "warn")],
        ["Too many", surplusTags(build)],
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

/** @type {Page<Why>} */
export const buildPage = {
  title: ({ params }) => params.key ?? "",
  section: () => "builds",
  load: ({ params: { conveyor = "", key = "" } }, signal) => explain(conveyor, key, signal),
  show({ params: { conveyor = "", key = "" }, now, status }, why) {
    const isSuspended = status.nodes.some((it) => it.name === conveyor && it.state === "suspended");
    const build = why?.build;
    const places = why?.places ?? [];
    return [
      heading({
        above: ["Build of ", h("a", { href: href("builds", { name: conveyor }) }, said(conveyor))],
        title: said(key),
        beside: why && whyBadge(why),
        right: build && [
          action("Cancel…", () => cancel(conveyor, build), "danger"),
          doing("Complete…", () => complete(conveyor, build)),
          build.deadline && action("Extend…", () => extend(conveyor, build, now)),
          action("Add a part…", () => addPart(conveyor, build, isSuspended), "primary"),
        ],
      }),
      why ? callout(toneOf(why), sentence(why.summary)) : loading,
      places.length > 0 && card({ title: "Where it is now" }, placeTable(key, places)),
      build && openBuild(build, now),
    ];
  },
};
