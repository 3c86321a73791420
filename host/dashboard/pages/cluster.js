import { h } from "../lib/dom.js";
import { counted, exact } from "../lib/format.js";
import { href } from "../lib/route.js";
import { badge, callout, card, empty, heading, none, prose, said, table } from "../parts/bits.js";
import { byUrgency, pageOf, tally } from "../parts/nodes.js";

/** @import { Concern } from "../parts/attention.js" */
/** @import { Tone } from "../parts/bits.js" */
/** @import { Context, Page, Partition } from "../types.js" */

/** @type {Record<Partition["state"], Tone>} */
const TONES = {
  working: "good",
  loading: "warn",
  unowned: "bad",
  unreachable: "bad",
  stopped: "bad",
};

/** @param {Partition} partition */
const toneOf = ({ state, problem }) => (problem ? "bad" : TONES[state]);

/**
 * @param {Context} context
 * @returns {Concern[]}
 */
export function clusterConcerns({ status: { cluster } }) {
  if (!cluster) return [];
  const idle = cluster.partitions.filter((it) => toneOf(it) === "bad").length;
  const cause = cluster.partitions.find((it) => it.problem)?.problem;
  const silent = cluster.hosts.filter((it) => !it.answers).map((it) => it.name);
  /** @type {(key: string, tone: Tone, title: string, detail?: string) => Concern} */
  const concern = (key, tone, title, detail) => ({
    key,
    tone,
    icon: "host",
    title: h("strong", {}, title),
    detail: detail && prose(detail),
    href: href("cluster"),
  });
  const { problem } = cluster;
  if (problem) return [concern("jetstream", "bad", "JetStream is unreachable", problem)];
  const partitions = `${counted(idle, "partition is", "partitions are")} not working`;
  const hosts = `${counted(silent.length, "host does", "hosts do")} not answer`;
  return [
    ...(idle > 0 ? [concern("partitions", "bad", partitions, cause)] : []),
    ...(silent.length > 0 ? [concern("hosts", "warn", hosts, silent.join(", "))] : []),
  ];
}

/** @type {Page} */
export const cluster = {
  title: () => "Cluster",
  section: () => "cluster",
  show(context) {
    if (!context.status.cluster) {
      return [heading({ title: "Cluster" }), empty("This host is not part of a cluster.")];
    }
    const { name, host, problem, hosts, partitions } = context.status.cluster;
    const working = partitions.filter((it) => it.state === "working").length;
    const sorted = partitions.toSorted((a, b) => byUrgency(toneOf(a), toneOf(b)));
    const { rows, links } = pageOf(context, sorted);
    return [
      heading({ above: "Cluster", title: said(name) }),
      problem && callout("bad", prose(problem)),
      card(
        { title: "Hosts", note: "lag is how many entries of the log are yet to be applied" },
        table(hosts, (it) => it.name, [
          {
            title: "Name",
            class: "fill",
            cell: (it) => [said(it.name), it.name === host && h("span.faint", {}, " (this host)")],
          },
          {
            title: "State",
            cell: (it) => (it.answers ? badge("answers", "good") : badge("silent", "bad")),
          },
          { title: "Partitions", class: "number", cell: (it) => tally(it.partitions) },
          { title: "Lag", class: "number", cell: (it) => exact(it.lag) },
        ]),
      ),
      card(
        { title: "Partitions", note: `${exact(working)} of ${exact(partitions.length)} working` },
        table(rows, (it) => String(it.number), [
          { title: "Number", cell: (it) => it.number },
          { title: "Owner", cell: (it) => (it.owner ? said(it.owner) : none) },
          { title: "State", cell: (it) => badge(it.state, toneOf(it)) },
          {
            title: "Problem",
            class: "fill minor told",
            cell: (it) => (it.problem ? prose(it.problem) : none),
          },
          { title: "Held", class: "number minor", cell: (it) => tally(it.held) },
          { title: "Lag", class: "number", cell: (it) => exact(it.lag) },
        ]),
        links,
      ),
    ];
  },
};
