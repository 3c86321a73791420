import assert from "node:assert/strict";
import test from "node:test";
import { Message } from "millrace-guest";
import { Order } from "./plugin.js";

test("adds up the lines", () => {
  const order = new Order("A1");
  order.accept(new Message({ count: 2 }));
  order.accept(new Message({ count: 4 }));
  assert.deepEqual(order.build(), { items: 6, order: "A1" });
});
