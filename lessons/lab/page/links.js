// A view, {task, seed, experiment, edits}, in the part of an address that no server sees.
import { deflateSync, inflateSync, strFromU8, strToU8 } from "fflate";

const MOST_BYTES = 300_000;

export function toLink(view) {
  const text = strToU8(JSON.stringify(view));
  if (text.length >= MOST_BYTES) throw new Error(`A link can hold ${MOST_BYTES / 1000} kB of code, and this is more.`);
  const packed = btoa(strFromU8(deflateSync(text, { level: 9 }), true));
  return `${location.origin}${location.pathname}#view=${packed.replaceAll("+", "-").replaceAll("/", "_").replaceAll("=", "")}`;
}

// A link may name only the editor's files, since no other would be shown before it runs.
export function fromLink(packed) {
  const bytes = strToU8(atob(packed.slice(0, MOST_BYTES).replaceAll("-", "+").replaceAll("_", "/")), true);
  const { task, seed, experiment, edits } = JSON.parse(strFromU8(inflateSync(bytes, { out: new Uint8Array(MOST_BYTES) })));
  const isEdit = ([name, text]) => Object.hasOwn(LAB.files, name) && typeof text === "string";
  if (!Object.hasOwn(LAB.tasks, task) || !Number.isInteger(seed) || !Object.entries(edits).every(isEdit)) throw new Error();
  return { task, seed, experiment: Object.hasOwn(LAB.experiments, experiment) ? experiment : "", edits };
}
