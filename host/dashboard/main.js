// Polls the host's status and the open page's own data, and draws the page whenever either comes.

import { get, Refusal, token } from "./lib/api.js";
import { h, render } from "./lib/dom.js";
import { closeFeed } from "./lib/feed.js";
import { Poll } from "./lib/poll.js";
import { currentRoute } from "./lib/route.js";
import { Trends } from "./lib/trends.js";
import { buildPage } from "./pages/build.js";
import { builds } from "./pages/builds.js";
import { cluster } from "./pages/cluster.js";
import { find } from "./pages/find.js";
import { loopers } from "./pages/loopers.js";
import { nodePage } from "./pages/node.js";
import { overview } from "./pages/overview.js";
import { piecePage } from "./pages/piece.js";
import { queues } from "./pages/queues.js";
import { retries } from "./pages/retries.js";
import { scrap } from "./pages/scrap.js";
import { way } from "./pages/way.js";
import { changes, permission } from "./parts/act.js";
import { concerns } from "./parts/attention.js";
import { callout, loading, prose } from "./parts/bits.js";
import { narrow } from "./parts/graph.js";
import { markBottlenecks } from "./parts/nodes.js";
import { outage, signInForm, topBar } from "./shell.js";

/** @import { Context, Page, Status } from "./types.js" */

/** @type {Map<string, Page<any>>} */
const PAGES = new Map(
  Object.entries({
    queues,
    builds,
    scrap,
    loopers,
    retries,
    cluster,
    find,
    way,
    node: nodePage,
    build: buildPage,
    piece: piecePage,
  }),
);
/** How many of the queues that are not in the config the status lists. */
const MAX_QUEUES = 100;
/** A host that takes longer over its status counts as unreachable. */
const STATUS_PATIENCE = 10_000;

const root = document.createElement("div");
document.body.prepend(root);

const trends = new Trends();
let route = currentRoute();
/** @type {string | undefined} */
let signInFailure;

/** @type {Poll<{ status: Status, received: number }>} */
const statusPoll = new Poll(async (signal) => {
  const prompt = AbortSignal.any([signal, AbortSignal.timeout(STATUS_PATIENCE)]);
  /** @type {Status} */
  const status = await get("status", { max_queues: MAX_QUEUES }, prompt);
  if (!statusPoll.value) permission.mayAct = (await get("role", {}, prompt)) !== "read";
  trends.record(status);
  markBottlenecks(status);
  return { status, received: Date.now() };
}, statusChanged);

/** @type {Poll<unknown> | undefined} */
let pagePoll;

const currentPage = () => PAGES.get(route.page) ?? overview;

/**
 * @param {{ status: Status, received: number }} latest
 * @returns {Context}
 */
function contextOf({ status, received }) {
  return { ...route, status, trends, now: Date.parse(status.time) + Date.now() - received };
}

function statusChanged() {
  const { error } = statusPoll;
  if (error instanceof Refusal && error.status === 401) {
    return signOut("The host refuses this token.");
  }
  if (error instanceof Refusal && error.status === 403) return signOut(error.message);
  if (!pagePoll) openPage();
  draw();
}

/** Starts to load the page that the address names, if there is a status to go by. */
function openPage() {
  closeFeed();
  pagePoll?.stop();
  const { load } = currentPage();
  const first = statusPoll.value;
  pagePoll =
    first &&
    new Poll(
      async (signal, previous) => load?.(contextOf(statusPoll.value ?? first), signal, previous),
      () => load && draw(),
    );
  pagePoll?.refresh();
}

/** @param {string} text */
function signIn(text) {
  token.set(text);
  signInFailure = undefined;
  statusPoll.refresh();
}

/** @param {string} [failure] */
function signOut(failure) {
  token.forget();
  signInFailure = failure;
  statusPoll.reset();
  closeFeed();
  pagePoll?.stop();
  pagePoll = undefined;
  document.querySelector("dialog")?.close();
  draw();
}

function draw() {
  if (token.get() === null) {
    document.title = "Sign in · Millrace";
    return render(root, signInForm(signInFailure, signIn));
  }
  const { value, error } = statusPoll;
  const context = value && contextOf(value);
  const page = currentPage();
  if (context) {
    const urgent = concerns(context).filter((it) => it.tone === "bad").length;
    const mark = error ? "(unreachable) " : urgent > 0 ? `(${urgent}) ` : "";
    document.title = `${mark}${page.title(context)} · Millrace`;
  }
  const section = context ? page.section(context) : "";
  const failure = !error && pagePoll?.error;
  render(
    root,
    topBar({ context, section, isLive: !error, signOut: () => signOut() }),
    error && outage(error, value && Date.now() - value.received),
    h(
      "main",
      {
        key: route.page,
        tabindex: -1,
        class: [error && "stale", failure && "failed"].filter(Boolean).join(" "),
      },
      failure &&
        h("div", { key: "failure", role: "alert" }, callout("bad", prose(failure.message))),
      context ? page.show(context, pagePoll?.value) : !error && loading,
    ),
  );
}

window.addEventListener("hashchange", () => {
  const before = route;
  route = currentRoute();
  openPage();
  draw();
  if (route.page !== before.page || route.params.name !== before.params.name) {
    root.querySelector("main")?.focus({ preventScroll: true });
    window.scrollTo(0, 0);
  }
});

changes.addEventListener("change", async () => {
  await statusPoll.refresh();
  pagePoll?.refresh({ anew: true });
});

window.addEventListener("keydown", (event) => {
  const isTyping =
    event.target instanceof Element && event.target.matches("input, textarea, select");
  if (event.key !== "/" || isTyping || event.ctrlKey || event.metaKey) return;
  event.preventDefault();
  document.getElementById("finder")?.focus();
});

narrow.addEventListener("change", draw);
document.addEventListener("visibilitychange", () => document.hidden && closeFeed());

if (token.get() !== null) statusPoll.refresh();
draw();
