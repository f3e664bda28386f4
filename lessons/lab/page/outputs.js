// What the model writes, and what it attends to.
import { $, element } from "./page.js";

// The attention page has a window to itself. Here it needs only its controls and its maps.
const COMPACT = `header, footer { display: none } body { padding: 0 2px 4px } nav { margin: 0 0 8px; padding: 0; border: 0; gap: 6px 16px }
  main { gap: 14px } #stage.matrix { min-width: 200px; padding-top: 0 } #readout { order: 1 } .sheet #sheet { margin-left: 0 }`;

export function showSamples(task, samples) {
  const { space } = LAB.tasks[task];
  const rows = samples.map(([source, target, output]) => {
    const marked = output.flatMap((token, place) => [token === target[place] ? token : element("mark", {}, token), space]);
    if (output.length < target.length) marked.push(element("mark", {}, "(it stops early)"));
    const isRight = output.join() === target.join();
    return element("li", { className: isRight ? "right" : "wrong" },
      element("span", {}, source.join(space)), element("span", { title: `The right output is: ${target.join(space)}` }, ...marked));
  });
  $("samples").replaceChildren(...rows);
}

export function showAttention(task, kinds) {
  const frame = $("attention");
  const names = Object.keys(LAB.tasks[task].kinds).filter((name) => kinds[name]);
  frame.hidden = !names.length || !frame.contentWindow.show;
  if (frame.hidden) return;
  const { layers, queries, keys, thousandths } = kinds[names[0]];
  const heads = Array.from({ length: thousandths.length / (layers * queries.length * keys.length) }, (_, head) => head);
  frame.contentWindow.show({
    colours: heads.map((head) => LAB.colours[head % LAB.colours.length]),
    kinds: Object.fromEntries(names.map((name) => [name, { ...kinds[name], ...LAB.tasks[task].kinds[name] }])),
    start: { kind: names.at(-1), layer: 0, heads, view: "matrix", pinned: null },
  });
}

export function openAttention() {
  $("attention").onload = ({ target }) => target.contentDocument.head.append(element("style", {}, COMPACT));
  $("attention").src = "attention.html";
}
