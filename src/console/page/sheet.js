// Displays the rows of one query (a "sheet" in the API) as a chart and a sortable table, and exports them as CSV.

import { createChart } from "./chart.js";
import {
  card,
  download,
  formatNumber,
  formatQuantity,
  formatTime,
  html,
  placeholder,
  qualityBadge,
  setChildren,
  table,
  updateChildren,
} from "./dom.js";

/** @import { Column, Row, Sheet } from "./api.js" */
/** @import { Series } from "./chart.js" */

/** @typedef {{element: HTMLElement, show: (sheet: Sheet) => void}} SheetView */

const MAX_TABLE_ROWS = 300;
const MAX_SERIES = 8;
const MAX_BARS = 12;
const CHART_HEIGHT_PX = 200;

/** Compares the digits within text as numbers, so that 10.0.0.9 sorts before 10.0.0.10. */
const collator = new Intl.Collator("en", { numeric: true });

/**
 * @param {Column} column
 * @returns {boolean}
 */
function isNumeric({ type }) {
  return type === "integer" || type === "float";
}

/**
 * Returns whether the numbers in a column are worth plotting. Times, margins and identifiers such as ports are not.
 * @param {{name: string, is_temporal?: boolean}} column
 * @returns {boolean}
 */
export function isMeasure({ name, is_temporal }) {
  return !is_temporal && !/Port$|(^|_)(port|asn?|iface)$|^(protocol|vlan|qtype|rcode|ipversion)$|margin/.test(name);
}

/**
 * @param {Column} column
 * @returns {boolean}
 */
function isPlottable(column) {
  return isNumeric(column) && isMeasure(column);
}

/**
 * Finds the column that holds the margin of error for column `x`. That column is named `margin(x)` or `x_margin`, or
 * it directly follows `x` and its name starts with `margin`.
 * @param {Column[]} columns
 * @param {number} index The index of `x`.
 * @returns {number} The index of the margin column, or -1.
 */
function findMarginColumn(columns, index) {
  const { name } = columns[index];
  const namedIndex = columns.findIndex((column) => [`margin(${name})`, `${name}_margin`].includes(column.name));
  if (namedIndex >= 0) return namedIndex;
  return columns[index + 1]?.name.startsWith("margin") ? index + 1 : -1;
}

/**
 * Quotes text for CSV. A spreadsheet treats text that starts with `=`, `+`, `-` or `@` as a formula, even after
 * spaces, so such text gets a leading apostrophe.
 * @param {string} text
 * @returns {string}
 */
function quoteCsv(text) {
  const prefix = /^\s*[=+\-@]/.test(text) ? "'" : "";
  return `"${prefix}${text.replaceAll('"', '""')}"`;
}

/**
 * @param {Sheet} sheet
 * @returns {string}
 */
function toCsv({ columns, rows }) {
  const header = [...columns.map(({ name }) => quoteCsv(name)), "quality"];
  const records = rows.map((row) => {
    const fields = row.cells.map((value, index) => {
      if (value === null) return "";
      return columns[index].type === "string" ? quoteCsv(value) : value;
    });
    return [...fields, row.quality];
  });
  return [header, ...records].map((fields) => `${fields.join(",")}\r\n`).join("");
}

/**
 * Splits the values of one column into a series for each combination of the label columns, such as an address and a
 * port. The series are returned in descending order of their sums.
 * @param {Sheet} sheet
 * @param {number} valueIndex
 * @returns {Series[]}
 */
function toSeries({ columns, rows }, valueIndex) {
  const marginIndex = findMarginColumn(columns, valueIndex);
  const isLabel = columns.map(
    (column, index) =>
      index !== valueIndex && !column.is_temporal && !column.name.includes("margin") && !isPlottable(column),
  );
  /** @param {Row} row */
  function seriesName(row) {
    const labels = row.cells.filter((_, index) => isLabel[index]).map((cell) => cell ?? "NULL");
    return labels.join(" · ") || columns[valueIndex].name;
  }
  /** @param {Row} row */
  const toPoint = (row) => ({
    time: row.time,
    value: Number(row.cells[valueIndex]),
    margin: row.cells[marginIndex] ?? 0,
    isExact: row.quality === "exact",
  });
  /** @param {Series} series */
  const sum = (series) => series.points.reduce((total, point) => total + point.value, 0);

  const rowsWithValue = rows.filter((row) => row.cells[valueIndex] !== null);
  const groups = [...Map.groupBy(rowsWithValue, seriesName)];
  return groups.map(([name, group]) => ({ name, points: group.map(toPoint) })).sort((a, b) => sum(b) - sum(a));
}

/**
 * Creates a horizontal bar chart of the first points, with an error bar for each margin.
 * @param {Series[]} series
 * @param {string} columnName
 * @returns {HTMLElement}
 */
function barChart(series, columnName) {
  const bars = series.flatMap(({ name, points }) => points.map((point) => ({ name, ...point }))).slice(0, MAX_BARS);
  const maxValue = Math.max(...bars.map((bar) => bar.value + bar.margin));
  /** @param {number} value */
  const toPercent = (value) => `${(100 * Math.max(0, value)) / maxValue}%`;
  const rows = bars.map(({ name, value, margin }) => {
    const valueBar = html("i", { style: { width: toPercent(value) } });
    // The error bar does not extend below zero.
    const errorBar = html("i", {
      style: { left: toPercent(value - margin), width: toPercent(margin + Math.min(margin, value)) },
    });
    const label = formatQuantity(value) + (margin ? ` ± ${formatQuantity(margin)}` : "");
    return [name, html("span", { class: "meter plain" }, valueBar, errorBar), label];
  });
  return table([{ title: "", kind: "code" }, { title: " " }, { title: columnName, kind: "number" }], rows);
}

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
  if (value === null) return html("td", { class: "dim" }, "NULL");
  const isQuantity = typeof value === "number" && (isMeasure(column) || column.type === "float");
  const text = isQuantity ? formatNumber(value) : `${value}`;
  return html("td", { class: isNumeric(column) ? "number" : "code", title: value }, text);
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
 * Creates a card that displays a sheet.
 * @param {string} emptyText Shown while the sheet has no rows.
 * @returns {SheetView}
 */
export function createSheetView(emptyText) {
  /** @type {Sheet | null} */
  let sheet = null;
  /**
   * The user's sort order, where a direction of 1 is ascending and -1 is descending. Null puts the newest row first.
   * @type {{index: number, direction: number} | null}
   */
  let sort = null;
  /** @type {string | null} */
  let selectedColumn = null;

  const title = html("span");
  const rowCount = html("span", { class: "dim" });
  const columnSelect = html("select", { "aria-label": "Column to plot" });
  const downloadButton = html("button", { class: "action" }, "Download CSV");
  const lineChart = createChart(CHART_HEIGHT_PX);
  const barArea = html("div", { class: "bars scroll" });
  const tableArea = html("div", { class: "scroll" });
  const cutNote = html(
    "p",
    { class: "warn" },
    "Only the first rows of each window are kept. Without an ORDER BY, they are not the heaviest.",
  );
  cutNote.hidden = true;
  const element = card(
    "results",
    title,
    [rowCount, columnSelect, downloadButton],
    cutNote,
    lineChart.element,
    barArea,
    tableArea,
  );

  columnSelect.addEventListener("change", () => {
    selectedColumn = columnSelect.value;
    draw();
  });
  downloadButton.addEventListener("click", () => {
    download(`${sheet.name}.csv`, new Blob([toCsv(sheet)], { type: "text/csv" }));
  });

  /**
   * Plots a column as lines over time, or as bars if all rows belong to one window.
   * @param {string} columnName
   */
  function drawChart(columnName) {
    const valueIndex = sheet.columns.findIndex((column) => column.name === columnName);
    const series = toSeries(sheet, valueIndex);
    const isSingleWindow = sheet.rows[0].time === sheet.rows.at(-1).time;
    lineChart.element.hidden = isSingleWindow;
    barArea.hidden = !isSingleWindow;
    if (isSingleWindow) {
      updateChildren(barArea, barChart(series, columnName), html("h3", {}, "Rows"));
    } else {
      // Sorting by name keeps the colours stable when the ranking changes.
      lineChart.show({ series: series.slice(0, MAX_SERIES).sort((a, b) => collator.compare(a.name, b.name)) });
    }
  }

  /**
   * Creates a heading that sorts the table when it is clicked. The first click sorts numbers in descending order and
   * other values in ascending order. Each further click reverses the order.
   * @param {Column} column
   * @param {number} index
   * @returns {HTMLElement}
   */
  function sortableHeading(column, index) {
    function onclick() {
      const initialDirection = isNumeric(column) ? -1 : 1;
      sort = { index, direction: sort?.index === index ? -sort.direction : initialDirection };
      draw();
    }
    const order = sort?.index === index && (sort.direction > 0 ? "ascending" : "descending");
    return html(
      "th",
      { class: isNumeric(column) && "number", "aria-sort": order },
      html("button", { onclick }, column.name),
    );
  }

  /**
   * @param {Row} a
   * @param {Row} b
   * @returns {number}
   */
  function compareRows(a, b) {
    return sort ? sort.direction * compareCells(a.cells[sort.index], b.cells[sort.index]) : b.time - a.time;
  }

  /** @returns {HTMLElement} */
  function rowTable() {
    const { columns, rows } = sheet;
    const headings = html("tr", {}, html("th", {}, "Emitted at (UTC)"), columns.map(sortableHeading));
    const visibleRows = rows.toSorted(compareRows).slice(0, MAX_TABLE_ROWS);
    const body = visibleRows.map((row) => {
      const timeCell = html("td", { class: "dim" }, formatTime(row.time), " ", qualityBadge(row.quality));
      const cells = row.cells.map((value, index) => tableCell(value, columns[index]));
      return html("tr", {}, timeCell, cells);
    });
    return html("table", {}, html("thead", {}, headings), html("tbody", {}, body));
  }

  function draw() {
    const hasRows = sheet.rows.length > 0;
    setChildren(title, sheet.name);
    setChildren(rowCount, describeRowCount(sheet));
    downloadButton.disabled = !hasRows;
    cutNote.hidden = !sheet.has_cut_windows;

    const choices = sheet.columns.filter(isPlottable).map((column) => column.name);
    const plottedColumn = choices.includes(selectedColumn) ? selectedColumn : choices[0];
    const options = choices.map((name) => html("option", { value: name }, name));
    updateChildren(columnSelect, options);
    columnSelect.value = plottedColumn;
    columnSelect.hidden = choices.length < 2 || !hasRows;

    if (plottedColumn && hasRows) {
      drawChart(plottedColumn);
    } else {
      lineChart.element.hidden = true;
      barArea.hidden = true;
    }
    updateChildren(tableArea, hasRows ? rowTable() : placeholder(emptyText));
  }

  /** @param {Sheet} newSheet */
  function show(newSheet) {
    sheet = newSheet;
    draw();
  }

  return { element, show };
}
