// Translates the description of a chart into the data and the options of the uPlot library.

import { DAY, formatDateTime, formatQuantity, formatTime, HOUR, MINUTE, SECOND } from "../format.js";
import uPlot from "../vendor/uplot.js";

/**
 * @typedef {object} Series
 * @property {string} name
 * @property {(number | null)[]} values One value for each time. Null leaves a gap.
 * @property {number[]} [margins]
 * @property {(string | undefined)[]} [doubts] For each value that is not exact, a word such as "estimated".
 * @property {number} [colour] The number of a colour of the style sheet. The default is the position of the series.
 * @property {boolean} [isOutline] Whether the series is a line on top of a stacked chart.
 * @property {string} [href] The link of the series in the legend.
 */

/**
 * A span of time that has no data, or whose data is not exact.
 * @typedef {{from: number, to: number, kind: "gap" | "inexact", label: string}} Mark
 */

/**
 * @typedef {object} ChartData
 * @property {number[]} times In ascending order.
 * @property {Series[]} series
 * @property {number} [step] If set, the series are stacked, and each value holds for this long from its time.
 * @property {string} [stepNote] Says what a value is, such as "mean over 5 s".
 * @property {string} [unit]
 * @property {{from: number, to: number}} [range] The default is the span of the times.
 * @property {Mark[]} [marks]
 * @property {string} [emptyText]
 */

/** The style sheet defines the colours `c0` to `c9`, and `c10` for a remainder. */
const COLOUR_COUNT = 10;
export const REMAINDER_COLOUR = 10;
/** A line has a marker on each point only if there is this much room per point. */
const MIN_MARKER_SPACING_PX = 10;
/** The library takes a multiple of 30 days to mean calendar months. */
const TICK_INTERVALS = [
  ...[1, 2, 5, 10, 15, 30].flatMap((count) => [count * SECOND, count * MINUTE]),
  ...[1, 2, 3, 6, 12].map((count) => count * HOUR),
  ...[1, 2, 5, 10, 30, 90, 365, 3650, 18_250].map((count) => count * DAY),
].sort((a, b) => a - b);
const FONT = "11px Inter, system-ui, sans-serif";

/**
 * @param {string} name
 * @returns {string}
 */
function cssColour(name) {
  return getComputedStyle(document.documentElement).getPropertyValue(`--${name}`);
}

/**
 * @param {Series} series
 * @param {number} index
 * @returns {string}
 */
export function colourName({ colour }, index) {
  return `c${colour ?? index % COLOUR_COUNT}`;
}

/**
 * Returns the values that uPlot draws, with the options for each list of values.
 * @param {ChartData} data
 * @returns {{values: (number | null)[], options: uPlot.Series}[]}
 */
export function toLayers({ times, series, step }) {
  if (step === undefined) return series.flatMap(lineLayers);
  let heights = times.map(() => 0);
  const layers = series.map((one, index) => {
    const colour = cssColour(colourName(one, index));
    if (!one.isOutline) heights = heights.map((height, at) => height + (one.values[at] ?? 0));
    // The library would leave out the step before a null, so a gap is drawn as zero and shown by its mark.
    const values = one.isOutline ? one.values : heights;
    const fill = one.isOutline ? undefined : colour;
    const paths = uPlot.paths.stepped({ align: 1 });
    // The last value is repeated at the end of its step. The outline keeps a spike visible if it is thinner than a pixel.
    return {
      values: [...values, values.at(-1)],
      options: { stroke: colour, fill, width: 1, paths, points: { show: false } },
    };
  });
  // Each area is filled down to the axis, so the lower areas must be drawn last.
  return layers.reverse();
}

/**
 * Returns the line of a series. If the series has margins, the upper and the lower edge of its band follow.
 * @param {Series} series
 * @param {number} index
 * @returns {{values: (number | null)[], options: uPlot.Series}[]}
 */
function lineLayers(series, index) {
  const { values, margins } = series;
  const stroke = cssColour(colourName(series, index));
  const line = { values, options: { stroke, width: 1.6, points: { show: false } } };
  if (!margins?.some(Boolean)) return [line];
  const edges = [1, -1].map((sign) => ({
    values: values.map((value, at) =>
      value === null ? null : Math.max(Math.min(0, value), value + sign * margins[at]),
    ),
    options: { stroke, width: 0, points: { show: false }, class: sign > 0 ? "upper-edge" : "" },
  }));
  return [line, ...edges];
}

/**
 * Shades the gaps, and draws a bar along the top where the data is not exact.
 * @param {uPlot} plot
 * @param {Mark[]} marks
 */
function drawMarks({ ctx, bbox, valToPos }, marks) {
  for (const { from, to, kind } of marks) {
    const left = Math.max(bbox.left, valToPos(from, "x", true));
    const right = Math.min(bbox.left + bbox.width, valToPos(to, "x", true));
    if (right < left) continue;
    const barHeight = 3 * devicePixelRatio;
    ctx.fillStyle = cssColour(kind === "gap" ? "gap" : "warn");
    if (kind === "gap") ctx.fillRect(left, bbox.top, right - left, bbox.height);
    else ctx.fillRect(left, bbox.top - 2 * barHeight, Math.max(barHeight, right - left), barHeight);
  }
}

/**
 * Draws a marker on each point of a sparse line, and on each point that has no neighbour. A marker is hollow if its value is
 * not exact.
 * @param {uPlot} plot
 * @param {ChartData} data
 */
function drawMarkers({ ctx, bbox, valToPos, width }, { times, series }) {
  const isSparse = times.length < width / MIN_MARKER_SPACING_PX;
  for (const [index, one] of series.entries()) {
    const [colour, background] = [cssColour(colourName(one, index)), cssColour("card")];
    for (const [at, value] of one.values.entries()) {
      const x = valToPos(times[at], "x", true);
      const isAlone = one.values[at - 1] == null && one.values[at + 1] == null;
      if (value === null || !(isSparse || isAlone) || x < bbox.left - 1 || x > bbox.left + bbox.width + 1) continue;
      Object.assign(ctx, {
        strokeStyle: colour,
        fillStyle: one.doubts?.[at] ? background : colour,
        lineWidth: 1.4 * devicePixelRatio,
      });
      ctx.beginPath();
      ctx.arc(x, valToPos(value, "y", true), 2.5 * devicePixelRatio, 0, 2 * Math.PI);
      ctx.fill();
      ctx.stroke();
    }
  }
}

/**
 * Formats a time with only the precision that the interval between ticks requires.
 * @param {number} time
 * @param {number} interval
 * @returns {string}
 */
function formatTick(time, interval) {
  if (interval >= 28 * DAY) return formatDateTime(time).slice(0, "YYYY-MM".length);
  if (interval >= DAY || time % DAY === 0) return formatDateTime(time).slice("YYYY-".length, "YYYY-MM-DD".length);
  if (interval >= MINUTE) return formatTime(time).slice(0, "HH:MM".length);
  return time % 1000 === 0 ? formatTime(time) : "";
}

/**
 * Returns the times that a chart spans.
 * @param {ChartData} data
 * @returns {[number, number]}
 */
export function timeSpan({ times, step = 0, range }) {
  if (range) return [range.from, range.to];
  const margin = times.length === 1 && !step ? 2000 : 0;
  return [times[0] - margin, times.at(-1) + step + margin];
}

/**
 * Returns the options that depend on the chart's content.
 * @param {() => ChartData} getData
 * @param {uPlot.Series[]} layers
 * @returns {Partial<uPlot.Options>}
 */
export function chartOptions(getData, layers) {
  const axis = { stroke: cssColour("dim"), font: FONT, ticks: { show: false } };
  /** @type {uPlot.Band[]} */
  const bands = layers.flatMap((layer, at) =>
    layer.class === "upper-edge" ? [{ series: [at + 1, at + 2], fill: `${layer.stroke}30` }] : [],
  );
  return {
    ms: 1,
    tzDate: (time) => uPlot.tzDate(new Date(time), "Etc/UTC"),
    padding: [10, 28, 0, 0],
    legend: { show: false },
    series: [{}, ...layers],
    bands,
    scales: {
      x: { range: () => timeSpan(getData()) },
      y: { range: (_, min, max) => [Math.min(0, 1.05 * min), max > 0 ? 1.05 * max : min < 0 ? 0 : 1] },
    },
    axes: [
      {
        ...axis,
        size: 26,
        space: 64,
        incrs: TICK_INTERVALS,
        grid: { show: false },
        values: (_, times, _axis, _space, interval) => times.map((time) => formatTick(time, interval)),
      },
      {
        ...axis,
        size: 54,
        space: 36,
        grid: { stroke: cssColour("line"), width: 1 },
        values: (_, values) => values.map((value) => formatQuantity(value)),
      },
    ],
    hooks: {
      drawAxes: [(plot) => drawMarks(plot, getData().marks ?? [])],
      draw: [(plot) => getData().step === undefined && drawMarkers(plot, getData())],
    },
  };
}
