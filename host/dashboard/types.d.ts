// What the pages read of the API's replies, and what a page is. Times are RFC 3339.

import type { Content } from "./lib/dom.js";
import type { Params } from "./lib/route.js";
import type { Trends } from "./lib/trends.js";

export interface Context {
  status: Status;
  trends: Trends;
  /** The host's time, in milliseconds. */
  now: number;
  page: string;
  params: Params;
}

/** Part of a page. `show` is called without data until `load` has given some. */
export interface Panel<Data, Given = Context> {
  load?(context: Given, signal: AbortSignal, previous?: Data): Promise<Data>;
  show(context: Given, data?: Data): Content;
}

export interface Page<Data = undefined> extends Panel<Data> {
  title(context: Context): string;
  /** The entry of the menu that it belongs under. */
  section(context: Context): string;
}

/** The panel for one kind of node. A queue may be missing from the status, which is bounded. */
export type NodePanel<Data> = Panel<Data, Context & { name: string; node: NodeStatus | undefined }>;

export type NodeKind = "source" | "stage" | "conveyor" | "queue" | "looper" | "sink" | "retry";

export type NodeState =
  "running" | "waiting" | "paused" | "suspended" | "halted" | "ended" | "removed" | "offline";

export interface Books {
  received: number;
  passed: number;
  scrapped: number;
  duplicates: number;
  ignored: number;
  emitted: number;
  scraps: number;
}

export interface NodeStatus {
  name: string;
  kind: NodeKind;
  state: NodeState;
  problem?: string;
  configured: boolean;
  shared?: boolean;
  to: { node: string; output: string }[];
  needs: string[];
  books: Books;
  errors: number;
  held: number;
  backlog: number;
  failing: number;
  halted: number;
  scrap: number;
  open_builds?: number;
  oldest?: string;
  progress?: [number, number];
  growing_since?: string;
  bottleneck?: string;
  /** The queue whose bottleneck it is. The page works this out. */
  holds_up?: string;
  calls?: "http" | "sql";
  next_run?: string;
  set_aside?: number;
  lag?: number;
  state_names?: number;
}

export interface Status {
  version: string;
  time: string;
  stored: boolean;
  disk?: { full: boolean; free_bytes: number; reserve_bytes: number; store_bytes: number };
  queues_left_out: number;
  backlog: number;
  nodes: NodeStatus[];
  cluster?: Cluster;
}

export interface Cluster {
  name: string;
  /** The host that answers. */
  host: string;
  problem?: string;
  hosts: { name: string; partitions: number; lag: number; answers: boolean }[];
  partitions: Partition[];
}

export interface Partition {
  number: number;
  owner: string | null;
  state: "working" | "loading" | "unowned" | "unreachable" | "stopped";
  lag: number;
  held: number;
  problem?: string;
}

export interface Message {
  id: string;
  key: string;
  label: string;
  value_base64: string;
  properties?: Record<string, string>;
  place?: string;
}

/** A message whose value may be only the start of its `bytes`. */
export interface Glimpse extends Message {
  time: string;
  bytes: number;
}

export interface Held {
  message: Glimpse;
  failure?: {
    node: string;
    error: string;
    attempts: number;
    halted: boolean;
    key?: string;
    next_try?: string;
  };
}

export interface QueueStatus {
  name: string;
  size: number;
  bytes: number;
  in_flight: number;
  ok: boolean;
  error?: string;
  halted?: { key: string; error: string }[];
}

export interface Cause {
  cause: string | null;
  count: number;
  error: string;
}

export interface HaltPage {
  matched: number;
  version: string;
  causes: Cause[];
  halts: Held[];
  next?: number;
  mark?: string;
}

export interface Resolved {
  count: number;
  retried?: { delivered: number; failed: number; error?: string };
  scrap_at?: string[];
}

export interface StatePage {
  names: number;
  bytes: number;
  entries: { key: string; name: string; value_base64: string; expires?: string }[];
}

export interface Build {
  version: string;
  surplus?: Record<string, number>;
  key: string;
  created: string;
  deadline?: string;
  parts: number;
  missing: string[];
}

export interface BuildPage {
  builds: Build[];
  matched: number;
  next?: number;
}

export interface Place {
  node: string;
  kind: NodeKind;
  holds: "messages" | "build" | "scrap";
  count: number;
  problem?: string;
  scrap?: ScrapBrief;
}

export interface Why {
  conveyor: string;
  key: string;
  state: "open" | "closed" | "waiting" | "unknown";
  summary: string;
  build?: Build & {
    ready: string;
    counts: Record<string, number>;
    seen: Glimpse[];
    properties: Record<string, string>;
  };
  ending?: "completed" | "timed-out" | "expired" | "cancelled" | "failed" | "incomplete";
  places: Place[];
}

export interface ScrapBrief {
  id: string;
  node: string;
  key: string;
  reason: string;
  error: string;
  time: string;
  missing?: string[];
  messages: number;
}

export interface ScrapPage {
  scrap: ScrapBrief[];
  next?: string;
}

export interface ScrapGroup extends Cause {
  node: string;
  reason: string;
  newest: string;
}

export interface ScrapPreview {
  chosen: number;
  count: number;
  left: Record<string, number>;
  version: string;
}

export interface LooperStatus {
  running: boolean;
  workers: number;
  limit: number;
  idle_ms: number;
  buffer: number;
  cursor: string | null;
}

export interface RetryStatus {
  name: string;
  state: "trying" | "succeeded" | "cancelled" | "gave-up";
  attempts: number;
  error?: string;
  next_attempt?: string;
}
