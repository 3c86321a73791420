import assert from "node:assert/strict";
import test from "node:test";
import { isFull } from "./plugin.js";

test("is ready at three parts", () => {
  assert.equal(isFull({ count: () => 2 }), false);
  assert.equal(isFull({ count: () => 3 }), true);
});
