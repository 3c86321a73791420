import assert from "node:assert/strict";
import test from "node:test";
import { alert } from "./plugin.js";

test("logs the reason", ({ mock }) => {
  const warn = mock.method(console, "warn");
  alert({ key: "B7", reason: "late" });
  assert.deepEqual(warn.mock.calls[0].arguments, ["B7 was late"]);
});
