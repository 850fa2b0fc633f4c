// The Ask view: an editor for ad hoc queries. A query runs on the server for as long as its request stays open.

import { getToken, HTTP_UNAUTHORIZED, streamEvents, tokenForm } from "./api.js";
import { card, formatQuantity, html, setChildren } from "./dom.js";
import { createSheetView } from "./sheet.js";

/** @import { ApiError, Row, Sheet } from "./api.js" */
/** @import { View } from "./main.js" */
/** @import { SheetView } from "./sheet.js" */

/**
 * The display of one output of the running query, and all rows received for it so far.
 * @typedef {{view: SheetView, rows: Row[]}} Result
 */

/** The key in `sessionStorage` that keeps the last query across reloads of the page. */
const LAST_QUERY_KEY = "question";

/** @type {Record<string, string>} */
const EXAMPLES = {
  "Busiest ports": `SELECT t, destPort, count(*) AS packets, margin(count(*)) AS margin
FROM IP WHERE destPort IS NOT NULL
GROUP BY tumble(2s) AS t, destPort
ORDER BY packets DESC LIMIT 5`,
  "DNS lookups": "SELECT timestamp, srcIP, qname, qtype FROM DNS WHERE NOT is_response LIMIT 100",
  "Connections by outcome": `SELECT t, outcome, count(*) AS connections
FROM CONN WHERE is_final
GROUP BY tumble(5s) AS t, outcome`,
  "Sources per host": `SELECT t, destIP, approx_count_distinct(srcIP) AS sources
FROM IP
GROUP BY tumble(5s) AS t, destIP
ORDER BY sources DESC LIMIT 5`,
};

/**
 * Describes how many packets a query has seen, and how many of them it could not process.
 * @param {{seen: number, shed: number, dropped: number}} packets
 * @returns {string}
 */
function describePackets({ seen, shed, dropped }) {
  const text = `${formatQuantity(seen)} packets`;
  const skipped = shed + dropped;
  return skipped > 0 ? `${text}, of which ${formatQuantity(skipped)} were shed or dropped` : text;
}

/** @returns {View} */
export function createAskView() {
  /**
   * Cancels the most recently started query.
   * @type {AbortController | undefined}
   */
  let currentQuery;

  const editor = html("textarea", { rows: 6, spellcheck: "false", autocapitalize: "off", "aria-label": "Query" });
  editor.value = sessionStorage.getItem(LAST_QUERY_KEY) ?? Object.values(EXAMPLES)[0];
  editor.addEventListener("keydown", (event) => {
    if (event.key === "Enter" && (event.ctrlKey || event.metaKey)) runQuery();
  });

  const exampleOptions = Object.keys(EXAMPLES).map((name) => html("option", {}, name));
  const exampleSelect = html(
    "select",
    { "aria-label": "Examples" },
    html("option", { value: "" }, "Examples"),
    exampleOptions,
  );
  const draftOption = html("option", {}, "Your previous query");
  let draft = "";
  exampleSelect.addEventListener("change", () => {
    const chosen = EXAMPLES[exampleSelect.value] ?? draft;
    // A query that the user has typed stays available in the list.
    if (editor.value.trim() && !Object.values(EXAMPLES).includes(editor.value)) {
      draft = editor.value;
      exampleSelect.append(draftOption);
    }
    editor.value = chosen;
    exampleSelect.value = "";
  });

  const runButton = html("button", { class: "action primary", onclick: runQuery }, "Run");
  const stopButton = html("button", { class: "action", onclick: () => currentQuery.abort() }, "Stop");
  stopButton.disabled = true;
  const progress = html("span", { class: "dim", role: "status" }, "Press Ctrl+Enter to run the query.");
  const errorArea = html("div");
  const resultArea = html("div", { style: { display: "contents" } });

  /** @param {ApiError} apiError */
  function showError({ status, error, rendered, place }) {
    if (status === HTTP_UNAUTHORIZED) {
      const text = getToken() ? "The token is incorrect." : "Enter the token to run a query.";
      setChildren(errorArea, html("div", { class: "error" }, text), tokenForm(runQuery));
      return;
    }
    setChildren(
      errorArea,
      html("pre", { class: "error", role: "alert" }, rendered ?? error ?? "The connection was lost."),
    );
    if (place) {
      editor.focus();
      editor.setSelectionRange(...place);
    }
  }

  /**
   * Adds the new rows of each output to its result, and creates the result on first use.
   * @param {Result[]} results
   * @param {Sheet[]} sheets
   */
  function appendRows(results, sheets) {
    for (const [index, sheet] of sheets.entries()) {
      const isNew = !results[index];
      if (isNew) {
        results[index] = { view: createSheetView("No rows. Rows appear when their window closes."), rows: [] };
        resultArea.append(results[index].view.element);
      }
      const { view, rows } = results[index];
      rows.push(...sheet.rows);
      if (isNew || sheet.rows.length > 0) view.show({ ...sheet, rows });
    }
  }

  /** Cancels any running query, starts the query in the editor, and shows its rows as they arrive. */
  async function runQuery() {
    currentQuery?.abort();
    const thisQuery = new AbortController();
    currentQuery = thisQuery;
    sessionStorage.setItem(LAST_QUERY_KEY, editor.value);
    for (const element of [errorArea, resultArea, progress]) setChildren(element);
    stopButton.disabled = false;

    /** @type {Result[]} */
    const results = [];
    let packetSummary = "";
    // This outcome remains if the stream closes without an `end` event.
    let outcome = "The connection was lost";
    try {
      for await (const { name, data } of streamEvents("ask", {
        method: "POST",
        body: editor.value,
        signal: thisQuery.signal,
      })) {
        if (name === "end") outcome = data.cut_short ? `Stopped early: ${data.cut_short}` : "Done";
        if (data.sheets) appendRows(results, data.sheets);
        if (data.packets) {
          packetSummary = describePackets(data.packets);
          if (data.lost_rows > 0) {
            packetSummary += ` · Incomplete: ${formatQuantity(data.lost_rows)} rows or groups were lost; see --ask-memory`;
          }
          setChildren(progress, `Running · ${packetSummary}`);
        }
      }
    } catch (error) {
      if (thisQuery.signal.aborted) {
        outcome = "Stopped";
      } else {
        showError(error);
        outcome = "";
      }
    }
    // If a newer query has started, the controls belong to that query.
    if (currentQuery !== thisQuery) return;
    stopButton.disabled = true;
    setChildren(progress, [outcome, packetSummary].filter(Boolean).join(" · "));
  }

  const controls = html("div", { class: "controls" }, runButton, stopButton, progress);
  const editorCard = card("", "Run an ad hoc query", exampleSelect, editor, controls, errorArea);
  return { elements: [editorCard, resultArea], update() {} };
}
