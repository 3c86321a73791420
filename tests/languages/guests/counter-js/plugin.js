// The builder `counter`, in JavaScript.

import { Builder, builder } from "millrace-guest";

class Counter extends Builder {
  parts = 0;

  accept() {
    this.parts += 1;
  }

  build() {
    return String(this.parts);
  }
}

builder(Counter);
