import assert from "node:assert/strict";
import test from "node:test";
import { Message } from "millrace-guest";
import { shout } from "./plugin.js";

test("upper-cases", () => {
  assert.equal(shout(new Message("tea")), "TEA");
});
