// The exercises: written here, kept in the browser, and checked by the code of a pack's check.py.
import { strFromU8, strToU8, zipSync } from "fflate";

import { createEditor } from "./editor.js";
import { $, element, openPage, say, saved } from "./page.js";
import { restart, run, startPython } from "./python.js";

const MOST_BYTES = 5e6; // of the files that are loaded at once
const STATUSES = { passed: "passed", failed: "failed", blank: "not written yet", flagged: "flagged" };

let editor, opened;

const textOf = ({ file, blank }) => saved.get(file) ?? blank;

function write(exercise, text) {
  saved.set(exercise.file, text === exercise.blank ? null : text);
  showMarks();
}

// ---- Checking

function showMarks() {
  const checked = (exercise) => JSON.parse(saved.get(`marks/${exercise.name}`));
  LAB.exercises.forEach((exercise, place) => {
    const [tab, last] = [$("files").children[place], checked(exercise)];
    const isCurrent = last?.text === textOf(exercise);
    tab.ariaPressed = exercise === opened;
    tab.lastChild.textContent = isCurrent ? `${last.mark.points}/${last.mark.max_points}` : "";
    tab.classList.toggle("edited", !isCurrent && textOf(exercise) !== exercise.blank);
  });
  const last = checked(opened);
  $("marks").classList.toggle("stale", last?.text !== textOf(opened));
  $("marks").replaceChildren(...(last ? [...last.mark.notes.map((note) => element("pre", { className: "bad" }, note)), ...last.mark.parts.map(partMark)] : []));
  const passes = (op) => last.mark.parts.every(({ name, status }) => name.split(":")[0] !== op || status === "passed");
  const usable = last?.text === textOf(opened) ? opened.ops.filter(passes) : [];
  Object.assign($("use"), { hidden: !usable.length, textContent: `Train with my ${usable.join(" and ").replace("masked_", "")}` });
}

function partMark({ name, points, max_points, status, message, hint }) {
  return element("div", { className: status },
    element("h3", {}, element("code", {}, name), element("span", {}, `${STATUSES[status]}, ${points} of ${max_points}`)),
    hint && element("p", {}, `Hint: ${hint}`),
    message && element("pre", { tabIndex: 0 }, message));
}

function check() {
  const [exercise, text] = [opened, textOf(opened)];
  run(async (ask) => {
    say("Checking…");
    editor.clearErrors();
    await ask("load", { [exercise.file]: text });
    const mark = await ask("check_exercise", exercise.name);
    restart(); // as with check.py, what this answer did to Python must not help the next
    saved.set(`marks/${exercise.name}`, JSON.stringify({ text, mark }));
    say(`${exercise.name}: ${mark.points} of ${mark.max_points} points.`, mark.points === mark.max_points ? "good" : "");
    showMarks();
    const messages = [...mark.notes, ...mark.parts.map((part) => part.message)];
    const error = messages.map((message) => message.match(`(.*\\s*)${exercise.name}.py, line (\\d+).*`)).find(Boolean);
    if (error && exercise === opened && !editor.hasTyped()) editor.markError(Number(error[2]), error[0]);
  });
}

// ---- Files

function download(name, content) {
  element("a", { download: name, href: URL.createObjectURL(new Blob([content])) }).click();
}

function downloadAll() {
  const begun = LAB.exercises.filter((exercise) => exercise === opened || textOf(exercise) !== exercise.blank);
  download("exercises.zip", zipSync(Object.fromEntries(begun.map((exercise) => [exercise.file, strToU8(textOf(exercise))]))));
}

// The grader's own code reads them, so this takes whatever can be handed in.
function load() {
  const files = [...$("upload").files];
  $("upload").value = ""; // so that the same file can be chosen again
  run(async (ask) => {
    if (files.reduce((sum, file) => sum + file.size, 0) > MOST_BYTES) throw new Error(`That is more than ${MOST_BYTES / 1e6} MB. Choose only your exercises.`);
    say("Reading…");
    const encode = async (file) => [file.name, btoa(strFromU8(new Uint8Array(await file.arrayBuffer()), true))];
    const { texts, notes } = await ask("read_files", Object.fromEntries(await Promise.all(files.map(encode))));
    const found = LAB.exercises.filter(({ name, blank }) => texts[name]?.trim() && texts[name] !== blank);
    const names = (exercises) => exercises.map(({ name }) => name).join(", ");
    if (!found.length) throw new Error(["No answer was found in that, so nothing was changed.", ...notes].join(" "));
    const replaced = found.filter((exercise) => ![exercise.blank, texts[exercise.name]].includes(textOf(exercise)));
    if (replaced.length && !confirm(`Replace your work on ${names(replaced)}? That cannot be undone.`)) return say("Nothing was changed.");
    for (const exercise of found) write(exercise, texts[exercise.name]);
    if (!found.includes(opened)) location.hash = found[0].name.slice(0, 4);
    editor.refresh();
    say([`Loaded ${names(found)}.`, ...notes].join(" "));
  });
}

function openAddress() {
  const exercise = (opened = LAB.exercises.find(({ name }) => name.startsWith(location.hash.slice(1))) ?? LAB.exercises[0]);
  editor.open({ key: exercise.name, name: exercise.file, wraps: true, read: () => textOf(exercise), write: (text) => write(exercise, text) });
  $("path").textContent = exercise.file;
  Object.assign($("lesson"), { hidden: !exercise.lesson, href: exercise.lesson });
  showMarks();
}

openPage(() => {
  startPython();
  editor = createEditor(check);
  for (const { name, title } of LAB.exercises) {
    const onclick = () => (location.hash = name.slice(0, 4));
    $("files").append(element("button", { type: "button", onclick }, title, " ", element("b")));
  }
  $("rules").textContent = LAB.rules;
  $("check").onclick = check;
  $("save").onclick = () => download(`${opened.name}.py`, textOf(opened));
  $("save-all").onclick = downloadAll;
  $("load").onclick = () => $("upload").click();
  $("upload").onchange = load;
  $("reset").onclick = () => confirm(`Delete your work on ${opened.name}?`) && (write(opened, opened.blank), editor.refresh());
  addEventListener("storage", () => (editor.refresh(), showMarks()));
  addEventListener("hashchange", openAddress);
  openAddress();
});
