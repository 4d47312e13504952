// Tests the library through WebGPU. `checks/` holds the Rust that these call.
import assert from "node:assert/strict";
import { test } from "node:test";
import { useChromium } from "./chromium.mjs";

const open = useChromium(process.env.CHECKS);
const options = { timeout: 900_000 };

async function call(t, name, argument, prepare) {
  // Any document of the server's origin will do.
  const page = await open(t, { path: "tensor8_checks.js", prepare });
  const inPage = async ([name, argument]) => {
    const checks = await import("/tensor8_checks.js");
    await checks.default();
    return Array.from(await checks[name](argument));
  };
  return page.evaluate(inPage, [name, argument]);
}

// A quick run builds no site, and leaves out the specialized pipelines too.
for (const specialized of process.env.SITE ? [false, true] : [false]) {
  test(`each family of kernels agrees with the CPU, ${specialized ? "specialized" : "generic"}`, options, async (t) => {
    const lines = await call(t, "kernels", specialized);
    assert.ok(lines.length >= 20);
    assert.deepEqual(lines.filter((line) => !line.endsWith(": ok")), []);
  });
}

test("a quantized ONNX model gives the same integers on every run", options, async (t) => {
  // The products are -8, 24, 0.5 and 12, and the tie rounds to even.
  const once = [8, -24, -0, -12];
  assert.deepEqual(await call(t, "run_product", [1, 2, 3, -1.5, 1.5, 0.5]), [...once, ...once, ...once]);
});

test("a call that would block fails, and leaves the device usable", options, async (t) => {
  const [opening, reading, waiting, trimming, result] = await call(t, "blocking_calls");
  assert.match(opening, /^Unsupported Device::new: a browser cannot block.*new_async/);
  assert.match(reading, /^Unsupported to_vec: a browser cannot block.*Tensor::read/);
  assert.match(waiting, /^Unsupported synchronize: a browser cannot block/);
  assert.deepEqual([trimming, result], ["no error", "[5.0]"]);
});

test("more submissions than a native caller may have in flight need no wait", options, async (t) => {
  assert.deepEqual(await call(t, "count_up", 300), [301, 302, 303]);
});

test("a shader that the browser rejects fails the next read, however late the error comes", options, async (t) => {
  const damageShaders = () => {
    const { createShaderModule, popErrorScope } = GPUDevice.prototype;
    GPUDevice.prototype.createShaderModule = function ({ code }) {
      return createShaderModule.call(this, { code: `${code} damaged` });
    };
    GPUDevice.prototype.popErrorScope = function () {
      return popErrorScope.call(this).then((error) => new Promise((resolve) => setTimeout(resolve, 500, error)));
    };
  };
  await assert.rejects(call(t, "count_up", 1, damageShaders), /read: cannot translate .*WGSL/s);
});

test("a lost device fails the next read", options, async (t) => {
  const loseDevice = () => {
    const { createCommandEncoder } = GPUDevice.prototype;
    GPUDevice.prototype.createCommandEncoder = function (descriptor) {
      this.destroy();
      return createCommandEncoder.call(this, descriptor);
    };
  };
  await assert.rejects(call(t, "count_up", 1, loseDevice), /read: the device was lost/);
});

test("a browser without WebGPU gives an error that says so", options, async (t) => {
  await assert.rejects(call(t, "count_up", 1, () => delete Navigator.prototype.gpu), /new_async: this browser offers no WebGPU/);
});
