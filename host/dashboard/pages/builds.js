// The open builds of a conveyor.

import { get, path, post } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { brief, exact } from "../lib/format.js";
import { href } from "../lib/route.js";
import { action, ask, doing } from "../parts/act.js";
import {
  card,
  empty,
  heading,
  loading,
  none,
  pager,
  said,
  table,
  tags,
  when,
} from "../parts/bits.js";
import { filterBar } from "../parts/filters.js";
import { buildHref, nodesOf } from "../parts/nodes.js";

/** @import { Build, BuildPage, Context, NodePanel, Page } from "../types.js" */

const PAGE = 50;

/** @param {Build} build */
export const surplusTags = ({ surplus }) =>
  surplus &&
  tags(
    Object.entries(surplus).map(
      ([label, count]) => `${exact(count)} ${label ? `${label} ` : ""}too many`,
    ),
    "warn",
  );

/**
 * @param {Context} context
 * @param {string} conveyor
 * @param {BuildPage["builds"]} builds
 */
export const buildTable = ({ now }, conveyor, builds) =>
  table(builds, (it) => it.key, [
    {
      title: "Key",
      cell: ({ key }) => h("a.key", { href: buildHref(conveyor, key) }, said(key)),
    },
    {
      title: "Missing",
      class: "fill",
      cell: (it) =>
        it.missing.length > 0 || it.surplus
          ? [tags(it.missing, "warn"), " ", surplusTags(it)]
          : none,
    },
    { title: "Parts", class: "number minor", cell: (it) => exact(it.parts) },
    { title: "Opened", class: "number", cell: (it) => when(it.created, now) },
    { title: "Deadline", class: "number minor", cell: (it) => when(it.deadline, now) },
  ]);

/**
 * @param {string} name
 * @param {boolean} isSuspended
 */
function suspension(name, isSuspended) {
  const resume = () => post(path`conveyors/${name}/resume`).then(() => "The conveyor goes on.");
  const suspend = () =>
    ask({
      title: ["Suspend ", said(name), "?"],
      text: "Parts are still stored, but none is applied and no build expires until it is resumed.",
      confirm: "Suspend",
      change: () => post(path`conveyors/${name}/suspend`).then(() => "The conveyor is suspended."),
    });
  return isSuspended ? doing("Resume", resume, "primary") : action("Suspend…", suspend);
}

/** @type {Required<NodePanel<BuildPage>>} */
export const conveyorPanel = {
  load({ name, params: { contains, missing, from } }, signal) {
    return get(path`conveyors/${name}/builds`, { contains, missing, from, max: PAGE }, signal);
  },
  show(context, found) {
    const { name, node, params } = context;
    const key = params.contains;
    const nothing = empty(
      key || params.missing ? "No open build matches. " : "No build is open. ",
      key && h("a", { href: buildHref(name, key) }, "What became of ", said(key), "?"),
    );
    return card(
      {
        title: "Open builds",
        note: found && found.matched > 0 && `${exact(found.matched)}, oldest first`,
        right: suspension(name, node?.state === "suspended"),
      },
      filterBar(context, [
        { name: "contains", label: "Key contains" },
        { name: "missing", label: "Missing label" },
      ]),
      !found
        ? loading
        : found.builds.length > 0
          ? buildTable(context, name, found.builds)
          : nothing,
      pager(context, found?.next),
    );
  },
};

/** @param {Context} context */
export const conveyorsOf = (context) => nodesOf(context, "conveyor").filter((it) => it.configured);

/** @param {Context} context */
function chosen(context) {
  const conveyors = conveyorsOf(context);
  const node = conveyors.find((it) => it.name === context.params.name) ?? conveyors[0];
  return node && { ...context, name: node.name, node };
}

/** @type {Page<BuildPage | undefined>} */
export const builds = {
  title: () => "Builds",
  section: () => "builds",
  async load(context, signal) {
    const conveyor = chosen(context);
    return conveyor && conveyorPanel.load(conveyor, signal);
  },
  show(context, found) {
    const conveyor = chosen(context);
    const tabs = conveyorsOf(context).map(({ name, open_builds = 0 }) =>
      h(
        "a",
        {
          key: name,
          href: href("builds", { name }),
          "aria-current": name === conveyor?.name && "true",
        },
        said(name),
        h("span.count", {}, brief(open_builds)),
      ),
    );
    return [
      heading({ title: "Builds" }),
      conveyor
        ? [h("nav.tabs", { "aria-label": "Conveyors" }, tabs), conveyorPanel.show(conveyor, found)]
        : empty("The config has no conveyor."),
    ];
  },
};
