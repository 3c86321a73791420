import assert from "node:assert/strict";
import test from "node:test";
import { Retry } from "millrace-guest";
import { connect } from "./plugin.js";

test("works at the third attempt", () => {
  assert.throws(() => connect(2), Retry);
  assert.equal(connect(3), "connected");
});
