// Usage: node build.js FOLDER OUTPUT
// Builds FOLDER/plugin.ts or plugin.js into a component that exports the roles that it defines.

import { spawnSync } from "node:child_process";
import { mkdtempSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { SourceMap } from "node:module";
import { tmpdir } from "node:os";
import { join, relative, resolve } from "node:path";
import { fileURLToPath, pathToFileURL } from "node:url";

// ComponentizeJS uses the shim without naming it, and cannot read files through a later one.
const TOOLS = [
  "@bytecodealliance/componentize-js@0.23.0",
  "@bytecodealliance/jco@1.42.0",
  "@bytecodealliance/preview2-shim@0.17.9",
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
  const { error, status } = spawnSync(tool, args, { cwd: folder, input, stdio: ["pipe", 2, 2] });
  if (error) {
    fail(
      `Cannot run ${tool} (${error.message}). Install it by running this in ${folder}:\n` +
        `    npm install -D -E ${TOOLS.join(" ")}`,
    );
  }
  if (status !== 0) process.exit(1);
}

/**
 * Bundles the plugin behind one of the SDK's modules, whose exports become the bundle's.
 * @type {(module: string, name: string) => string}
 */
function bundle(module, name) {
  const file = join(work, name);
  const options = ["--bundle", "--format=esm", "--sourcemap=external", "--log-level=warning"];
  const links = [`--alias:millrace-guest=${join(sdk, "src/index.js")}`, "--external:millrace:*"];
  const entry = `export * from ${JSON.stringify(join(sdk, module))}; import "./plugin";`;
  run("esbuild", [...options, ...links, `--outfile=${file}`], entry);
  return file;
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
const registry = await import(pathToFileURL(bundle("src/registry.js", "probe.mjs")).href);
const exports = registry.interfaces().map((name) => `export ${name};`);
if (exports.length === 0)
  fail(`The plugin in ${folder} has no role. Give it one, as with stage().`);

const world = join(work, "guest.wit");
const wit = readFileSync(join(sdk, "wit/plugin.wit"), "utf8");
writeFileSync(world, `${wit}\nworld guest { include imports; ${exports.join(" ")} }\n`);
const code = bundle("src/exports.ts", "bundle.js");
appendPlaces(code);

// A plugin that imports HTTP is refused unless it is granted some host.
const without = registry.features.fetch ? ["fetch-event"] : ["fetch-event", "http"];
run("componentize-js", [code, "-w", world, "-n", "guest", "-o", output, "--disable", ...without]);
