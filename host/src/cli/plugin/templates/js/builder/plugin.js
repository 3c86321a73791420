import { Builder, builder, Failed } from "millrace-guest";

export class Order extends Builder {
  items = 0;

  /** @param {import("millrace-guest").Message} part */
  accept(part) {
    const { count } = part.json();
    if (!Number.isInteger(count)) throw new Failed("`count` must be a whole number");
    this.items += count;
  }

  build() {
    return { items: this.items, order: this.key };
  }
}

builder(Order);
