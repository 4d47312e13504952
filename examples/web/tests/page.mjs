// Uses the page as a person would, at a phone's width.
import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { mkdtempSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { test } from "node:test";
import { pathToFileURL } from "node:url";
import { gzipSync } from "node:zlib";
import { useChromium } from "./chromium.mjs";

const { CHECKS, CLASSIFY, SITE } = process.env;
const MODEL = "resnet18-int8.safetensors";
const open = useChromium(SITE);
const options = { timeout: 900_000 };

/** Does `action`, and returns the section's status once the section has dealt with it. */
async function statusAfter(page, id, action) {
  const section = page.locator(id);
  await section.evaluate((node) => (node.ariaBusy = null));
  await action(section);
  await page.locator(`${id}[aria-busy=false]`).waitFor();
  return section.getByRole("status").textContent();
}

const choose = (page, id, name, bytes) =>
  statusAfter(page, id, (section) => section.locator("input").setInputFiles({ name, mimeType: "", buffer: Buffer.from(bytes) }));

const drop = (page, id, name, bytes) =>
  statusAfter(page, id, async (section) => {
    const transfer = ([name, bytes]) => {
      const dataTransfer = new DataTransfer();
      dataTransfer.items.add(new File([new Uint8Array(bytes)], name));
      return dataTransfer;
    };
    await section.dispatchEvent("drop", { dataTransfer: await page.evaluateHandle(transfer, [name, [...bytes]]) });
  });

test("the compressed WebAssembly is under 1 MB", (t) => {
  const bytes = gzipSync(readFileSync(join(SITE, "tensor8_web_bg.wasm"))).length;
  t.diagnostic(`${bytes} bytes`);
  assert.ok(bytes < 1e6);
});

test("after bad files, the keyboard picks the cat, whose logits are the native ones", options, async (t) => {
  const page = await open(t);
  assert.match(await choose(page, "#photo", "notes.png", "text"), /^notes.png is not an image/);
  await page.route(`**/${MODEL}`, (route) => route.fulfill({ body: "damaged" }), { times: 1 });
  await page.keyboard.press("Tab");
  const pressEnter = () => page.keyboard.press("Enter");
  assert.match(await statusAfter(page, "#photo", pressEnter), /^Cannot load ResNet-18/);
  assert.match(await statusAfter(page, "#photo", pressEnter), /^chelsea.png took [\d.]+ ms/);

  const rows = await page.locator("#photo li").allTextContents();
  assert.equal(rows.length, 5);
  assert.match(rows[0], /cat|tabby/i);
  assert.match(await page.locator("#adapter").textContent(), /^Adapter: \w/);
  assert.equal(await page.locator("progress").evaluate((bar) => bar.value), 1);
  assert.ok(await page.evaluate(() => document.documentElement.scrollWidth <= innerWidth));

  const [png, logits] = await page.evaluate(async (model) => {
    const { Classifier } = await import("/tensor8_web.js");
    const classifier = await Classifier.load(new Uint8Array(await (await fetch(model)).arrayBuffer()));
    const canvas = document.querySelector("canvas");
    const pixels = new Uint8Array(canvas.getContext("2d").getImageData(0, 0, 224, 224).data.buffer);
    return [canvas.toDataURL().split(",")[1], Array.from(await classifier.logits(pixels))];
  }, MODEL);
  const folder = mkdtempSync(join(tmpdir(), "tensor8-"));
  t.after(() => rmSync(folder, { recursive: true }));
  writeFileSync(join(folder, "cat.png"), png, "base64");
  const native = execFileSync(CLASSIFY, ["--json", "--logits", "--weights", join(SITE, MODEL), join(folder, "cat.png")]);
  assert.deepEqual(logits, JSON.parse(native).logits.map(Math.fround));
});

test("an ONNX file is timed or explained, and its names stay text", options, async (t) => {
  const checks = await import(pathToFileURL(join(CHECKS, "tensor8_checks.js")));
  checks.initSync({ module: readFileSync(join(CHECKS, "tensor8_checks_bg.wasm")) });
  const sound = checks.product_file("<b>x</b>", "Neg");
  const page = await open(t);
  assert.match(await choose(page, "#onnx", "cut.onnx", sound.slice(0, 50)), /^Cannot load cut.onnx: .*ONNX/);
  assert.match(await drop(page, "#onnx", "new.onnx", checks.product_file("x", "Levitate")), /not support.*Levitate/);
  assert.match(await drop(page, "#onnx", "<i>.onnx", sound), /^<i>.onnx ran/);
  assert.match(await page.locator("#onnx dl").textContent(), /^Inputs.*<b>x<\/b>.*Outputs.*y.*Time[\d.]+ ms/);
});

test("a browser without WebGPU is told so", options, async (t) => {
  const page = await open(t, { prepare: () => delete Navigator.prototype.gpu });
  assert.match(await statusAfter(page, "#photo", (section) => section.locator("button").first().click()), /no WebGPU/);
  assert.match(await page.locator("#adapter").textContent(), /no WebGPU/);
});
