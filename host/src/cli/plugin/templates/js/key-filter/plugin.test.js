import assert from "node:assert/strict";
import test from "node:test";
import { isUrgent } from "./plugin.js";

test("chooses by the first letter", () => {
  assert.deepEqual(["A1", "B7"].filter(isUrgent), ["A1"]);
});
