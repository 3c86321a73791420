// What QuickJS lacks, from the host.

import * as host from "millrace:plugin/utf8@1.0.0";
import { getRandomU64 } from "wasi:random/random@0.2.0";
import { utf8 } from "./values.js";
import { onStart } from "./wire.ts";

// The build freezes the engine's own generator, whose draws every instance would repeat.
let random = Math.random;
Math.random = () => random();

onStart.push(() => {
  random = () => Number(BigInt.asUintN(53, getRandomU64())) / 2 ** 53;
  utf8.encode = (text) => host.encode(text.toWellFormed());
  utf8.decode = (bytes) => {
    const text = host.decode(bytes);
    if (typeof text !== "string") throw new TypeError("the bytes are not UTF-8");
    return text;
  };
});
