// One state, and functions that draw it. A user's text reaches the page only as text nodes.
"use strict";

const $ = (id) => document.getElementById(id);
const range = (count) => [...Array(count).keys()];
let data = JSON.parse($("data").textContent);
let allHeads = range(data.colours.length);
const FAINTEST = 0.02; // a weaker line would not be seen
const HEADING_ROWS = 3; // the height of what stands above the first row of numbers
const host = window.frameElement ? parent : window; // a notebook or a lesson, where it lets us see it

// `pinned` and `pointed` are null or {side: "queries" | "keys", index}. A cell of the matrix adds `key`.
const state = { ...fromAddress(), pointed: null };
const kind = () => data.kinds[state.kind];
const subject = () => state.pointed ?? state.pinned;
const isMasked = (query, key) => state.kind === "decoder" && key > query && allHeads.every((head) => !weight(head, query, key));
const same = (a, b) => a?.side === b?.side && a?.index === b?.index;

// ---- The address, as in #kind=cross&layer=1&heads=0,2&view=matrix&queries=3

// What the address lacks, or this model does, is as the page was saved.
function fromAddress() {
  const given = new URLSearchParams(location.hash.slice(1));
  if (!given.has("kind")) return data.start;
  const pick = (name, values) => values.find((value) => String(value) === given.get(name));
  const kind = pick("kind", Object.keys(data.kinds)) ?? data.start.kind;
  const { layers } = data.kinds[kind];
  const heads = allHeads.filter((head) => given.get("heads")?.split(",").includes(String(head)));
  const tokens = ["queries", "keys"].map((side) => ({ side, index: pick(side, range(data.kinds[kind][side].length)) }));
  return {
    kind,
    layer: pick("layer", range(layers)) ?? Math.min(data.start.layer, layers - 1),
    heads: heads.length ? heads : data.start.heads,
    view: pick("view", ["lines", "matrix"]) ?? data.start.view,
    pinned: tokens.find((token) => token.index !== undefined) ?? null,
  };
}

function toAddress() {
  if (window !== top) return; // a frame has no address of its own
  const { kind, layer, heads, view, pinned } = state;
  const token = pinned ? `&${pinned.side}=${pinned.index}` : "";
  history.replaceState(null, "", `#kind=${kind}&layer=${layer}&heads=${heads}&view=${view}${token}`);
}

// ---- The weights

async function unpack() {
  const packed = Uint8Array.from(atob(data.weights), (sign) => sign.charCodeAt(0));
  const stream = new Blob([packed]).stream().pipeThrough(new DecompressionStream("deflate"));
  const bytes = new Uint8Array(await new Response(stream).arrayBuffer());
  const count = bytes.length / 2; // the low bytes, then the high ones
  const thousandths = new Uint16Array(count).map((_, place) => bytes[place] + 256 * bytes[count + place]);
  let start = 0;
  for (const each of Object.values(data.kinds)) {
    const size = each.layers * allHeads.length * each.queries.length * each.keys.length;
    each.thousandths = thousandths.subarray(start, (start += size));
  }
}

function weight(head, query, key, layer = state.layer) {
  const { thousandths, queries, keys } = kind();
  return thousandths[((layer * allHeads.length + head) * queries.length + query) * keys.length + key] / 1000;
}

const mean = (values) => values.reduce((sum, value) => sum + value, 0) / values.length;
const meanOfHeads = (query, key) => mean(state.heads.map((head) => weight(head, query, key)));
const opacity = (value) => value ** 0.7; // most weights are small, and need the range
const tint = (colour, alpha) => colour + Math.round(255 * alpha).toString(16).padStart(2, "0");

// ---- Building the parts

function element(tag, properties = {}, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

// Right-to-left text must not reorder the words around it.
const isolated = (text) => element("bdi", {}, text);

// A button that changes the state, and shows whether the state is the one that it stands for.
function choice(content, isChosen, change, head = null) {
  const made = element("button", { type: "button", isChosen, onclick: () => update(change()) }, content);
  if (head !== null) made.style.setProperty("--head", data.colours[head]);
  return made;
}

// A group is one stop for the Tab key, and arrows move inside it.
function withArrows(buttons, steps) {
  buttons.forEach((button, place) => {
    button.tabIndex = place ? -1 : 0;
    button.addEventListener("focus", () => buttons.forEach((other) => (other.tabIndex = other === button ? 0 : -1)));
    button.addEventListener("keydown", (event) => {
      const step = { ...steps, Home: -place, End: buttons.length - 1 - place }[event.key];
      if (step === undefined || event.altKey || event.ctrlKey || event.metaKey) return;
      event.preventDefault();
      buttons[place + step]?.focus();
    });
  });
  return buttons;
}

// From all heads, a click picks one. From then on it adds or removes one.
function toggled(head) {
  if (state.heads.length === allHeads.length) return [head];
  const heads = allHeads.filter((other) => state.heads.includes(other) !== (other === head));
  return heads.length ? heads : allHeads;
}

function buildControls() {
  const add = (id, buttons) => $(id).replaceChildren($(id).firstChild, ...withArrows(buttons, { ArrowLeft: -1, ArrowRight: 1 }));
  const options = { kind: Object.keys(data.kinds), view: ["lines", "matrix"] };
  for (const [id, values] of Object.entries(options)) {
    add(id, values.map((value) => choice(value, () => state[id] === value, () => ({ [id]: value }))));
  }
  $("kind").hidden = options.kind.length === 1;
  const heads = allHeads.map((head) => choice(head, () => state.heads.includes(head), () => ({ heads: toggled(head) }), head));
  heads.forEach((button) => button.classList.add("head"));
  add("heads", [choice("all", () => state.heads.length === allHeads.length, () => ({ heads: allHeads })), ...heads]);
}

function buildTokens() {
  for (const side of ["queries", "keys"]) {
    const buttons = kind()[side].map((label, index) => {
      const token = { side, index };
      const isPinned = () => same(state.pinned, token);
      return Object.assign(choice(isolated(label), isPinned, () => ({ pinned: isPinned() ? null : token })), {
        onpointerenter: () => point(token),
        onpointerleave: () => point(null),
        onfocus: (event) => event.target.matches(":focus-visible") && point(token),
        onblur: () => same(state.pointed, token) && point(null),
      });
    });
    $(side).replaceChildren(...withArrows(buttons, { ArrowUp: -1, ArrowDown: 1, ArrowLeft: -1, ArrowRight: 1 }));
  }
}

function paintThumbnail(canvas, layer, head) {
  const { queries, keys } = kind();
  const image = new ImageData(keys.length, queries.length);
  const rgb = [1, 3, 5].map((at) => parseInt(data.colours[head].slice(at, at + 2), 16));
  for (let cell = 0; cell < queries.length * keys.length; cell++) {
    image.data.set(rgb, 4 * cell);
    image.data[4 * cell + 3] = 255 * opacity(weight(head, 0, cell, layer));
  }
  canvas.getContext("2d").putImageData(image, 0, 0);
}

function thumbnail(layer, head) {
  const canvas = element("canvas", { width: kind().keys.length, height: kind().queries.length });
  (canvas.paint = () => paintThumbnail(canvas, layer, head))();
  const isChosen = () => state.layer === layer && state.heads.includes(head);
  const name = `layer ${layer}, head ${head}`;
  const made = choice(canvas, isChosen, () => ({ layer, heads: [head] }), head);
  return Object.assign(made, { className: "thumbnail", title: name, ariaLabel: name });
}

function headLabel(tag, head) {
  return element(tag, { style: `color: ${data.colours[head]}` }, head);
}

function buildOverview() {
  const columns = allHeads.length + 1;
  const layers = range(kind().layers); // the two stacks may differ
  const choices = layers.map((layer) => choice(layer, () => state.layer === layer, () => ({ layer })));
  $("layer").replaceChildren($("layer").firstChild, ...withArrows(choices, { ArrowLeft: -1, ArrowRight: 1 }));
  const buttons = layers.flatMap((layer) => [
    Object.assign(choice(`layer ${layer}`, () => state.layer === layer, () => ({ layer, heads: allHeads })), { className: "layer" }),
    ...allHeads.map((head) => thumbnail(layer, head)),
  ]);
  $("map").style.setProperty("--heads", allHeads.length);
  $("overview").replaceChildren(
    element("span", { className: "corner" }, "head"),
    ...allHeads.map((head) => headLabel("span", head)),
    ...withArrows(buttons, { ArrowLeft: -1, ArrowRight: 1, ArrowUp: -columns, ArrowDown: columns }),
  );
}

// ---- Drawing the state

const themed = (name) => getComputedStyle(document.documentElement).getPropertyValue(name).trim();
const rowHeight = () => parseFloat(themed("--row"));

function blankCanvas(width, height) {
  const canvas = $("drawing");
  const scale = Math.min(devicePixelRatio, Math.sqrt(16e6 / (width * height))); // phones refuse a larger canvas
  Object.assign(canvas, { width: Math.round(width * scale), height: Math.round(height * scale) });
  canvas.style.cssText = `width: ${width}px; height: ${height}px`;
  const pen = canvas.getContext("2d");
  pen.scale(scale, scale);
  return pen;
}

function drawLines() {
  const { queries, keys } = kind();
  const row = rowHeight();
  const labels = ["queries", "keys"].reduce((sum, side) => sum + widestLabel(side), 0);
  const width = Math.max(90, Math.min(400, document.body.clientWidth - 40) - labels);
  const pen = blankCanvas(width, row * Math.max(queries.length, keys.length));
  const chosen = (side) => (subject()?.side === side ? [subject().index] : range(kind()[side].length));
  const lines = [];
  state.heads.forEach((head, place) => {
    // Side by side, so that heads that agree do not hide each other.
    const middle = row / 2 + (place - (state.heads.length - 1) / 2) * Math.min(3, (0.6 * row) / state.heads.length);
    for (const query of chosen("queries")) {
      for (const key of chosen("keys")) {
        const value = weight(head, query, key);
        if (value >= FAINTEST) lines.push({ head, value, from: query * row + middle, to: key * row + middle });
      }
    }
  });
  for (const { head, value, from, to } of lines.sort((a, b) => a.value - b.value)) {
    pen.strokeStyle = tint(data.colours[head], subject() ? opacity(value) : value);
    pen.lineWidth = 1 + 2.2 * value;
    pen.beginPath();
    pen.moveTo(0, from);
    pen.bezierCurveTo(0.3 * width, from, 0.7 * width, to, width, to);
    pen.stroke();
  }
}

function widestLabel(side) {
  const lengths = [...$(side).querySelectorAll("bdi")].map((label) => Math.max(label.offsetWidth, label.offsetHeight));
  return Math.max(...lengths) + 15;
}

function drawMatrix() {
  const { queries, keys } = kind();
  const cell = rowHeight();
  const pen = blankCanvas(cell * keys.length, cell * queries.length);
  const colour = state.heads.length === 1 ? data.colours[state.heads[0]] : themed("--ink");
  const masked = themed("--panel");
  for (const query of queries.keys()) {
    for (const key of keys.keys()) {
      pen.fillStyle = isMasked(query, key) ? masked : tint(colour, opacity(meanOfHeads(query, key)));
      pen.fillRect(key * cell, query * cell, cell, cell);
    }
  }
}

function drawCursor() {
  const token = state.view === "matrix" && subject();
  $("cursor").hidden = !token;
  if (!token) return;
  const [start, size] = [`${token.index * rowHeight()}px`, `${rowHeight()}px`];
  const isRow = token.side === "queries";
  $("cursor").style.cssText = isRow ? `inset: ${start} 0 auto; height: ${size}` : `inset: 0 auto 0 ${start}; width: ${size}`;
}

// One token's weights, a column for each head. With no token, the mean over all queries.
function drawNumbers() {
  const token = subject();
  const { queries, keys } = kind();
  const ofKey = token?.side === "keys";
  const cell = (head, place) => {
    const [query, key] = ofKey ? [place, token.index] : [token?.index, place];
    if (token && isMasked(query, key)) return element("td", { className: "weak", title: "masked" }, "\u2013");
    const value = token ? weight(head, query, key) : mean(queries.map((_, each) => weight(head, each, key)));
    const style = `background: ${tint(data.colours[head], 0.8 * opacity(value))}`;
    const [, zero, rest] = value.toFixed(3).match(/(0?)(.*)/);
    return element("td", { style, className: value < FAINTEST ? "weak" : "" }, element("span", { className: "zero" }, zero), rest);
  };
  const rows = (ofKey ? queries : keys).map((label, place) =>
    element("tr", { className: place === token?.key ? "active" : "" },
      element("th", { scope: "row" }, isolated(label)), ...state.heads.map((head) => cell(head, place))));
  const labels = Math.max(48, widestLabel("queries"), widestLabel("keys"));
  const corner = element("th", { className: "corner", style: `min-width: ${labels}px` }, "head");
  const heading = element("tr", {}, corner, ...state.heads.map((head) => headLabel("th", head)));
  $("numbers").replaceChildren(element("thead", {}, heading), element("tbody", {}, ...rows));
  // Room for the largest table, so that what follows stays under the pointer.
  $("readout").style.setProperty("--table", `calc(${labels}px + ${allHeads.length} * var(--column))`);
  $("readout").style.minHeight = `${(HEADING_ROWS + Math.max(queries.length, keys.length)) * rowHeight()}px`;
}

function nameSubject() {
  const token = subject();
  const [before, after, detail] =
    !token ? ["Mean of all queries", "", "Point at a token for its own weights."]
    : token.side === "keys" ? ["Attention to ", "", "Each query's weight on this key."]
    : kind().predicts ? ["Predicting ", "", "Each head's weights add up to 1."]
    : ["", " attends to", "Each head's weights add up to 1."];
  const name = token ? ["\u201c", isolated(kind()[token.side][token.index]), "\u201d"] : [];
  $("subject").replaceChildren(before, ...name, after);
  $("detail").textContent = detail;
}

function markTokens() {
  const token = subject();
  for (const side of ["queries", "keys"]) {
    [...$(side).children].forEach((button, index) => {
      const across = token && token.side !== side;
      const pair = side === "keys" ? [token?.index, index] : [index, token?.index];
      button.classList.toggle("active", same(token, { side, index }) || (side === "keys" && token?.key === index));
      button.classList.toggle("masked", Boolean(across) && isMasked(...pair));
    });
  }
}

function point(token) {
  state.pointed = token;
  markTokens();
  drawCursor();
  drawNumbers();
  nameSubject();
  if (state.view === "lines") drawLines();
}

// ---- Keeping a pinned token's numbers on the screen

// A frame may go on above the top of the screen, and below its foot.
const screenTop = () => (window.frameElement ? -frameElement.getBoundingClientRect().top : 0);
const box = (part) => part.getBoundingClientRect();

function measureScreen() {
  const below = innerHeight - screenTop() - host.innerHeight;
  document.body.style.cssText = `--sheet: ${Math.round(host.innerHeight / 2)}px; --below: ${Math.max(0, below)}px`;
}

// The numbers stay where they are if that is beside the drawing, and in view. Otherwise they move to a
// sheet at the foot of the screen. This is measured, since it depends on the heads and on the sentence.
function placeNumbers() {
  const cells = [...$("numbers").querySelectorAll("td")];
  const value = (cell) => Number(cell.textContent) || 0;
  const largest = cells.reduce((best, cell) => (value(cell) > value(best) ? cell : best));
  const { left, top } = box($("readout"));
  const bottom = top + (HEADING_ROWS + largest.parentElement.rowIndex) * rowHeight();
  const canStay = left > box($("title")).right && top >= screenTop() && bottom <= screenTop() + host.innerHeight;
  document.body.classList.toggle("sheet", Boolean(state.pinned) && !canStay);
  const pane = $("numbers").parentElement;
  pane.scrollTo(0, 0);
  if (state.pinned) pane.scrollTo(box(largest).right - box(pane).right, box(largest).top - box(pane).top - pane.clientHeight / 2);
}

// After a reload the token may be far down the page, and after a click the sheet may cover it.
function showPinned() {
  const token = $(state.pinned.side).children[state.pinned.index];
  token.scrollIntoView({ block: "nearest", inline: "nearest" });
  placeNumbers();
  const [own, sheet] = [box(token), box($("sheet"))];
  if (document.body.classList.contains("sheet") && own.right > sheet.left) host.scrollBy(0, Math.max(0, own.bottom + 8 - sheet.top));
}

function update(changes = {}) {
  const isNewKind = (changes.kind ?? state.kind) !== state.kind;
  Object.assign(state, changes);
  if (isNewKind) {
    Object.assign(state, { pinned: changes.pinned ?? null, pointed: null });
    state.layer = Math.min(state.layer, kind().layers - 1);
    buildTokens();
    buildOverview();
  }
  for (const button of document.querySelectorAll("button")) {
    if (button.isChosen) button.setAttribute("aria-pressed", button.isChosen());
  }
  const isMatrix = state.view === "matrix";
  const { title, roles } = kind();
  const heads = state.heads.length === 1 ? `, head ${state.heads[0]}` : isMatrix ? `, mean of ${state.heads.length} heads` : "";
  const [from, to] = isMatrix ? ["Rows", "Columns"] : ["Left", "Right"];
  $("title").textContent = `${title}, layer ${state.layer}${heads}`;
  $("explanation").textContent = `${from}: each ${roles.queries}. ${to}: the ${roles.keys}.`;
  $("stage").className = state.view;
  if (isMatrix) drawMatrix();
  point(state.pointed);
  measureScreen();
  if (changes.pinned) showPinned();
  else placeNumbers();
  if (Object.keys(changes).length) toAddress();
}

// The lab calls this as its model learns. While only the weights change, the buttons stay under the pointer.
function show(next) {
  const layout = ({ colours, kinds }) => JSON.stringify([colours, kinds], (name, value) => (name === "thousandths" ? 0 : value));
  const isNewLayout = layout(next) !== layout(data);
  [data, allHeads] = [next, range(next.colours.length)];
  if (isNewLayout) {
    Object.assign(state, next.start, { kind: state.kind in next.kinds ? state.kind : next.start.kind, view: state.view, pointed: null });
    build();
  }
  for (const canvas of $("overview").querySelectorAll("canvas")) canvas.paint();
  update();
}

function build() {
  buildControls();
  buildTokens();
  buildOverview();
}

// ---- Listening

function cellAt(event) {
  const place = (offset, labels) => Math.max(0, Math.min(labels.length - 1, Math.floor(offset / rowHeight())));
  return { side: "queries", index: place(event.offsetY, kind().queries), key: place(event.offsetX, kind().keys) };
}

function listenToMatrix() {
  $("drawing").onpointermove = (event) => {
    if (state.view !== "matrix") return;
    const cell = cellAt(event);
    if (!same(cell, state.pointed) || cell.key !== state.pointed.key) point(cell);
    const value = isMasked(cell.index, cell.key) ? "masked" : meanOfHeads(cell.index, cell.key).toFixed(3);
    $("tip").replaceChildren(isolated(kind().queries[cell.index]), " \u2192 ", isolated(kind().keys[cell.key]), `  ${value}`);
    $("tip").hidden = false;
    const left = Math.min(event.clientX + 14, innerWidth - $("tip").offsetWidth - 4);
    $("tip").style.cssText = `left: ${left}px; top: ${event.clientY + 16}px`;
  };
  $("drawing").onpointerleave = () => {
    $("tip").hidden = true;
    point(null);
  };
  $("drawing").onclick = (event) => {
    const cell = state.view === "matrix" ? cellAt(event) : null;
    update({ pinned: same(cell, state.pinned) && cell?.key === state.pinned?.key ? null : cell });
  };
}

// In a notebook, the page follows the notebook: light text there means a dark theme.
function prefersDark() {
  if (!window.frameElement) return matchMedia("(prefers-color-scheme: dark)").matches;
  const channels = parent.getComputedStyle(frameElement).color.match(/[\d.]+/g) ?? [];
  return mean(channels.slice(0, 3).map(Number)) > 140;
}

function setTheme(dark) {
  document.documentElement.dataset.theme = dark ? "dark" : "light";
  if (!$("problem")) update();
}

// A host switches theme by changing an attribute. Its other changes must not undo our own switch.
function followTheme() {
  let wasDark = prefersDark();
  const follow = () => prefersDark() !== wasDark && setTheme((wasDark = !wasDark));
  host.matchMedia("(prefers-color-scheme: dark)").addEventListener("change", follow);
  for (const node of [host.document.documentElement, host.document.body]) {
    new MutationObserver(follow).observe(node, { attributes: true });
  }
}

async function start() {
  setTheme(prefersDark());
  $("problem").hidden = true;
  try {
    await unpack();
  } catch (error) {
    $("problem").hidden = false;
    throw error;
  }
  $("problem").remove();
  document.querySelector("main").hidden = false;
  build();
  listenToMatrix();
  update();
  if (state.pinned && window === top) {
    history.scrollRestoration = "manual"; // or the browser would scroll back to where it was
    showPinned();
  }

  $("theme").onclick = () => setTheme(document.documentElement.dataset.theme !== "dark");
  followTheme();
  $("close").onclick = () => update({ pinned: null, pointed: null });
  addEventListener("hashchange", () => update(fromAddress()));
  addEventListener("keydown", (event) => event.key === "Escape" && update({ pinned: null, pointed: null }));
  addEventListener("resize", () => update());
  if (window.frameElement) {
    host.addEventListener("scroll", measureScreen, true);
    // In the next frame, since resizing what is being observed counts as an error.
    const fit = () => {
      frameElement.style.height = `${Math.ceil(document.body.getBoundingClientRect().height)}px`;
      measureScreen();
    };
    new ResizeObserver(() => requestAnimationFrame(fit)).observe(document.body);
    fit();
  }
}

start();
