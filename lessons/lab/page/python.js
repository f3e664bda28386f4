// Python, in a worker. It may run a stranger's code, so the worker belongs to a sandboxed frame. That gives it
// an origin of its own, with none of the visitor's storage, and a policy that allows no request at all.
import { $, element, say } from "./page.js";

const GRACE = 2000; // milliseconds that Python has to answer after Stop, before it is ended
const MOST_PRINTED = 4000; // characters
const WORKER = `onmessage = async ({ data, ports }) =>
  (await import(URL.createObjectURL(new Blob([data.worker], { type: "text/javascript" })))).serve(data, ports[0])`;
const SANDBOX = `<!doctype html>
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; script-src 'unsafe-inline' 'unsafe-eval' blob: data:">
<script>
  onmessage = ({ source, data, ports }) => source === parent &&
    new Worker("data:text/javascript,${encodeURIComponent(WORKER)}", { type: "module" }).postMessage(data, ports);
</script>`;

class Stopped extends Error {}

let files, python, job;

async function download() {
  const bar = Object.assign($("download"), { hidden: false, value: 0 });
  bar.max = Object.values(LAB.downloads).reduce((sum, { size }) => sum + size, 0);
  const get = async ({ address, size }, cache) => {
    const response = await fetch(address, { cache });
    const counter = new TransformStream({
      transform(chunk, next) {
        bar.value += chunk.length;
        if (!bar.hidden) $("python").textContent = `Downloading Python: ${(bar.value / 1e6).toFixed(1)} of ${(bar.max / 1e6).toFixed(1)} MB`;
        next.enqueue(chunk);
      },
    });
    const file = await new Response(response.body.pipeThrough(counter)).blob();
    if (file.size !== size) throw new Error(`${address} ${response.ok ? "is damaged" : `gave the status ${response.status}`}`);
    return file;
  };
  // An address holds its file's checksum, so a cached copy is never out of date. But it may be a cached failure.
  const one = async ([name, file]) => [name, await get(file, "force-cache").catch(() => get(file, "reload"))];
  try {
    return Object.fromEntries(await Promise.all(Object.entries(LAB.downloads).map(one)));
  } catch (error) {
    throw new Error(`Python could not be downloaded (${error.message}). Check the connection, and reload the page.`);
  } finally {
    bar.hidden = true;
  }
}

function start() {
  const isFirst = !python;
  const frame = element("iframe", { hidden: true, sandbox: "allow-scripts", srcdoc: SANDBOX });
  const { port1: port, port2 } = new MessageChannel();
  const reply = () => new Promise((resolve) => (port.onmessage = ({ data }) => resolve(JSON.parse(data))));
  const loaded = new Promise((resolve) => (frame.onload = resolve));
  document.body.append(frame);
  const ready = Promise.all([files, loaded]).then(async ([files]) => {
    if (isFirst) $("python").textContent = "Starting Python…";
    frame.contentWindow.postMessage(files, "*", [port2]);
    const { crash } = await reply();
    if (crash) throw new Error(`Python could not start in this browser (${crash}). Try a current Firefox or Chrome.`);
    $("python").textContent = "";
  });
  ready.catch((error) => ($("python").textContent = error.message));
  python = { frame, port, reply, ready };
}

export function restart() {
  python.frame.remove(); // and its worker with it
  start();
}

async function ask(signal, ...request) {
  const stop = (delay) =>
    new Promise((resolve) => signal.addEventListener("abort", () => setTimeout(resolve, delay), { once: true }));
  if (!signal.aborted) await Promise.race([python.ready, stop(0)]);
  if (signal.aborted) throw new Stopped("Stopped.");
  python.port.postMessage(JSON.stringify(request));
  const reply = await Promise.race([python.reply(), stop(GRACE)]);
  if (!reply || reply.crash) restart();
  if (!reply) throw new Stopped("Stopped. Python did not answer, so it was started again: is there an endless loop, or a large model? Your code is kept.");
  if (reply.crash) throw new Error(`Python crashed (${reply.crash}). Deep recursion or a huge array can do that. Your code is kept.`);
  const printed = $("printed").textContent + reply.printed;
  $("printed").textContent = printed.length < MOST_PRINTED ? printed : `${printed.slice(0, MOST_PRINTED)}\n(the rest is left out)`;
  if (reply.error) throw Object.assign(new Error(reply.error.text), { places: reply.error.places });
  return reply.value;
}

// Stop the job that is running, and then do `work(ask)`.
export function run(work, onError = (error) => say(error.message, "bad")) {
  const [before, stopper] = [job, new AbortController()];
  before?.stopper.abort();
  const done = (async () => {
    await before?.done;
    $("stop").ariaDisabled = false;
    $("printed").textContent = "";
    try {
      await work((...request) => ask(stopper.signal, ...request));
    } catch (error) {
      if (error instanceof Stopped) say(error.message);
      else onError(error);
    }
    $("stop").ariaDisabled = true;
  })();
  job = { stopper, done };
}

export const isBusy = () => $("stop").ariaDisabled === "false";

export function startPython() {
  $("stop").onclick = () => job?.stopper.abort();
  files = download();
  start();
}
