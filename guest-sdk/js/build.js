// Usage: node build.js FOLDER OUTPUT
// Builds FOLDER/plugin.ts or plugin.js into a component that exports the roles that it defines.

import { spawnSync } from "node:child_process";
import { cpSync, mkdtempSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { SourceMap } from "node:module";
import { tmpdir } from "node:os";
import { join, relative, resolve } from "node:path";
import { fileURLToPath, pathToFileURL } from "node:url";
import { beyondQuickJs, MARKING } from "./engine.js";

// ComponentizeJS uses the shim without naming it, and cannot read files through a later one.
const TOOLS = [
  "@bytecodealliance/componentize-js@0.23.0",
  "@bytecodealliance/jco@1.42.0",
  "@bytecodealliance/preview2-shim@0.17.9",
  "componentize-qjs@0.5.0",
  "esbuild@0.28.2",
];

const sdk = fileURLToPath(new URL(".", import.meta.url));
const [folder = "", output = ""] = process.argv.slice(2).map((path) => resolve(path));
const work = mkdtempSync(join(tmpdir(), "millrace-"));
process.on("exit", () => rmSync(work, { recursive: true }));

/** @type {(text: string) => never} */
function fail(text) {
  console.error(text);
  process.exit(1);
}

/** @type {(tool: string, args: string[], input?: string) => void} */
function run(tool, args, input = "") {
  const stdout = tool === "componentize-qjs" ? "ignore" : 2;
  const { error, status } = spawnSync(tool, args, {
    cwd: folder,
    input,
    stdio: ["pipe", stdout, 2],
  });
  if (error) {
    fail(
      `Cannot run ${tool} (${error.message}). Install it by running this in ${folder}:\n` +
        `    npm install -D -E ${TOOLS.join(" ")}`,
    );
  }
  if (status !== 0) process.exit(1);
}

/** @type {(name: string, entry: string, options: string[]) => string} */
function esbuild(name, entry, options) {
  const file = join(work, name);
  run("esbuild", ["--bundle", "--format=esm", ...options, `--outfile=${file}`], entry);
  return file;
}

/**
 * Bundles the plugin behind some of the SDK's modules, whose exports become the bundle's.
 * @type {(name: string, modules: string[]) => string}
 */
function bundle(name, modules) {
  const ours = modules.map((it) => `export * from ${JSON.stringify(join(sdk, "src", it))};`);
  return esbuild(name, `${ours.join(" ")} import "./plugin";`, [
    "--sourcemap=external",
    "--log-level=warning",
    `--alias:millrace-guest=${join(sdk, "src/index.js")}`,
    `--alias:millrace-guest/state=${join(sdk, "src/state.js")}`,
    "--external:millrace:*",
    "--external:wasi:*",
  ]);
}

/** What the plugin and its libraries use that QuickJS lacks, if anything. */
function findWebUse() {
  const options = ["--minify-whitespace", "--legal-comments=none", "--log-level=error"];
  const marked = [...options, ...MARKING, "--external:millrace-guest"];
  return beyondQuickJs(readFileSync(esbuild("marked.js", 'import "./plugin";', marked), "utf8"));
}

/**
 * Ends the bundle with the source of each of its lines, which stack traces then show.
 * @type {(file: string) => void}
 */
function appendPlaces(file) {
  const map = new SourceMap(JSON.parse(readFileSync(`${file}.map`, "utf8")));
  const code = readFileSync(file, "utf8");
  const places = code.split("\n").map((text, line) => {
    const entry = map.findEntry(line, text.length);
    if (!("originalSource" in entry)) return "";
    const source = resolve(work, entry.originalSource);
    return source.startsWith(sdk) ? "" : `${relative(folder, source)}:${entry.originalLine + 1}`;
  });
  writeFileSync(file, `${code}globalThis.millracePlaces = ${JSON.stringify(places)};\n`);
}

if (!output) fail("Usage: node build.js FOLDER OUTPUT");

/** @type {typeof import("./src/registry.js")} */
const registry = await import(pathToFileURL(bundle("probe.mjs", ["registry.js"])).href);
const exports = registry.interfaces().map((name) => `export ${name};`);
if (exports.length === 0)
  fail(`The plugin in ${folder} has no role. Give it one, as with stage().`);

const { features } = registry;
const webUse = features.fetch ? "fetch" : findWebUse();
const [imports, modules] = [["include imports;"], ["exports.ts"]];
if (features.state) {
  imports.push("import state;");
  modules.push("host-state.ts");
}
if (!webUse) {
  imports.push("import utf8;", "import wasi:random/random@0.2.0;");
  modules.push("quickjs.ts");
}

const wit = join(work, "wit");
cpSync(join(sdk, "wit"), wit, { recursive: true, dereference: true });
writeFileSync(
  join(wit, "guest.wit"),
  `package millrace:plugin@1.0.0;
  world guest { ${[...imports, ...exports].join(" ")} }
  package wasi:random@0.2.0 { interface random { get-random-u64: func() -> u64; } }`,
);
const code = bundle("bundle.js", modules);
appendPlaces(code);

const target = ["-w", wit, "-n", "guest", "-o", output];
if (webUse) {
  console.error(
    `The plugin uses \`${webUse}\`, so its engine is StarlingMonkey, which builds slowly.`,
  );
  // A plugin that imports HTTP is refused unless it is granted some host.
  const without = features.fetch ? ["fetch-event"] : ["fetch-event", "http"];
  run("componentize-js", [code, ...target, "--disable", ...without]);
} else {
  run("componentize-qjs", ["--js", code, ...target, "--sync"]);
}
