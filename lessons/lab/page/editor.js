// One editor for several files. Each keeps its own history of changes.
import { indentWithTab, isolateHistory } from "@codemirror/commands";
import { python } from "@codemirror/lang-python";
import { indentUnit, syntaxHighlighting } from "@codemirror/language";
import { setDiagnostics } from "@codemirror/lint";
import { getChunks, unifiedMergeView } from "@codemirror/merge";
import { Annotation, EditorState, Prec } from "@codemirror/state";
import { EditorView, keymap } from "@codemirror/view";
import { classHighlighter } from "@lezer/highlight";
import { basicSetup } from "codemirror";

import { $ } from "./page.js";

const notTyped = Annotation.define();

// A file is {key, name, wraps, read(), write(text)}. If it has an `original`, the lines that differ are marked.
export function createEditor(onRun) {
  const view = new EditorView({ parent: $("editor") });
  const states = new Map();
  let file, hasTyped;

  const stateOf = ({ name, read, write, original, wraps }) =>
    EditorState.create({
      doc: read(),
      extensions: [
        Prec.high(keymap.of([{ key: "Mod-Enter", run: () => (onRun(), true) }, indentWithTab])),
        basicSetup,
        python(),
        indentUnit.of("    "),
        syntaxHighlighting(classHighlighter),
        wraps ? EditorView.lineWrapping : [],
        EditorView.contentAttributes.of({ "aria-label": name }),
        original === undefined ? [] : unifiedMergeView({ original, mergeControls: false }),
        EditorView.updateListener.of(({ docChanged, transactions, state }) => {
          if (!docChanged || transactions.some((one) => one.annotation(notTyped))) return;
          hasTyped = true;
          write(state.doc.toString());
        }),
      ],
    });

  // After the file was written from elsewhere, such as another tab.
  function refresh() {
    const [shown, text] = [view.state.doc.toString(), file.read()];
    if (shown === text) return;
    const annotations = [notTyped.of(true), isolateHistory.of("full")];
    view.dispatch({ changes: { from: 0, to: shown.length, insert: text }, annotations });
  }

  // Scroll the editor alone. The page stays where it is, and so does the cursor.
  function reveal(position) {
    const scroll = () => (view.scrollDOM.scrollTop = view.lineBlockAt(Math.min(position, view.state.doc.length)).top - 80);
    view.requestMeasure({ read() {}, write: () => (scroll(), requestAnimationFrame(scroll)) }); // wrapped lines are measured late
  }

  return {
    refresh,
    focus: () => view.focus(),
    open(next) {
      if (file) states.set(file.key, view.state);
      file = next;
      view.setState(states.get(file.key) ?? stateOf(file));
      refresh();
      const change = getChunks(view.state)?.chunks[0];
      const start = change?.fromB ?? Math.max(0, view.state.doc.toString().indexOf(file.opensAt ?? ""));
      if (!states.has(file.key)) view.dispatch({ selection: { anchor: start } });
      reveal(view.state.selection.main.head);
    },
    markError(number, message) {
      const line = view.state.doc.line(Math.max(1, Math.min(number, view.state.doc.lines)));
      view.dispatch(setDiagnostics(view.state, [{ from: line.from, to: line.to, severity: "error", message }]));
      reveal(line.from);
    },
    // An error in a text that has changed since `clearErrors` must not disturb the typing.
    hasTyped: () => hasTyped,
    clearErrors() {
      hasTyped = false;
      for (const [key, state] of states) states.set(key, state.update(setDiagnostics(state, [])).state);
      view.dispatch(setDiagnostics(view.state, []));
    },
  };
}
