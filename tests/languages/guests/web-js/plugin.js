// `conform-js` on StarlingMonkey, with a promise wherever a role may give one. It also sends the
// requests of tests/languages/requests.rs.

import { enableFetch } from "millrace-guest";
import { Attempt, Results, Scraps, Source, Stage } from "../../../guests/conform-js/plugin.js";

enableFetch();

const pause = () => new Promise((resolve) => setTimeout(resolve));

async function* slowly(items) {
  for (const item of items) {
    await pause();
    yield item;
  }
}

async function post(url, size) {
  try {
    const headers = { "X-Sent": "yes" };
    const response = await fetch(url, { method: "POST", body: "x".repeat(size), headers });
    return `${response.status} ${response.headers.get("content-length")} ${await response.text()}`;
  } catch {
    return "caught";
  }
}

for (const [{ prototype }, method] of [
  [Stage, "process"],
  [Stage, "finish"],
  [Results, "consume"],
  [Scraps, "consumeScrap"],
  [Source, "fetch"],
  [Attempt, "attempt"],
]) {
  const plain = prototype[method];
  prototype[method] = async function (...given) {
    const [verb, url, size] = new TextDecoder().decode(given[0]?.bytes?.slice(0, 99)).split(" ");
    if (verb === "post") return post(url, Number(size));
    const result = plain.apply(this, given);
    return result?.next ? slowly(result) : result;
  };
}
