// The Alerts view: a list of the open and recent alerts, and the details of the selected alert.

import { getJson, request } from "./api.js";
import { createChart } from "./chart.js";
import {
  badge,
  card,
  download,
  dropSelection,
  formatDateTime,
  formatDuration,
  formatNumber,
  formatTime,
  html,
  MS_PER_DAY,
  placeholder,
  qualityBadge,
  setChildren,
  updateChildren,
} from "./dom.js";
import { isMeasure } from "./sheet.js";

/** @import { Alert, State } from "./api.js" */
/** @import { Series } from "./chart.js" */
/** @import { Child, Tone } from "./dom.js" */
/** @import { View } from "./main.js" */

/** @type {Record<string, Tone>} */
const SEVERITY_TONES = { emergency: "bad", alert: "bad", critical: "bad", error: "bad", warning: "warn" };

/**
 * Creates a badge with the severity of an alert, or with "cleared".
 * @param {Alert} alert
 * @returns {HTMLElement}
 */
function statusBadge(alert) {
  if (alert.state === "cleared") return badge("cleared", "good");
  return badge(alert.severity, SEVERITY_TONES[alert.severity] ?? "dim");
}

/**
 * Creates a list item for each alert, which links to the alert's details.
 * @param {Alert[]} alerts
 * @param {State} state
 * @param {string} [selectedId]
 * @returns {HTMLElement[]}
 */
export function alertList(alerts, state, selectedId) {
  return alerts.map((alert) => {
    // A system event has no key, so its state (such as "started") is shown instead.
    const subject = alert.key.join(" ") || (alert.state === "told" && alert.facts.state);
    const isOld = state.now - alert.raised_at > MS_PER_DAY;
    const summary = html(
      "div",
      {},
      statusBadge(alert),
      html("b", {}, alert.alert),
      html("span", { class: "code" }, subject),
      qualityBadge(alert.quality),
      html("time", {}, isOld ? formatDateTime(alert.raised_at) : formatTime(alert.raised_at)),
    );
    // The text before the colon repeats the name of the alert.
    const message = alert.latest_message.slice(alert.latest_message.indexOf(":") + 1);
    return html(
      "a",
      { class: "alert-item", href: `#alerts/${alert.id}`, "aria-current": alert.id === selectedId && "true" },
      summary,
      html("p", { title: "The text of the alert's latest notification" }, message),
    );
  });
}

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
 * @returns {Series}
 */
function columnSeries(alert, column) {
  const index = alert.values.findIndex(([name]) => name === column);
  const points = alert.points.map(([time, cells]) => ({
    time,
    value: cells[index],
    isExact: !alert.inexact_times.includes(time),
  }));
  return { name: column, points: points.filter((point) => point.value !== null) };
}

/**
 * Creates the entries of a description list with the alert's timing, quality and column values.
 * @param {Alert} alert
 * @returns {HTMLElement[]}
 */
function alertProperties(alert) {
  /** @type {[string, Child][]} */
  const properties = [["Raised (UTC)", formatDateTime(alert.raised_at)]];
  if (alert.state !== "told") {
    const end = alert.state === "cleared" ? alert.last_seen_at : alert.updated_at;
    const duration = formatDuration((end - alert.raised_at) / 1000);
    properties.push([alert.state === "cleared" ? "Lasted" : "Open for", duration]);
  }
  properties.push(["Quality", qualityBadge(alert.quality) ?? "exact"]);
  if (alert.facts.reason) properties.push(["Reason for clearing", alert.facts.reason]);
  if (alert.facts.withheld) properties.push(["Withheld from", alert.facts.withheld]);
  const quantities = plottableColumns(alert);
  for (const [index, [name, value]] of alert.values.entries()) {
    const peak = alert.peaks[index] > value ? ` (peak ${formatNumber(alert.peaks[index])})` : "";
    properties.push([name, quantities.includes(name) ? formatNumber(value) + peak : `${value ?? "NULL"}`]);
  }
  return properties.map(([name, value]) => html("div", {}, html("dt", {}, name), html("dd", {}, value)));
}

/** @returns {View} */
export function createAlertsView() {
  /** @type {Alert | null | undefined} */
  let selectedAlert;
  /** @type {string | undefined} */
  let selectedColumn;
  /**
   * The alert that the user has chosen last. A late response about another alert is ignored.
   * @type {string | undefined}
   */
  let wantedId;

  const list = html("div", { class: "scroll" });
  const listNote = html("span", { class: "dim" });
  const listCard = card("narrow", "Open and recent alerts", listNote, list);
  const missingCard = card("wide", "No such alert", null, placeholder("This run does not have the alert of this link."));
  missingCard.hidden = true;

  const title = html("span");
  const actions = html("span");
  const columnSelect = html("select", { "aria-label": "Column to plot" });
  const properties = html("dl");
  const chart = createChart();
  const queryText = html("pre");
  const detailsCard = card("wide", title, [actions, columnSelect], properties, chart.element, queryText);
  detailsCard.hidden = true;

  columnSelect.addEventListener("change", () => {
    selectedColumn = columnSelect.value;
    drawDetails(selectedAlert);
  });

  /** @param {Event} event */
  async function downloadCapture(event) {
    const fileName = selectedAlert.facts.capture;
    try {
      const response = await request(`captures/${fileName}`);
      download(fileName, await response.blob());
    } catch {
      setChildren(/** @type {Element} */ (event.target), "The capture is not written yet or has been deleted");
    }
  }

  /** @param {Alert} alert */
  function drawChart(alert) {
    const columns = plottableColumns(alert);
    // A threshold such as `max_pps` is plotted together with `pps`, so it is not offered separately.
    const choices = columns.filter((name) => !columns.some((other) => name === `max_${other}`));
    const [furthestOverThreshold] = choices.toSorted((a, b) => ratioToThreshold(alert, b) - ratioToThreshold(alert, a));
    const options = choices.map((name) => html("option", { value: name }, name));
    updateChildren(columnSelect, options);
    columnSelect.value = choices.includes(selectedColumn) ? selectedColumn : furthestOverThreshold;
    columnSelect.hidden = choices.length < 2;

    const plotted = [columnSelect.value, `max_${columnSelect.value}`].filter((name) => columns.includes(name));
    chart.show({
      series: plotted.map((name) => columnSeries(alert, name)),
      emptyText: "This alert has no numeric values to plot.",
    });
  }

  /** @param {Alert} alert */
  function drawDetails(alert) {
    drawChart(alert);
    updateChildren(title, alert.alert, " ", statusBadge(alert));
    updateChildren(
      actions,
      alert.facts.capture && html("button", { class: "action", onclick: downloadCapture }, "Download capture"),
    );
    updateChildren(properties, alertProperties(alert));
    updateChildren(queryText, alert.query);
    queryText.hidden = !alert.query;
  }

  /** @type {View["update"]} */
  async function update(state, _earlier, requestedId) {
    const openFirst = state.alerts.toSorted((a, b) => Number(b.state === "raised") - Number(a.state === "raised"));
    const id = requestedId ?? selectedAlert?.id ?? openFirst[0]?.id;
    if (id !== wantedId) {
      wantedId = id;
      detailsCard.hidden = true;
      dropSelection();
    }
    const isCut = state.total_alerts > state.alerts.length;
    updateChildren(listNote, isCut && `${state.alerts.length} of ${formatNumber(state.total_alerts)} shown`);
    updateChildren(
      list,
      openFirst.length > 0 ? alertList(openFirst, state, id) : placeholder("No alert has been raised."),
    );
    const alert = id ? await getJson(`alerts/${encodeURIComponent(id)}`) : null;
    if (id !== wantedId) return;
    if (alert?.id !== selectedAlert?.id) dropSelection();
    selectedAlert = alert;
    detailsCard.hidden = !alert;
    missingCard.hidden = Boolean(alert) || !requestedId;
    listCard.classList.toggle("narrow", !detailsCard.hidden || !missingCard.hidden);
    if (selectedAlert) drawDetails(selectedAlert);
  }

  return { elements: [listCard, detailsCard, missingCard], update };
}
