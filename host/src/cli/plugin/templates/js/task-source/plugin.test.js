import assert from "node:assert/strict";
import test from "node:test";
import { tables } from "./plugin.js";

test("goes on from the cursor", () => {
  assert.deepEqual([...tables("2")], [{ value: "lay table 3", cursor: "3" }]);
});
