// Labels a photo with the int8 ResNet-18, which is downloaded on first use.
import { download, element } from "./section.js";
import { Classifier } from "./tensor8_web.js";

const SIDE = 224;
const TOP = 5;
let model = null;

async function loadModel(progress) {
  progress.removeAttribute("value");
  progress.hidden = false;
  try {
    const file = await download("resnet18-int8.safetensors", (share) => share && (progress.value = share));
    const labels = new TextDecoder().decode(await download("labels.txt")).split("\n");
    const classifier = await Classifier.load(file).catch((cause) => {
      throw new Error(`Cannot load ResNet-18: ${cause.message}`, { cause });
    });
    return { classifier, labels };
  } finally {
    progress.hidden = true;
  }
}

/** Draws the central square of the photo on white, and returns its RGBA bytes. */
async function draw(file, canvas) {
  const image = await createImageBitmap(file).catch((cause) => {
    throw new Error(`${file.name} is not an image that this browser can read.`, { cause });
  });
  const side = Math.min(image.width, image.height);
  const context = canvas.getContext("2d", { willReadFrequently: true });
  Object.assign(context, { fillStyle: "white", imageSmoothingQuality: "high" }).fillRect(0, 0, SIDE, SIDE);
  context.drawImage(image, (image.width - side) / 2, (image.height - side) / 2, side, side, 0, 0, SIDE, SIDE);
  image.close();
  return new Uint8Array(context.getImageData(0, 0, SIDE, SIDE).data.buffer);
}

function topRows(logits, labels) {
  const largest = Math.max(...logits);
  const classes = Array.from(logits, (logit, index) => ({ weight: Math.exp(logit - largest), label: labels[index] }));
  const total = classes.reduce((sum, { weight }) => sum + weight, 0);
  return classes
    .sort((a, b) => b.weight - a.weight)
    .slice(0, TOP)
    .map(({ weight, label }) => {
      const bar = Object.assign(element("meter"), { value: weight / total, ariaHidden: "true" });
      return element("li", element("span", label), element("span", `${((100 * weight) / total).toFixed(1)}%`), bar);
    });
}

export async function labelPhoto(file, { section, result, say }) {
  const pixels = await draw(file, result.querySelector("canvas"));
  const isFirst = !model;
  if (isFirst) {
    say("Downloading ResNet-18…");
    model = await loadModel(section.querySelector("progress"));
  }
  say("Running…");
  const start = performance.now();
  const logits = await model.classifier.logits(pixels).catch((cause) => {
    // An error of the GPU is final for its device, so the next photo opens another.
    model = null;
    throw new Error(`Cannot label ${file.name}: ${cause.message}`, { cause });
  });
  say(`${file.name} took ${(performance.now() - start).toFixed(1)} ms${isFirst ? ", with compiling the kernels" : ""}.`);
  result.querySelector("ol").replaceChildren(...topRows(logits, model.labels));
  result.hidden = false;
}
