// A panel that charts stored traffic against the range that `seasonal_baseline` expects for it.

import { html } from "../dom.js";
import { formatDuration, SECOND } from "../format.js";
import { rangeKey } from "../range.js";
import { baselineQuery, dataVersion, planTraffic } from "../traffic-queries.js";
import { createChart } from "./chart.js";
import { createQueryPanel } from "./query-panel.js";

/** @import { Filter } from "../dimensions.js" */
/** @import { Context } from "../types.js" */

const CHART_HEIGHT_PX = 180;
const SERIES = [
  { name: "traffic", column: "bps" },
  { name: "expected maximum", column: "high_bps", isOutline: true },
  { name: "expected minimum", column: "low_bps", isOutline: true },
];

/**
 * @param {string} title
 * @param {Filter} filter
 * @returns {{element: HTMLElement, update: (context: Context) => void}}
 */
export function createBaselinePanel(title, filter) {
  const chart = createChart(CHART_HEIGHT_PX);
  const note = html("p", { class: "origin" });
  const panel = createQueryPanel({ className: "baseline", title, body: [chart.element, note] });

  /** @param {Context} context */
  function update({ catalog, range }) {
    const plan = planTraffic({ by: [], filters: [filter], measure: "bytes" }, catalog, range);
    panel.element.hidden = typeof plan === "string" || Boolean(plan.source.isCapture);
    if (typeof plan === "string" || plan.source.isCapture) return;

    /** @param {(query: any) => Promise<any>} run */
    const fill = async (run) => {
      const { records } = await run(baselineQuery(plan));
      const byTime = new Map(records.map((record) => [Date.parse(record.step), record]));
      const times = Array.from({ length: (plan.to - plan.from) / plan.step }, (_, at) => plan.from + at * plan.step);
      const hasRange = records.some((record) => record.high_bps !== null);
      const series = SERIES.slice(0, hasRange ? undefined : 1).map(({ column, ...options }) => ({
        ...options,
        values: times.map((time) => byTime.get(time)?.[column] ?? null),
      }));
      chart.show({
        times: records.length > 0 ? times : [],
        series,
        step: plan.step,
        stepNote: `peak in ${formatDuration(plan.step / SECOND)}`,
        unit: "bit/s",
        emptyText: "No traffic matches in this time range.",
      });
      note.textContent = hasRange
        ? "The range is learned from up to four weeks of earlier history."
        : "The expected range needs a day of earlier history.";
    };
    panel.load({ subject: [filter, rangeKey(range), plan.source.name], version: dataVersion(plan), fill });
  }
  return { element: panel.element, update };
}
