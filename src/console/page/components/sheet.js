// Displays the rows of one query (a "sheet" in the API) as a chart and a sortable table.

import { describeError } from "../api.js";
import { badge, button, card, createSelect, download, html, placeholder, updateChildren } from "../dom.js";
import { formatDateTime, formatNumber, formatTime } from "../format.js";
import { currentRoute, linkTo, setParams } from "../route.js";
import { showToast } from "./dialog.js";
import { collator, createSheetChart, doubtAbout, isMeasure, isNumeric, isPlottable } from "./sheet-chart.js";

/** @import { Column, Loss, Row, Sheet, TimeRange } from "../types.js" */

/**
 * @typedef {object} SheetContent
 * @property {Sheet} sheet
 * @property {TimeRange} range
 * @property {string} emptyText Shown if the sheet has no rows and has lost none.
 * @property {() => Promise<string>} getCsv Returns the CSV that the server has written.
 * @property {string[]} [notes]
 */

/** @typedef {{element: HTMLElement, show: (content: SheetContent) => void}} SheetView */

const MAX_TABLE_ROWS = 300;

/**
 * @param {any} a
 * @param {any} b
 * @returns {number}
 */
function compareCells(a, b) {
  if (typeof a === "number" && typeof b === "number") return a - b;
  return collator.compare(a ?? "", b ?? "");
}

/**
 * Creates a table cell. Quantities get thousands separators, and identifiers such as ports do not.
 * @param {any} value
 * @param {Column} column
 * @returns {HTMLElement}
 */
function tableCell(value, column) {
  if (value === null) return html("td", { class: `dim ${isNumeric(column) ? "number" : ""}` }, "NULL");
  const isQuantity = typeof value === "number" && (isMeasure(column) || column.type === "float");
  const text = isQuantity ? formatNumber(value) : `${value}`;
  const isAddress = column.type === "address" || column.type === "prefix";
  const content = isAddress ? html("a", { href: linkTo("address", text) }, text) : text;
  return html("td", { class: isNumeric(column) ? "number" : isAddress ? "address" : "code", title: value }, content);
}

/**
 * Creates the table. The URL's parameter `sort` names a column, after a minus sign for descending order. Without that
 * parameter, the newest window comes first.
 * @param {Sheet} sheet
 * @returns {HTMLElement}
 */
function rowTable({ columns, rows }) {
  const sort = currentRoute().params.get("sort");
  const sortIndex = columns.findIndex(({ name }) => [name, `-${name}`].includes(sort));
  const direction = sort === columns[sortIndex]?.name ? 1 : -1;
  /** @type {(a: Row, b: Row) => number} */
  const compareRows = (a, b) =>
    sortIndex < 0 ? b.time - a.time : direction * compareCells(a.cells[sortIndex], b.cells[sortIndex]);

  const headings = columns.map((column, index) => {
    // The first click sorts numbers in descending order, and other values in ascending order.
    const isNextDescending = index === sortIndex ? direction > 0 : isNumeric(column);
    const onclick = () => setParams({ sort: `${isNextDescending ? "-" : ""}${column.name}` });
    const order = index === sortIndex && (direction > 0 ? "ascending" : "descending");
    return html(
      "th",
      { class: isNumeric(column) && "number", "aria-sort": order },
      html("button", { onclick }, column.name),
    );
  });
  const hasOwnTime = columns.some(({ is_temporal, type }) => is_temporal && type === "timestamp");
  const showsTime = !hasOwnTime && rows[0].time !== rows.at(-1).time;
  const showsInfo = showsTime || rows.some(doubtAbout);
  const body = rows
    .toSorted(compareRows)
    .slice(0, MAX_TABLE_ROWS)
    .map((row) => {
      const doubt = doubtAbout(row) && badge(doubtAbout(row), row.quality === "lower_bound" ? "bad" : "warn");
      const info = showsInfo && html("td", { class: "dim" }, showsTime && `${formatTime(row.time)} `, doubt);
      return html(
        "tr",
        {},
        info,
        row.cells.map((value, index) => tableCell(value, columns[index])),
      );
    });
  const infoHeading =
    showsInfo && html("th", {}, showsTime ? (rows[0].window_end ? "Window end (UTC)" : "Time (UTC)") : "Quality");
  return html("table", {}, html("thead", {}, html("tr", {}, infoHeading, headings)), html("tbody", {}, body));
}

/**
 * Describes how many rows are displayed, as in "300 shown of 2,000 kept of 51,234 rows".
 * @param {Sheet} sheet
 * @returns {string}
 */
function describeRowCount({ rows, total }) {
  const parts = [];
  if (rows.length > MAX_TABLE_ROWS) parts.push(`${MAX_TABLE_ROWS} shown`);
  if (rows.length < total) parts.push(`${rows.length.toLocaleString("en")} kept`);
  parts.push(`${total.toLocaleString("en")} ${total === 1 ? "row" : "rows"}`);
  return parts.join(" of ");
}

/**
 * @param {Loss} loss
 * @returns {string}
 */
export function describeLoss({ time, quality }) {
  const cause = quality === "estimated" ? "sampled, or evicted at the memory limit" : "lost";
  return `Part of the input was ${cause}${time === null ? "" : `, most recently in the window that ends at ${formatDateTime(time)}`}.`;
}

/**
 * @param {Sheet} sheet
 * @returns {string}
 */
function describeCut({ ranked_by, has_order_by }) {
  if (ranked_by) return `Of a larger window, only the 500 rows that rank highest by ${ranked_by} are kept.`;
  return `Of a larger window, only the first 500 rows are kept${has_order_by ? ", in the query's order" : ""}.`;
}

/** @returns {SheetView} */
export function createSheetView() {
  /** @type {SheetContent} */
  let current;
  const title = html("span");
  const rowCount = html("span", { class: "dim" });
  const columnSelect = createSelect("Column to plot", (plot) => setParams({ plot }));
  const downloadButton = button("Download CSV", downloadCsv);
  const notes = html("div", { class: "notes above" });
  const chart = createSheetChart();
  const tableArea = html("div", { class: "scroll" });
  const element = card(
    "results",
    title,
    [rowCount, columnSelect.element, downloadButton],
    notes,
    chart.element,
    tableArea,
  );

  async function downloadCsv() {
    const { sheet, getCsv } = current;
    try {
      download(`${sheet.name}.csv`, new Blob([await getCsv()], { type: "text/csv" }));
      if (sheet.rows.some(doubtAbout))
        showToast("Some rows are not exact, which CSV does not show. Select quality() to see which.");
    } catch (error) {
      showToast(describeError(error));
    }
  }

  /** @param {SheetContent} content */
  function show(content) {
    current = content;
    const { range, emptyText } = content;
    // The end of the input gives its time to all the windows that are still open, and their own ends tell them apart.
    const sheet = {
      ...content.sheet,
      rows: content.sheet.rows.map((row) => ({ ...row, time: row.window_end ?? row.time })),
    };
    const hasRows = sheet.rows.length > 0;
    updateChildren(title, sheet.name);
    updateChildren(rowCount, describeRowCount(sheet));
    downloadButton.disabled = !hasRows;
    const lossNote = sheet.latest_loss && `Rows may be missing. ${describeLoss(sheet.latest_loss)}`;
    const sentences = [hasRows && lossNote, sheet.has_cut_windows && describeCut(sheet), ...(content.notes ?? [])];
    updateChildren(
      notes,
      sentences.filter(Boolean).map((text) => html("p", {}, text)),
    );

    const choices = sheet.columns.filter(isPlottable).map((column) => column.name);
    const plotted = [currentRoute().params.get("plot"), sheet.ranked_by, choices[0]].find((name) =>
      choices.includes(name),
    );
    columnSelect.show(
      choices.map((name) => [name]),
      plotted,
    );
    columnSelect.element.hidden = choices.length < 2 || !hasRows;
    chart.element.hidden = !plotted || !hasRows;
    if (plotted && hasRows) chart.show(sheet, plotted, range);
    const emptyNote = lossNote && sheet.total === 0 ? html("span", { class: "warn" }, lossNote) : emptyText;
    updateChildren(tableArea, hasRows ? rowTable(sheet) : placeholder(emptyNote));
  }
  return { element, show };
}
