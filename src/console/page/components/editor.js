// The GSQL editor, with highlighting and completion. The page loads this module and its library only for the Ask view.

import {
  acceptCompletion,
  autocompletion,
  bracketMatching,
  closeBrackets,
  closeBracketsKeymap,
  defaultKeymap,
  EditorView,
  HighlightStyle,
  history,
  historyKeymap,
  keymap,
  lineNumbers,
  SQLDialect,
  syntaxHighlighting,
  tags,
} from "../vendor/codemirror.js";

/** @import { Catalog } from "../types.js" */

/**
 * @typedef {object} Editor
 * @property {() => string} getText
 * @property {(text: string) => void} setText The user can undo this change.
 * @property {(text: string) => void} insert
 * @property {(from: number, to: number) => void} select
 */

const KEYWORDS = (
  "SELECT FROM WHERE GROUP BY HAVING ORDER LIMIT JOIN LEFT RIGHT FULL INNER ON USING AS AND OR NOT IN IS BETWEEN LIKE NULL " +
  "TRUE FALSE CASE WHEN THEN ELSE END DISTINCT DESC ASC UNION ALL WITH FILL OVER PARTITION QUALIFY QUERY PARAM TABLE DEFAULT " +
  "CREATE FUNCTION SAMPLE PER SUPERGROUP CLEANING_WHEN CLEANING_BY"
).split(" ");

const highlighting = HighlightStyle.define([
  { tag: [tags.keyword, tags.null, tags.bool], color: "var(--accent)" },
  { tag: tags.string, color: "var(--good)" },
  { tag: tags.number, color: "var(--warn)" },
  { tag: tags.comment, color: "var(--dim)" },
]);

const theme = EditorView.theme({
  "&": { background: "var(--page)", border: "1px solid var(--line)", borderRadius: "6px" },
  "&.cm-focused": { outline: "2px solid var(--accent)" },
  ".cm-scroller": { font: "var(--editor-size)/1.55 var(--mono)", maxHeight: "60vh" },
  ".cm-content, .cm-gutter": { minHeight: "170px" },
  ".cm-content": { caretColor: "var(--text)", padding: "8px 0" },
  ".cm-gutters": { background: "none", border: "none", color: "var(--dim)", paddingLeft: "4px" },
  ".cm-tooltip": { background: "var(--card)", border: "1px solid var(--line)", borderRadius: "6px" },
  ".cm-tooltip-autocomplete ul li[aria-selected]": { background: "var(--accent)", color: "var(--card)" },
});

/**
 * Returns the completions at the cursor: inputs after FROM or JOIN, and elsewhere the fields of the inputs that the text names.
 * @param {any} context CodeMirror's description of the cursor's position.
 * @param {Catalog} catalog
 * @returns {any}
 */
function complete(context, catalog) {
  const word = context.matchBefore(/\w*/);
  const before = context.state.sliceDoc(0, word.from);
  const isInTextOrComment = /'|--/.test(before.replace(/--.*\n|'[^']*'/g, ""));
  if (isInTextOrComment || /^\d/.test(word.text) || (word.text === "" && !context.explicit)) return null;

  const inputs = [...catalog.streams, ...catalog.stores, ...catalog.tables];
  if (/\b(FROM|JOIN)\s+$/i.test(before)) {
    return { from: word.from, options: inputs.map(({ name, doc }) => ({ label: name, info: doc })), validFor: /^\w*$/ };
  }
  const text = context.state.doc.toString().toLowerCase();
  const names = [...text.matchAll(/\b(?:from|join)\s+(\w+)/g)].map((match) => match[1]);
  const named = inputs.filter(({ name }) => names.includes(name.toLowerCase()));
  // The user usually writes the columns before FROM.
  const fields = new Map(
    (named.length > 0 ? named : inputs)
      .flatMap(({ fields }) => fields)
      .reverse()
      .map((it) => [it.name, it]),
  );
  const options = [
    ...[...fields.values()].map(({ name, type, doc }) => ({ label: name, detail: type, info: doc, boost: 2 })),
    ...catalog.functions.map(({ names, usage, doc }) => ({ label: names[0], detail: usage, info: doc })),
    ...catalog.tables.map(({ name }) => ({ label: name, detail: "table" })),
    ...KEYWORDS.map((label) => ({ label, boost: 1 })),
  ];
  return { from: word.from, options, validFor: /^\w*$/ };
}

/**
 * Handles typing over a selection. The browser would try to keep the old text's colour in an inline style, which the content
 * security policy reports as a violation.
 * @param {InputEvent} event
 * @param {EditorView} view
 * @returns {boolean} Whether the event has been handled.
 */
function replaceSelection({ inputType, data }, view) {
  if (inputType !== "insertText" || view.state.selection.main.empty) return false;
  view.dispatch(view.state.replaceSelection(data ?? ""), { userEvent: "input.type" });
  return true;
}

/**
 * @param {HTMLElement} host
 * @param {{text: string, getCatalog: () => Catalog, onRun: () => void, onChange: () => void}} options
 * @returns {Editor}
 */
export function createEditor(host, { text, getCatalog, onRun, onChange }) {
  // In a shadow root the library needs no inline style sheet, which the content security policy would refuse.
  const root = host.attachShadow({ mode: "open" });
  const runKey = { key: "Mod-Enter", run: () => (onRun(), true) };
  const extensions = [
    keymap.of([
      runKey,
      { key: "Tab", run: acceptCompletion },
      ...closeBracketsKeymap,
      ...defaultKeymap,
      ...historyKeymap,
    ]),
    autocompletion({ override: [(context) => complete(context, getCatalog())], icons: false }),
    SQLDialect.define({ keywords: KEYWORDS.join(" ").toLowerCase(), types: "" }).language,
    syntaxHighlighting(highlighting),
    history(),
    lineNumbers(),
    bracketMatching(),
    closeBrackets(),
    theme,
    EditorView.domEventHandlers({ beforeinput: replaceSelection }),
    EditorView.lineWrapping,
    EditorView.contentAttributes.of({ "aria-label": "Query" }),
    EditorView.updateListener.of(({ docChanged }) => docChanged && onChange()),
  ];
  const view = new EditorView({ doc: text, extensions, parent: root, root });
  return {
    getText: () => view.state.doc.toString(),
    setText: (insert) => view.dispatch({ changes: { from: 0, to: view.state.doc.length, insert } }),
    insert(inserted) {
      view.dispatch(view.state.replaceSelection(inserted));
      view.focus();
    },
    select(from, to) {
      const [anchor, head] = [from, to].map((offset) => Math.min(offset, view.state.doc.length));
      view.dispatch({ selection: { anchor, head }, scrollIntoView: true });
      view.focus();
    },
  };
}
