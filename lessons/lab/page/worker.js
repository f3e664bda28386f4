// Python's side of python.js. It has no network, so it is handed every file that Pyodide would fetch.
import { loadPyodide } from "pyodide";
import createPyodideModule from "pyodide/pyodide.asm.mjs";

async function load(files) {
  const wasm = files.wasm.stream().pipeThrough(new DecompressionStream("gzip"));
  globalThis.fetch = async (address) =>
    new Response(String(address).endsWith(".wasm") ? wasm : files.stdlib, { headers: { "Content-Type": "application/wasm" } });
  const python = await loadPyodide({
    createPyodideModule,
    indexURL: "file:///",
    lockFileContents: { info: LOCK_INFO, packages: {} },
    env: { HOME: "/project" },
  });
  python.unpackArchive(await files.packages.arrayBuffer(), "zip", { extractDir: python._api.sitePackages });
  python.unpackArchive(await files.project.arrayBuffer(), "zip", { extractDir: "/" });
  python.runPython("import sys, numpy.random, msgspec; sys.path[0], sys.dont_write_bytecode = '/project', True");
  return python.pyimport("lab.worker").answer;
}

export async function serve(files, port) {
  const crash = (error) => port.postMessage(JSON.stringify({ crash: String(error) }));
  try {
    const answer = await load(files);
    port.onmessage = ({ data }) => {
      try {
        port.postMessage(answer(data));
      } catch (error) {
        crash(error);
      }
    };
    port.postMessage("{}");
  } catch (error) {
    crash(error);
  }
}
