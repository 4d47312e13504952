// Compiles WGSL with Tint, through Dawn's null backend: node tint.mjs PACKAGE_FOLDER INPUT OUTPUT
// INPUT is JSON from names to sources. OUTPUT maps the same names to their errors, or to "".
import { readFileSync, writeFileSync } from "node:fs";
import { createRequire } from "node:module";
import { join } from "node:path";
import { pathToFileURL } from "node:url";

const [folder, input, output] = process.argv.slice(2);
const { create } = await import(pathToFileURL(createRequire(join(folder, "index.js")).resolve("webgpu")));
// Push constants count as unsafe while Dawn finishes them.
globalThis.gpu = create(["backend=null", "enable-dawn-features=allow_unsafe_apis"]);
const device = await (await gpu.requestAdapter()).requestDevice({ requiredFeatures: ["subgroups"] });

const verdicts = {};
for (const [name, code] of Object.entries(JSON.parse(readFileSync(input, "utf8")))) {
  device.pushErrorScope("validation");
  device.createShaderModule({ code });
  verdicts[name] = (await device.popErrorScope())?.message ?? "";
}
writeFileSync(output, JSON.stringify(verdicts));
process.exit(0);
