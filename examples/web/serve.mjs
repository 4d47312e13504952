// `node serve.mjs FOLDER PORT` serves the files of one folder on 127.0.0.1.
import { once } from "node:events";
import { readFile } from "node:fs/promises";
import { createServer } from "node:http";
import { extname, join } from "node:path";
import { fileURLToPath } from "node:url";

const TYPES = {
  ".css": "text/css",
  ".html": "text/html",
  ".jpg": "image/jpeg",
  ".js": "text/javascript",
  ".png": "image/png",
  ".wasm": "application/wasm",
};

/** Port 0 takes any that is free. */
export async function serve(folder, port = 0) {
  const server = createServer(async (request, response) => {
    const name = request.url === "/" ? "index.html" : /^\/(\w[\w.-]*)$/.exec(request.url)?.[1];
    const body = name && (await readFile(join(folder, name)).catch(() => null));
    if (!body) return response.writeHead(404).end();
    const type = TYPES[extname(name)] ?? "application/octet-stream";
    response.writeHead(200, { "content-type": type, "content-length": body.length }).end(body);
  });
  await once(server.listen(port, "127.0.0.1"), "listening");
  return { server, url: `http://127.0.0.1:${server.address().port}/` };
}

if (process.argv[1] === fileURLToPath(import.meta.url)) {
  const { url } = await serve(process.argv[2], Number(process.argv[3]));
  console.log(`Open ${url} in a browser that has WebGPU. Ctrl-C stops the server.`);
}
