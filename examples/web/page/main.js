import { inspectModel } from "./onnx.js";
import { labelPhoto } from "./photo.js";
import { acceptFiles, download } from "./section.js";
import init from "./tensor8_web.js";

async function start() {
  const adapter = await navigator.gpu?.requestAdapter({ powerPreference: "high-performance" });
  if (!adapter) {
    throw new Error("This browser offers no WebGPU, which the page needs. Try a current Chrome, Edge, Firefox or Safari.");
  }
  const status = document.querySelector("#adapter");
  const onProgress = (share) => (status.textContent = `Downloading tensor8: ${Math.round(100 * (share ?? 0))}%`);
  await init({ module_or_path: await download("tensor8_web_bg.wasm", onProgress) });
  const { description, vendor, architecture } = adapter.info;
  status.textContent = `Adapter: ${description || `${vendor} ${architecture}`.trim() || "not named by the browser"}`;
}

const started = start();
started.catch((error) => {
  Object.assign(document.querySelector("#adapter"), { textContent: error.message, className: "error" });
});

// A file that misses both sections must not replace the page.
for (const name of ["dragover", "drop"]) addEventListener(name, (event) => event.preventDefault());

acceptFiles(document.querySelector("#onnx"), started, inspectModel);
const submitPhoto = acceptFiles(document.querySelector("#photo"), started, labelPhoto);
for (const button of document.querySelectorAll(".samples button")) {
  const name = button.querySelector("img").getAttribute("src");
  button.addEventListener("click", () => submitPhoto(async () => new File([await download(name)], name)));
}
