// The lab: a task, the editor's files, and runs of the model that they make.
import { addCurve, drawCurves, hasCurve, showCurves } from "./curves.js";
import { createEditor } from "./editor.js";
import { fromLink, toLink } from "./links.js";
import { openAttention, showAttention, showSamples } from "./outputs.js";
import { $, element, openPage, say, saved } from "./page.js";
import { isBusy, run, startPython } from "./python.js";

const NAMES = Object.keys(LAB.files);
const byName = (textOf) => Object.fromEntries(NAMES.map((name) => [name, textOf(name)]));

let store = saved; // a page that a link opened gets one of its own, and so never touches the visitor's work
let editor, opened, trainedTask;
let experiment = ""; // each has its own edits, so that a click on one loses none of the visitor's

const isGuest = () => store !== saved;
const baselineOf = (name) => LAB.experiments[experiment]?.baseline[name] ?? LAB.files[name].text;
const firstTextOf = (name) => LAB.experiments[experiment]?.edited[name] ?? baselineOf(name);
const textOf = (name) => store.get(`lab/${experiment}/${name}`) ?? firstTextOf(name);
const editedNames = () => NAMES.filter((name) => textOf(name) !== baselineOf(name));
const shortName = (name) => name.split("/").pop();

// ---- The editor

function write(name, text) {
  store.set(`lab/${experiment}/${name}`, text === firstTextOf(name) ? null : text);
  say("", "", "gradients");
  $("link").hidden = true;
  markTabs();
}

function markTabs() {
  for (const tab of $("files").children) {
    tab.ariaPressed = tab.value === opened;
    tab.classList.toggle("edited", textOf(tab.value) !== LAB.files[tab.value].text);
  }
}

function openFile(name) {
  const { text, opensAt } = LAB.files[(opened = name)];
  const wraps = isGuest(); // so that none of a link's code is out of sight
  editor.open({ key: `${experiment}/${name}`, name, original: text, opensAt, wraps, read: () => textOf(name), write: (text) => write(name, text) });
  $("path").textContent = name;
  markTabs();
}

function showError(error) {
  let [name, line] = error.places?.find(([name]) => NAMES.includes(name)) ?? [];
  if (!name && error.message.includes("backward function of attention")) {
    [name, line] = [NAMES[0], textOf(NAMES[0]).split("def backward")[0].split("\n").length]; // it returned, so it has no frame
  }
  const cure = error.message.startsWith("ImportError") ? " Was something deleted? Undo that, or reset its file." : "";
  const text = name ? `${shortName(name)}, line ${line}: ${error.message}${cure}` : error.message + cure;
  for (const id of ["status", "gradients"]) say(text, "bad", id); // on a phone, only one is in sight
  if (!name || editor.hasTyped()) return;
  openFile(name);
  editor.markError(line, error.message);
}

// ---- Training

async function loadEdits(ask, task, files, answers = {}) {
  await ask("load", { ...files, ...answers });
  const used = Object.keys(answers).length ? await ask("use_answers") : [];
  const { fits, text } = await ask("check_gradients", task);
  say(text, fits ? "good" : "bad", "gradients");
  return used;
}

async function trainOnce(ask, task, seed, curve) {
  trainedTask = null;
  const { steps, parameters } = await ask("start", task, seed);
  const [start, shown] = [performance.now(), addCurve({ ...curve, steps })];
  trainedTask = task;
  say(`Training ${curve.label}, with ${parameters.toLocaleString("en")} weights…`);
  while (shown.losses.length < steps) {
    const { losses, right, tests, samples, attention } = await ask("train");
    shown.losses.push(...losses);
    shown.score = `${right} of ${tests}`;
    $("step").textContent = `step ${shown.losses.length} of ${steps}`;
    $("score").textContent = `${shown.score} exactly right`;
    $("input").placeholder = samples[0][0].join(LAB.tasks[task].space);
    drawCurves();
    showSamples(task, samples);
    showAttention(task, attention);
  }
  say(`Trained for ${steps} steps in ${((performance.now() - start) / 1000).toFixed(1)} s. It gets ${shown.score} exactly right.`);
}

function answers() {
  const written = LAB.exercises.filter(({ file, ops }) => ops.length && saved.get(file) !== null);
  if (!written.length) throw new Error("You have written no exercise yet. Write one, or untick the box.");
  return Object.fromEntries(written.map(({ file }) => [file, saved.get(file)]));
}

// The visitor's files without the experiment's edit, so that their other changes are in both runs.
function baselineFor(files, chosen) {
  const text = files[chosen.file];
  return { ...files, [chosen.file]: text.includes(chosen.new) ? text.replace(chosen.new, chosen.old) : baselineOf(chosen.file) };
}

function train() {
  if (!$("seed").reportValidity()) return;
  const [task, seed, files] = [$("task").value, $("seed").valueAsNumber, byName(textOf)];
  const [chosen, usesAnswers] = [LAB.experiments[experiment], $("mine").checked && !isGuest()];
  const baseline = chosen && baselineFor(files, chosen);
  const changes = chosen
    ? [files[chosen.file].includes(chosen.new) ? chosen.title.replace(/^./, (first) => first.toLowerCase()) : `edited ${shortName(chosen.file)}`]
    : editedNames().map((name) => `edited ${shortName(name)}`);
  const named = (label) => `${label}${seed ? `, seed ${seed}` : ""}`;
  editor.clearErrors();
  run(async (ask) => {
    say("Getting ready…");
    say("", "", "output");
    const key = JSON.stringify([baseline, seed]);
    if (baseline && !hasCurve((curve) => curve.key === key)) {
      await ask("load", baseline);
      await trainOnce(ask, task, seed, { label: named("the baseline"), isBaseline: true, key });
    }
    const used = await loadEdits(ask, task, files, usesAnswers ? answers() : {});
    if (usesAnswers && !used.length) throw new Error("None of your ops passes its checks yet. Finish one, or untick the box.");
    const label = [...changes, ...used.map((name) => `your ${name}`)].join(", ") || "the library's model";
    await trainOnce(ask, task, seed, { label: named(label) });
  }, showError);
}

function checkGradients() {
  if (isBusy()) return say("Python is busy. Wait for it, or press Stop.", "", "gradients");
  const [task, files] = [$("task").value, byName(textOf)];
  editor.clearErrors();
  run(async (ask) => {
    say("Checking…");
    await loadEdits(ask, task, files);
    say("");
  }, showError);
}

function tryInput(event) {
  event.preventDefault();
  const complain = (error) => say(error.message, "bad", "output");
  if (isBusy()) return say("It is still training. Wait for it, or press Stop.", "", "output");
  run(async (ask) => {
    if (!trainedTask) throw new Error("Train a model first.");
    const { output, note, attention } = await ask("try_input", $("input").value || $("input").placeholder);
    say(`→ ${output.join(LAB.tasks[trainedTask].space) || "(nothing)"}\n${note}`, "", "output");
    showAttention(trainedTask, attention);
  }, complain);
}

// ---- Choosing a view

// In the address, so that it is there after a reload, or after Back.
function rememberView() {
  $("link").hidden = true;
  if (!isGuest()) history.replaceState(null, "", `#${new URLSearchParams({ task: $("task").value, experiment })}`);
}

function clearResults() {
  rememberView();
  run(async () => {
    trainedTask = null;
    showCurves([]);
    for (const id of ["step", "score", "samples", "output", "status"]) $(id).replaceChildren();
    Object.assign($("input"), { value: "", placeholder: "" });
    $("attention").hidden = true;
  });
}

function choose(name) {
  const chosen = LAB.experiments[(experiment = name)];
  for (const button of $("experiments").querySelectorAll("button")) button.ariaPressed = button.value === name;
  $("about").hidden = !chosen;
  if (chosen) {
    $("task").value = chosen.task;
    $("mine").checked = false;
    $("about").replaceChildren(element("p", {}, chosen.see), element("del", {}, chosen.old), element("ins", {}, chosen.new));
  }
  say("", "", "gradients");
  openFile(editedNames()[0] ?? NAMES[0]);
  clearResults();
}

function share() {
  const edits = Object.fromEntries(NAMES.filter((name) => textOf(name) !== firstTextOf(name)).map((name) => [name, textOf(name)]));
  try {
    $("link").value = toLink({ task: $("task").value, seed: $("seed").valueAsNumber || 0, experiment, edits });
  } catch (error) {
    return say(error.message, "bad");
  }
  $("link").hidden = false;
  $("link").select();
  navigator.clipboard?.writeText($("link").value).then(() => say("The link is copied."), () => {});
}

function openLink(view) {
  store = new Map(Object.entries(view.edits).map(([name, text]) => [`lab/${view.experiment}/${name}`, text.replace(/\r\n?/g, "\n")]));
  document.body.classList.add("guest");
  choose(view.experiment);
  $("about").hidden ||= Object.keys(view.edits).length > 0; // its sentence is not about these edits
  [$("task").value, $("seed").value] = [view.task, view.seed];
  $("changed").textContent = NAMES.filter((name) => textOf(name) !== LAB.files[name].text).map(shortName).join(", ") || "no file";
}

function openAddress() {
  const given = new URLSearchParams(location.hash.slice(1));
  if (given.has("view")) {
    try {
      return openLink(fromLink(given.get("view")));
    } catch {
      $("damaged").hidden = false;
    }
  }
  choose(Object.hasOwn(LAB.experiments, given.get("experiment")) ? given.get("experiment") : "");
  if (Object.hasOwn(LAB.tasks, given.get("task"))) $("task").value = given.get("task");
  rememberView();
  $("mine").checked = given.has("mine");
  if (given.has("mine")) train();
}

openPage(() => {
  startPython();
  openAttention();
  editor = createEditor(train);
  const button = (value, text, onclick) => element("button", { type: "button", value, onclick }, text);
  $("task").append(...Object.entries(LAB.tasks).map(([value, { title }]) => element("option", { value }, title)));
  $("files").append(...NAMES.map((name) => button(name, shortName(name), () => openFile(name))));
  $("experiments").append(
    button("", "None", () => choose("")),
    ...Object.entries(LAB.experiments).map(([name, { title }]) => button(name, title, () => (choose(name), train()))),
  );
  $("task").onchange = () => (($("about").hidden = $("task").value !== LAB.experiments[experiment]?.task), clearResults());
  $("train").onclick = train;
  $("train-too").onclick = () => (train(), $("status").scrollIntoView({ block: "nearest" }));
  $("seed").oninput = rememberView;
  $("check").onclick = checkGradients;
  $("try").onsubmit = tryInput;
  $("share").onclick = share;
  $("reset").onclick = () => (write(opened, firstTextOf(opened)), editor.refresh(), editor.focus());
  addEventListener("storage", () => isGuest() || (editor.refresh(), markTabs()));
  addEventListener("hashchange", () => location.reload()); // a link's code gets a Python that has seen nothing
  openAddress();
});
