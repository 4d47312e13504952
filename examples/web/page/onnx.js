// Shows an ONNX model's inputs and outputs, and times it.
import { element } from "./section.js";
import { OnnxModel } from "./tensor8_web.js";

const entry = (term, lines) => [element("dt", term), ...lines.map((line) => element("dd", line))];

export async function inspectModel(file, { result, say }) {
  const explain = (verb) => (cause) => {
    throw new Error(`Cannot ${verb} ${file.name}: ${cause.message}`, { cause });
  };
  say(`Loading ${file.name}…`);
  const model = await OnnxModel.load(new Uint8Array(await file.arrayBuffer())).catch(explain("load"));
  try {
    result.replaceChildren(...entry("Inputs", model.inputs()), ...entry("Outputs", model.outputs()));
    result.hidden = false;
    say(`Running ${file.name}…`);
    const { first, later } = await model.time().catch(explain("run"));
    result.append(...entry("Time", [`${later.toFixed(1)} ms a run`, `${first} ms for the first, with compiling`]));
    say(`${file.name} ran on zeros, with 1 for each size that it leaves open.`);
  } finally {
    model.free();
  }
}
