// Gives the tests of one file a headless Chromium, and a server for one folder. `cargo xtask platforms` sets the variables.
import { after, before } from "node:test";
import { chromium } from "playwright-core";
import { serve } from "../serve.mjs";

/** Returns a function that opens a tab, which closes with its test. `prepare` runs in the tab before any script. */
export function useChromium(folder) {
  let browser, server, url;
  before(async () => {
    ({ server, url } = await serve(folder));
    browser = await chromium.launch({
      executablePath: process.env.CHROMIUM,
      env: { ...process.env, LD_LIBRARY_PATH: process.env.CHROMIUM_LIBRARIES },
      args: [
        "--enable-unsafe-webgpu",
        // SwiftShader compiles slowly on a busy machine.
        "--disable-gpu-watchdog",
        "--disable-quic",
        "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
      ],
    });
  });
  after(async () => {
    await browser?.close();
    server?.close();
  });
  return async (test, { path = "", prepare = () => {} } = {}) => {
    const page = await browser.newPage({ viewport: { width: 360, height: 740 } });
    test.after(() => page.close());
    page.setDefaultTimeout(600_000);
    page.on("console", (message) => message.type() === "error" && test.diagnostic(message.text()));
    await page.addInitScript(prepare);
    await page.goto(url + path);
    return page;
  };
}
