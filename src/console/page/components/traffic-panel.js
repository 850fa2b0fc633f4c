// A panel with stored traffic: a stacked chart over time, a table of the heaviest groups, or both.

import { DIMENSIONS } from "../dimensions.js";
import { html, meter, placeholder, table, updateChildren, wrappable } from "../dom.js";
import { formatDuration, formatPercent, formatQuantity, formatSpan, SECOND } from "../format.js";
import { rangeKey } from "../range.js";
import { linkTo, spanParams } from "../route.js";
import { columnName, dataVersion, OTHER, planTraffic, seriesQuery, topQuery } from "../traffic-queries.js";
import { REMAINDER_COLOUR } from "./chart-options.js";
import { createChart } from "./chart.js";
import { createQueryPanel } from "./query-panel.js";

/** @import { Child } from "../dom.js" */
/** @import { Filter } from "../dimensions.js" */
/** @import { QueryResult } from "../query-runner.js" */
/** @import { ParamChanges } from "../route.js" */
/** @import { TrafficPlan, TrafficRequest } from "../traffic-queries.js" */
/** @import { Context } from "../types.js" */
/** @import { ChartData, Mark, Series } from "./chart-options.js" */

/**
 * @typedef {object} TrafficPanelOptions
 * @property {string} [className]
 * @property {Child} title
 * @property {Child} [controls]
 * @property {number} [chartHeight] Without a height, there is no chart.
 * @property {number} [tableRows] Without a number of rows, there is no table.
 * @property {(filter: Filter) => string} [filterLink] Returns the link that applies a filter. Without this function, an
 *   address or a customer links to its page.
 */

const MAX_SERIES = 10;
const NO_TRAFFIC = "No traffic matches in this time range.";
const FOLDED_HINT =
  "When a minute has too many flows, the light flows of floods and scans are stored without this field.";

/**
 * Returns the times within a plan for which its store has nothing.
 * @param {TrafficPlan} plan
 * @returns {Mark[]}
 */
function findGaps({ source, from, to }) {
  if (source.isCapture) return [];
  const edges = [-Infinity, ...source.covered.flat(), Infinity];
  /** @type {Mark[]} */
  const gaps = [];
  for (let at = 0; at < edges.length; at += 2) {
    const gap = { from: Math.max(from, edges[at]), to: Math.min(to, edges[at + 1]) };
    if (gap.to - gap.from > SECOND) gaps.push({ ...gap, kind: "gap", label: "nothing stored" });
  }
  return gaps;
}

/**
 * Builds the chart from the result of `seriesQuery`. An interval without a row had no traffic, unless it is in a gap.
 * @param {TrafficPlan} plan
 * @param {QueryResult} result
 * @param {any[]} keys
 * @param {Omit<Series, "values">[]} names One for each key, and one for the remaining traffic.
 * @returns {ChartData}
 */
function toChart(plan, { records, sheet }, keys, names) {
  const { from, to, step, measure, by } = plan;
  const times = Array.from({ length: (to - from) / step }, (_, at) => from + at * step);
  const gaps = findGaps(plan);
  const baseline = times.map((time) => (gaps.some((gap) => gap.from <= time && time + step <= gap.to) ? null : 0));
  const series = names.map((name) => ({ ...name, values: [...baseline] }));
  /** @type {Map<number, Mark>} */
  const inexact = new Map();
  for (const [index, record] of records.entries()) {
    const time = Date.parse(record.t);
    const key = record[columnName(by[0])] ?? null;
    const one = key === null && !record.has_no_value ? series.at(-1) : series[keys.indexOf(key)];
    if (one && time >= from && time < to) one.values[(time - from) / step] = record.bps ?? record.pps;
    const { quality } = sheet.rows[index];
    if (quality !== "exact")
      inexact.set(time, { from: time, to: time + step, kind: "inexact", label: quality.replace("_", " ") });
  }
  return {
    times: records.length > 0 ? times : [],
    series: series.filter(({ name, values }) => name !== OTHER || (!plan.hidesOther && values.some(Boolean))),
    step,
    stepNote: `mean over ${formatDuration(step / SECOND)}`,
    unit: measure === "bytes" ? "bit/s" : "packets/s",
    marks: [...gaps, ...inexact.values()],
    emptyText: NO_TRAFFIC,
  };
}

/**
 * Creates the cell with one value of a dimension.
 * @param {string} dimension
 * @param {any} key
 * @param {TrafficPanelOptions["filterLink"]} filterLink
 * @param {ParamChanges} span The time range of a link to a page.
 * @returns {Child}
 */
function keyCell(dimension, key, filterLink, span) {
  const value = key === null ? null : `${key}`;
  const { page, none } = DIMENSIONS[dimension];
  const pageLink = page && value !== null && linkTo(page, value, span);
  const [text, hint] = [wrappable(value ?? none), value === null && none.includes("folded") && FOLDED_HINT];
  if (!filterLink) return html(pageLink ? "a" : "span", { href: pageLink, title: hint }, text);
  const title = hint || "Show only this traffic";
  const extras = [
    html(
      "a",
      { href: filterLink({ dimension, value, isNegated: true }), "aria-label": `Exclude ${value ?? none}` },
      "exclude",
    ),
    pageLink && html("a", { href: pageLink, "aria-label": `Details of ${value}` }, "details"),
  ];
  return [
    html("a", { href: filterLink({ dimension, value }), title }, text),
    html("span", { class: "row-links" }, extras),
  ];
}

/**
 * @param {TrafficPlan} plan
 * @param {Record<string, any>[]} records The rows of `topQuery`.
 * @param {number | undefined} total The measure of all the traffic, which only a panel with a chart knows.
 * @param {TrafficPanelOptions["filterLink"]} filterLink
 * @param {ParamChanges} span
 * @returns {HTMLElement}
 */
function topTable({ by, measure }, records, total, filterLink, span) {
  const rows = records.map((record, index) => {
    const keys = by.map((dimension) => keyCell(dimension, record[columnName(dimension)], filterLink, span));
    const swatch = total && html("i", { class: `swatch c${index < MAX_SERIES ? index : REMAINDER_COLOUR}` });
    const share = record[measure] / (total ?? records[0][measure]);
    return [
      [swatch, keys[0]],
      ...keys.slice(1),
      html("span", { title: record.bytes }, formatQuantity(record.bytes, "B")),
      html("span", { title: record.packets }, formatQuantity(record.packets)),
      [meter(share, "plain"), total && formatPercent(share)],
    ];
  });
  const keyColumns = by.map((dimension) => ({ title: DIMENSIONS[dimension].title, kind: "address" }));
  const columns = [
    { title: "Bytes", kind: "number" },
    { title: "Packets", kind: by.length > 1 ? "number extra" : "number" },
    { title: total ? "Share" : " ", kind: "extra" },
  ];
  return table([...keyColumns, ...columns], rows);
}

/**
 * @param {TrafficPanelOptions} options
 * @returns {{element: HTMLElement, update: (context: Context, request: TrafficRequest) => void}}
 */
export function createTrafficPanel({ className, title, controls, chartHeight, tableRows, filterLink }) {
  const chart = chartHeight && createChart(chartHeight);
  const tableArea = html("div", { class: chart ? "top-table" : "scroll top-table" });
  const origin = html("p", { class: "origin" });
  const panel = createQueryPanel({ className, title, controls, body: [chart?.element, tableArea, origin] });

  /** @type {(context: Context, request: TrafficRequest) => void} */
  function update({ catalog, range }, request) {
    const plan = planTraffic(request, catalog, range);
    if (typeof plan === "string") return panel.unload(plan);

    /** @param {(query: any) => Promise<QueryResult>} run */
    const fill = async (run) => {
      const [dimension] = plan.by;
      const top = dimension ? (await run(topQuery(plan, tableRows ?? MAX_SERIES))).records : [];
      const keys = top.slice(0, MAX_SERIES).map((record) => record[columnName(dimension)]);
      const hasSeries = chart && (!dimension || top.length > 0);
      const result = hasSeries ? await run(seriesQuery(plan, keys)) : null;
      const total = result?.records.reduce((sum, record) => sum + Number(record[`total_${plan.measure}`]), 0);

      const names = keys.map((key) => ({
        name: `${key ?? DIMENSIONS[dimension].none}`,
        href: filterLink?.({ dimension, value: key === null ? null : `${key}` }),
      }));
      const series = dimension ? [...names, { name: OTHER, colour: REMAINDER_COLOUR }] : [{ name: "traffic" }];
      chart?.show(result ? toChart(plan, result, keys, series) : { times: [], series: [], emptyText: NO_TRAFFIC });
      const emptyTable = !chart && placeholder(NO_TRAFFIC);
      updateChildren(
        tableArea,
        tableRows &&
          (top.length > 0 ? topTable(plan, top, total, filterLink, range.preset ? {} : spanParams(range)) : emptyTable),
      );

      const amount = total && `${formatQuantity(total, plan.measure === "bytes" ? "B" : "packets")} in all, `;
      const input = plan.source.isCapture ? "the capture" : plan.source.name;
      const caveat = input === "routed_traffic" ? " This store has only flow records." : "";
      const lastGap = findGaps(plan).find((gap) => gap.to === plan.to);
      const times = formatSpan({ from: plan.from, to: lastGap?.from ?? plan.to });
      const missing =
        lastGap && html("span", { class: "warn" }, " Any later traffic is not stored, and is not counted here.");
      updateChildren(origin, `${amount ? `${amount}from` : "From"} ${input}, ${times}.${caveat}`, missing);
    };
    panel.load({ subject: [request, rangeKey(range), plan.source.name], version: dataVersion(plan), fill });
  }
  return { element: panel.element, update };
}
