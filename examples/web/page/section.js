// What the page's two sections share.

/** An element whose strings are text, and never markup. */
export function element(tag, ...children) {
  const made = document.createElement(tag);
  made.append(...children);
  return made;
}

/** The bytes at `url`. `onProgress` gets the share that has arrived, or null if the length is unknown. */
export async function download(url, onProgress = () => {}) {
  const chunks = [];
  try {
    const response = await fetch(url);
    if (!response.ok) throw new Error(`the server answered ${response.status}`);
    const [reader, length] = [response.body.getReader(), Number(response.headers.get("content-length"))];
    for (let arrived = 0, chunk; (chunk = (await reader.read()).value); ) {
      chunks.push(chunk);
      arrived += chunk.length;
      onProgress(length ? Math.min(arrived / length, 1) : null);
    }
  } catch (cause) {
    throw new Error(`Cannot download ${url}: ${cause.message}`, { cause });
  }
  return new Uint8Array(await new Blob(chunks).arrayBuffer());
}

/**
 * Passes each file that is chosen in `section` or dropped on it to `handle`, one at a time, and shows any error.
 * Returns a function that does the same for a function that fetches a file.
 */
export function acceptFiles(section, started, handle) {
  const [status, result, input] = ["[role=status]", ".result", "input"].map((name) => section.querySelector(name));
  const say = (text, className = "") => Object.assign(status, { textContent: text, className });
  let previous = Promise.resolve();
  const submit = (getFile) => {
    previous = previous.then(async () => {
      result.hidden = true;
      section.ariaBusy = "true";
      try {
        await started;
        await handle(await getFile(), { section, result, say });
      } catch (error) {
        say(error.message, "error");
      }
      section.ariaBusy = "false";
    });
  };
  const submitFirst = ([file]) => file && submit(() => file);

  input.addEventListener("change", () => {
    submitFirst(input.files);
    // Otherwise choosing the same file again would do nothing.
    input.value = "";
  });
  section.addEventListener("dragover", () => section.classList.add("dragging"));
  section.addEventListener("dragleave", () => section.classList.remove("dragging"));
  section.addEventListener("drop", (event) => {
    section.classList.remove("dragging");
    submitFirst(event.dataTransfer.files);
  });
  return submit;
}
