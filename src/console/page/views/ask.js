// The Ask view: an editor for ad hoc queries. A query runs on the server for as long as its request stays open.

import { describeError, HTTP_UNAUTHORIZED } from "../api.js";
import { createFieldList } from "../components/field-list.js";
import { createSavedQueries, HISTORY_EXAMPLES, PACKET_EXAMPLES } from "../components/saved-queries.js";
import { createSheetView } from "../components/sheet.js";
import { tokenForm } from "../components/token-form.js";
import { button, card, createSelect, html, setChildren, updateChildren } from "../dom.js";
import { formatQuantity, formatSpan } from "../format.js";
import { streamQuery } from "../query-runner.js";
import { rangeKey } from "../range.js";
import { currentRoute, linkWith, setParams } from "../route.js";
import { getToken } from "../token.js";

/** @import { Editor } from "../components/editor.js" */
/** @import { SheetView } from "../components/sheet.js" */
/** @import { ApiError, Context, Sheet, View } from "../types.js" */

/** The key in `sessionStorage` that keeps the editor's text across reloads of the page. */
const DRAFT_KEY = "question";
const RUN_HINT = "Press Ctrl+Enter to run the query.";

/**
 * Describes what a query has read, and what it could not process.
 * @param {any} progress The data of a `rows` event.
 * @returns {string}
 */
function describeInput({ packets: { seen, shed, dropped }, source, scan, lost_rows }) {
  const skipped = shed + dropped > 0 ? `, of which ${formatQuantity(shed + dropped)} were shed or dropped` : "";
  const stored = scan ? `${formatQuantity(scan.rows_read)} stored rows read` : "reading the history";
  const input = source === "history" ? stored : `${formatQuantity(seen)} packets${skipped}`;
  return lost_rows > 0
    ? `${input} · Incomplete: ${formatQuantity(lost_rows)} rows or groups were lost; see --ask-memory`
    : input;
}

/** @returns {View} */
export function createAskView() {
  /** @type {Context} */
  let context;
  /** @type {Editor | undefined} */
  let editor;
  /**
   * The most recently started query. `key` identifies the text, the source and the range with which it was started.
   * @type {{controller: AbortController, text: string, key: string, source?: string} | undefined}
   */
  let running;
  /** @type {{view: SheetView, sheet: Sheet}[]} */
  let results = [];
  /** The parameter `q` at the previous update. The editor changes only when that parameter does. */
  let linkedText = "";
  let isWaitingForToken = false;

  const editorHost = html("div", { class: "editor" });
  const saved = createSavedQueries({
    getText: () => editor?.getText() ?? "",
    setText: (text) => editor?.setText(text),
  });
  const fields = createFieldList((name) => editor?.insert(name));
  const sourceSelect = createSelect("Read from", (source) => setParams({ source }));
  const runButton = button("Run", runEditorText, { class: "action primary" });
  const stopButton = button("Stop", () => running.controller.abort(), { disabled: "" });
  const progress = html("span", { class: "dim", role: "status" }, RUN_HINT);
  const errorArea = html("div");
  const notes = html("div", { class: "notes" });
  const resultArea = html("div", { class: "contents" });

  /** @param {ApiError} error */
  function showError(error) {
    isWaitingForToken = error.status === HTTP_UNAUTHORIZED;
    if (isWaitingForToken) {
      const text = getToken() ? "The token is incorrect." : "Enter the token to run a query.";
      return setChildren(errorArea, html("div", { class: "error" }, text), tokenForm());
    }
    setChildren(errorArea, html("pre", { class: "error", role: "alert" }, describeError(error)));
    if (error.place && editor.getText() === running.text) editor.select(...error.place);
  }

  function drawResults() {
    const isRunning = !stopButton.disabled;
    const emptyText = isRunning ? "No rows yet. Rows appear when their window closes." : "The query has no rows.";
    for (const { view, sheet } of results)
      view.show({ sheet, range: context.range, emptyText, getCsv: async () => sheet.csv });
  }

  /**
   * Adds the new rows of each output to its result, and creates the result on first use.
   * @param {Sheet[]} sheets
   */
  function appendRows(sheets) {
    for (const [index, sheet] of sheets.entries()) {
      const view = results[index]?.view ?? createSheetView();
      if (!results[index]) resultArea.append(view.element);
      const { rows, csv } = results[index]?.sheet ?? { rows: [], csv: "" };
      results[index] = { view, sheet: { ...sheet, rows: rows.concat(sheet.rows), csv: csv + sheet.csv } };
    }
    if (sheets.some(({ rows, total }) => rows.length > 0 || total === 0)) drawResults();
  }

  /**
   * Returns the source in the URL. Without one, the server decides by the query's text.
   * @returns {"history" | "packets" | undefined}
   */
  function chosenSource() {
    return /** @type {const} */ (["history", "packets"]).find((name) => name === context.params.get("source"));
  }

  /**
   * Cancels any running query, starts a new one, and shows its rows as they arrive.
   * @param {string} text
   * @param {"history" | "packets"} [source]
   */
  async function runQuery(text, source = chosenSource()) {
    running?.controller.abort();
    const { range } = context;
    const own = {
      controller: new AbortController(),
      text,
      key: JSON.stringify([text, chosenSource(), rangeKey(range)]),
    };
    [running, results, isWaitingForToken, stopButton.disabled] = [own, [], false, false];
    for (const element of [errorArea, notes, resultArea]) setChildren(element);
    setChildren(progress, "Starting");

    const query = { text, source, since: Math.floor(range.from), until: Math.ceil(range.to) };
    // This outcome remains if the stream closes without an `end` event.
    let [outcome, input] = ["The connection was lost", ""];
    try {
      for await (const { name, data } of streamQuery(query, own.controller.signal, { csv: true })) {
        if (running !== own) return;
        if (name === "end") outcome = data.cut_short ? `Stopped early: ${data.cut_short}` : "Done";
        if (name !== "rows") continue;
        running.source = data.source;
        appendRows(data.sheets);
        const scope = { history: formatSpan(range), capture: "the whole capture", live: "live traffic" }[data.source];
        input = `${scope} · ${describeInput(data)}`;
        setChildren(progress, `Running · ${input}`);
        updateChildren(
          notes,
          data.warnings.map((/** @type {string} */ warning) => html("p", {}, `${warning}.`)),
        );
      }
    } catch (error) {
      outcome = own.controller.signal.aborted ? "Stopped" : "";
      if (!outcome && running === own) showError(error);
    }
    // If a newer query has started, the controls belong to that query.
    if (running !== own) return;
    stopButton.disabled = true;
    setChildren(progress, [outcome, input].filter(Boolean).join(" · "));
    drawResults();
  }

  function runEditorText() {
    if (!editor) return;
    linkedText = editor.getText();
    // Unlike a change of `location.hash`, this does not redraw the view.
    if (linkedText !== context.params.get("q")) history.pushState(null, "", linkWith({ q: linkedText }));
    runQuery(linkedText);
  }

  /** Follows the URL. A query over stored data runs at once, but one that would tap live traffic waits for the Run button. */
  function followLink() {
    const text = context.params.get("q") ?? "";
    const isNewText = text !== "" && text !== linkedText;
    if (isNewText) saved.replaceText((linkedText = text));
    const source = chosenSource();
    const inputs = [...text.matchAll(/\b(?:from|join)\s+"?(\w+)/gi)].map((match) => match[1].toLowerCase());
    const namesStore = context.catalog.stores.some(({ name }) => inputs.includes(name.toLowerCase()));
    const readsHistory = source ? source === "history" : namesStore;
    const isStored = readsHistory || context.catalog.packets !== "live";
    const key = JSON.stringify([linkedText, source, rangeKey(context.range)]);
    const followsRange = running?.source === "history" && running.text === text && running.key !== key;
    if (isStored && (isNewText || followsRange)) {
      runQuery(text, readsHistory ? "history" : source);
    } else if (isNewText) {
      // The old rows must not stand under the new text.
      running?.controller.abort();
      [running, results, isWaitingForToken, stopButton.disabled] = [undefined, [], false, true];
      for (const element of [errorArea, notes, resultArea]) setChildren(element);
      setChildren(progress, RUN_HINT);
    } else if (!text && linkedText) {
      history.replaceState(null, "", linkWith({ q: linkedText }));
    }
  }

  /** @type {View["update"]} */
  function update(latest) {
    context = latest;
    const { catalog } = context;
    const packets = ["packets", catalog.packets === "live" ? "Live traffic" : "Capture file"];
    sourceSelect.show([["", "Read what FROM names"], packets, ["history", "History"]], chosenSource() ?? "");
    sourceSelect.element.hidden = !catalog.packets || catalog.stores.length === 0;
    fields.update(catalog);
    saved.update(context);
    if (editor) followLink();
    drawResults();
  }

  import("../components/editor.js").then(({ createEditor }) => {
    const [example] = Object.values(context.catalog.packets ? PACKET_EXAMPLES : HISTORY_EXAMPLES);
    editor = createEditor(editorHost, {
      text: sessionStorage.getItem(DRAFT_KEY) ?? example,
      getCatalog: () => context.catalog,
      onRun: runEditorText,
      onChange: () => sessionStorage.setItem(DRAFT_KEY, editor.getText()),
    });
    editorHost.dataset.ready = "";
    dispatchEvent(new Event("redraw"));
  });
  addEventListener("tokenchange", () => isWaitingForToken && currentRoute().name === "ask" && runQuery(running.text));

  const controls = html("div", { class: "controls" }, runButton, stopButton, sourceSelect.element, progress);
  const editorCard = card("two-thirds", "Run an ad hoc query", saved.element, editorHost, controls, errorArea, notes);
  return { elements: [editorCard, fields.element, resultArea], defaultRange: () => "1h", update };
}
