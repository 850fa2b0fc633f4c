// Charts one column of a query's rows: as lines over time, or as bars if all the rows belong to one window.

import { html, table, updateChildren } from "../dom.js";
import { formatQuantity } from "../format.js";
import { alignLines, createChart } from "./chart.js";

/** @import { Column, Row, Sheet, TimeRange } from "../types.js" */
/** @import { Point } from "./chart.js" */

const MAX_SERIES = 8;
const MAX_BARS = 12;
const CHART_HEIGHT_PX = 200;

/** Compares the digits within text as numbers, so that 10.0.0.9 sorts before 10.0.0.10. */
export const collator = new Intl.Collator("en", { numeric: true });

/**
 * @param {Column} column
 * @returns {boolean}
 */
export function isNumeric({ type }) {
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
export function isPlottable(column) {
  return isNumeric(column) && isMeasure(column);
}

/**
 * Returns why a row's values may be wrong, or undefined if the row is exact.
 * @param {Row} row
 * @returns {string | undefined}
 */
export function doubtAbout({ quality, is_partial }) {
  if (is_partial) return "partial window";
  return quality === "exact" ? undefined : quality.replace("_", " ");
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
 * Splits the values of one column into a line for each combination of the label columns, such as an address and a port.
 * The lines are returned in descending order of their sums.
 * @param {Sheet} sheet
 * @param {number} valueIndex
 * @returns {{name: string, points: Point[]}[]}
 */
function toLines({ columns, rows }, valueIndex) {
  const marginIndex = findMarginColumn(columns, valueIndex);
  const timeIndex = columns.findIndex(({ is_temporal, type }) => is_temporal && type === "timestamp");
  const isLabel = columns.map(
    (column) =>
      !column.is_temporal && column.type !== "timestamp" && !column.name.includes("margin") && !isPlottable(column),
  );
  /** @param {Row} row */
  function lineName(row) {
    const labels = row.cells.filter((_, index) => isLabel[index]).map((cell) => cell ?? "NULL");
    return labels.join(" · ") || columns[valueIndex].name;
  }
  /** @param {Row} row */
  const toPoint = (row) => ({
    time: Date.parse(row.cells[timeIndex]) || row.time,
    value: Number(row.cells[valueIndex]),
    margin: row.cells[marginIndex] ?? 0,
    doubt: doubtAbout(row),
  });
  /** @param {{points: Point[]}} line */
  const sum = ({ points }) => points.reduce((total, point) => total + point.value, 0);

  const groups = [
    ...Map.groupBy(
      rows.filter((row) => row.cells[valueIndex] !== null),
      lineName,
    ),
  ];
  return groups.map(([name, group]) => ({ name, points: group.map(toPoint) })).sort((a, b) => sum(b) - sum(a));
}

/**
 * Creates a horizontal bar chart of the highest points, with an error bar for each margin.
 * @param {{name: string, points: Point[]}[]} lines
 * @param {string} columnName
 * @returns {HTMLElement}
 */
function barChart(lines, columnName) {
  const allBars = lines.flatMap(({ name, points }) => points.map((point) => ({ name, ...point })));
  const bars = allBars.sort((a, b) => b.value - a.value).slice(0, MAX_BARS);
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
  return table([{ title: "", kind: "address" }, { title: " " }, { title: columnName, kind: "number" }], rows);
}

/**
 * @returns {{element: HTMLElement, show: (sheet: Sheet, columnName: string, range: TimeRange) => void}}
 */
export function createSheetChart() {
  const lineChart = createChart(CHART_HEIGHT_PX);
  const barArea = html("div", { class: "bars" });
  const note = html("p", { class: "origin" });

  /** @type {(sheet: Sheet, columnName: string, range: TimeRange) => void} */
  function show(sheet, columnName, range) {
    const lines = toLines(
      sheet,
      sheet.columns.findIndex((column) => column.name === columnName),
    );
    const isSingleWindow = sheet.rows[0].time === sheet.rows.at(-1).time;
    lineChart.element.hidden = isSingleWindow;
    barArea.hidden = !isSingleWindow;
    const limit = isSingleWindow ? MAX_BARS : MAX_SERIES;
    updateChildren(note, lines.length > limit && `The chart has the ${limit} highest of ${lines.length} series.`);
    if (isSingleWindow) return updateChildren(barArea, barChart(lines, columnName));
    // Sorting by name keeps the colours stable when the ranking changes.
    const heaviest = lines.slice(0, MAX_SERIES).sort((a, b) => collator.compare(a.name, b.name));
    lineChart.show({ ...alignLines(heaviest), range: range.preset ? undefined : range });
  }
  return { element: html("div", { class: "sheet-chart" }, lineChart.element, barArea, note), show };
}
