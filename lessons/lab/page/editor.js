// One editor for several files. Each keeps its own history, so a reset or a loaded file can be undone.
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
  let file;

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
          if (docChanged && !transactions.some((one) => one.annotation(notTyped))) write(state.doc.toString());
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

  // Scroll the editor alone. The page stays where it is.
  function reveal(position) {
    view.dispatch({ selection: { anchor: position } });
    const scroll = () => (view.scrollDOM.scrollTop = view.lineBlockAt(Math.min(position, view.state.doc.length)).top - 80);
    view.requestMeasure({ read() {}, write: () => (scroll(), requestAnimationFrame(scroll)) }); // wrapped lines are measured late
  }

  return {
    refresh,
    open(next) {
      if (file) states.set(file.key, view.state);
      file = next;
      view.setState(states.get(file.key) ?? stateOf(file));
      refresh();
      const change = getChunks(view.state)?.chunks[0];
      reveal(change?.fromB ?? Math.max(0, view.state.doc.toString().indexOf(file.opensAt ?? "")));
    },
    markError(number, message) {
      const line = view.state.doc.line(Math.max(1, Math.min(number, view.state.doc.lines)));
      view.dispatch(setDiagnostics(view.state, [{ from: line.from, to: line.to, severity: "error", message }]));
      reveal(line.from);
    },
    clearErrors() {
      for (const [key, state] of states) states.set(key, state.update(setDiagnostics(state, [])).state);
      view.dispatch(setDiagnostics(view.state, []));
    },
  };
}
