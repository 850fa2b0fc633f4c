// The details of one alert: its values, its chart, its capture, its query, and the buttons to act on it.

import { isValidAddress } from "../addresses.js";
import { createSelect, html, propertyList, qualityBadge, updateChildren } from "../dom.js";
import { formatDateTime, formatDuration, formatNumber, formatTimesIn, SECOND } from "../format.js";
import { linkTo, setParams } from "../route.js";
import { alertActions } from "./actions.js";
import { alignLines, createChart } from "./chart.js";
import { alertBadges, statusBadge } from "./event-lists.js";
import { isMeasure } from "./sheet-chart.js";

/** @import { Child } from "../dom.js" */
/** @import { Alert, Context } from "../types.js" */
/** @import { Point } from "./chart.js" */

/**
 * Returns the names of the columns that can be plotted: numbers that are neither identifiers nor timestamps.
 * @param {Alert} alert
 * @returns {string[]}
 */
function plottableColumns(alert) {
  return alert.values
    .filter(([name, value]) => {
      // The API does not report the column types of an alert, so a timestamp is recognised by its name and size.
      const isTimestamp = /^(t|tb|time|time_[mn]s)$/.test(name) && value > 1e6;
      return typeof value === "number" && isMeasure({ name }) && !isTimestamp;
    })
    .map(([name]) => name);
}

/**
 * Returns the ratio of a column to its threshold, such as `pps / max_pps`, or 0 if the column has no threshold.
 * @param {Alert} alert
 * @param {string} column
 * @returns {number}
 */
function ratioToThreshold(alert, column) {
  /** @param {string} wanted */
  const valueOf = (wanted) => alert.values.find(([name]) => name === wanted)?.[1];
  return valueOf(column) / valueOf(`max_${column}`) || 0;
}

/**
 * Returns the values of one column over time.
 * @param {Alert} alert
 * @param {string} column
 * @returns {{name: string, points: Point[]}}
 */
function columnLine(alert, column) {
  const index = alert.values.findIndex(([name]) => name === column);
  const points = alert.points.map(([time, cells]) => ({
    time,
    value: cells[index],
    doubt: alert.inexact_times.includes(time) ? "not exact" : undefined,
  }));
  return { name: column, points: points.filter((point) => point.value !== null) };
}

/**
 * Lists the alert's timing, its quality and the values of its columns.
 * @param {Alert} alert
 * @returns {HTMLElement}
 */
function alertProperties(alert) {
  const { state, raised_at, updated_at, last_seen_at, facts } = alert;
  const quantities = plottableColumns(alert);
  /** @type {[string, Child][]} */
  const columns = alert.values.map(([name, value], index) => {
    const peak = alert.peaks[index] > value ? ` (peak ${formatNumber(alert.peaks[index])})` : "";
    if (quantities.includes(name)) return [name, formatNumber(value) + peak];
    if (/^\d{4}-[\d-]+T[\d:.]+Z$/.test(value)) return [name, formatTimesIn(value)];
    return [
      name,
      isValidAddress(`${value}`) ? html("a", { href: linkTo("address", value) }, value) : `${value ?? "NULL"}`,
    ];
  });
  return propertyList([
    ["Raised (UTC)", formatDateTime(raised_at)],
    ["Last seen (UTC)", state !== "told" && formatDateTime(last_seen_at)],
    ["Lasted", state === "cleared" && formatDuration(Math.max(0, last_seen_at - raised_at) / SECOND)],
    ["Cleared (UTC)", state === "cleared" && formatDateTime(updated_at)],
    ["Reason for clearing", facts.reason],
    ["Withheld from", facts.withheld],
    ["Quality", qualityBadge(alert.quality) ?? "exact"],
    ...columns,
  ]);
}

/**
 * @returns {{title: HTMLElement, controls: Child, body: HTMLElement, show: (alert: Alert, context: Context) => void}}
 */
export function createAlertDetails() {
  const title = html("span", { class: "badges" });
  const actions = html("span", { class: "buttons" });
  const columnSelect = createSelect("Column to plot", (plot) => setParams({ plot }));
  const properties = html("div");
  const chart = createChart();
  const queryText = html("pre");

  /** @type {(alert: Alert, context: Context) => void} */
  function show(alert, { state, params, range }) {
    const isOpen = alert.state === "raised";
    updateChildren(title, alert.alert, statusBadge(alert), alertBadges(alert, state));
    updateChildren(
      actions,
      isOpen && alertActions(state, alert.id, `${alert.alert} for ${alert.key.join(" ")}`, [alert]),
    );
    updateChildren(properties, alertProperties(alert));
    updateChildren(queryText, alert.query);
    queryText.hidden = !alert.query;

    const columns = plottableColumns(alert);
    // A threshold such as `max_pps` is plotted together with `pps`, so it is not offered separately.
    const choices = columns.filter((name) => !columns.some((other) => name === `max_${other}`));
    const [furthestOverThreshold] = choices.toSorted((a, b) => ratioToThreshold(alert, b) - ratioToThreshold(alert, a));
    const chosen = choices.includes(params.get("plot")) ? params.get("plot") : furthestOverThreshold;
    columnSelect.show(
      choices.map((name) => [name]),
      chosen,
    );
    columnSelect.element.hidden = choices.length < 2;
    const lines = [chosen, `max_${chosen}`]
      .filter((name) => columns.includes(name))
      .map((name) => columnLine(alert, name));
    chart.element.hidden = lines.length === 0;
    chart.show({ ...alignLines(lines), range: range.preset ? undefined : range });
  }
  return {
    title,
    controls: [actions, columnSelect.element],
    body: html("div", {}, properties, chart.element, queryText),
    show,
  };
}
