import assert from "node:assert/strict";
import test from "node:test";
import { Message } from "millrace-guest";
import { announce } from "./plugin.js";

test("logs the product", ({ mock }) => {
  const info = mock.method(console, "info");
  announce(new Message("tea"));
  assert.deepEqual(info.mock.calls[0].arguments, ["built tea"]);
});
