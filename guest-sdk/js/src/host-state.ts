// Has the host keep the state, in a component whose plugin imports it.

import * as host from "millrace:plugin/state@1.0.0";
import { stores } from "./registry.js";
import { inHand } from "./wire.ts";

function about(): number {
  if (inHand.index !== undefined && inHand.role === "stage") return inHand.index;
  throw new Error("state is only for a stage, while it handles a message");
}

stores.state = {
  get(name) {
    const bytes = host.get(about(), name);
    return bytes ? new Uint8Array(bytes) : undefined;
  },
  set(name, bytes, ttlMs) {
    const ttl = ttlMs === undefined ? undefined : Math.min(Math.max(Math.ceil(ttlMs), 0), 2 ** 62);
    host.set(about(), name, bytes, ttl === undefined ? undefined : BigInt(ttl));
  },
  delete: (name) => host.delete(about(), name),
};
