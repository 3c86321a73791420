// Which engine a plugin needs. QuickJS builds and starts in a fraction of StarlingMonkey's time and
// runs faster, but it has only the language: no web APIs, and no event loop.

import { runInNewContext } from "node:vm";

const MARK = "millrace_needs_";

/** Node has the web's globals beside the language's. These are Node's alone, or QuickJS has them. */
const NOT_WEB = ["Buffer", "atob", "btoa", "clearImmediate", "process", "setImmediate"];

/** Those that Node 20 lacks, and the ways to reach a global without naming it. */
const ALSO_WEB = ["EventSource", "location", "self", "globalThis", "eval"];

const language = runInNewContext("Object.getOwnPropertyNames(globalThis)");
const web = Object.getOwnPropertyNames(globalThis).filter(
  (name) => !language.includes(name) && !NOT_WEB.includes(name),
);

/** Options that have esbuild mark each use of a web global. */
export const MARKING = [...web, ...ALSO_WEB].map((name) => `--define:${name}=${MARK}${name}`);

/** A marked global, a sign of a promise, or a method of `console` that the SDK does not give. */
const BEYOND = new RegExp(
  `(?<=${MARK})\\w+|\\b(async|await|Promise|fromAsync|console\\.(?!debug|log|info|warn|error)\\w+)\\b`,
);

/**
 * The first thing in the marked code that QuickJS cannot do.
 * @type {(code: string) => string | undefined}
 */
export const beyondQuickJs = (code) => code.match(BEYOND)?.[0];
