// Draws time series in SVG, as lines with error bands or as stacked areas.

import { formatDateTime, formatQuantity, formatTime, html, MS_PER_DAY, placeholder, setChildren, svg } from "./dom.js";

/**
 * @typedef {{time: number, value: number, margin?: number, isExact?: boolean}} Point
 * @typedef {{name: string, points: Point[], colour?: number}} Series
 * @typedef {{series: Series[], unit?: string, isStacked?: boolean, emptyText?: string}} ChartData
 */

/**
 * A series that is ready to draw. Its line passes through `top`, and its shaded band spans `low` to `high`.
 * @typedef {{name: string, colourClass: string, points: LayerPoint[]}} Layer
 * @typedef {Point & {top: number, low: number, high: number}} LayerPoint
 */

/**
 * Maps times and values to pixels.
 * @typedef {object} Scale
 * @property {number} width
 * @property {number} height
 * @property {number} firstTime
 * @property {number} lastTime
 * @property {number[]} gridValues The values at which horizontal grid lines are drawn.
 * @property {(time: number) => number} x
 * @property {(value: number) => number} y
 */

/** The space around the plot area, in pixels. */
const PADDING = { left: 56, right: 14, top: 8, bottom: 22 };
/** The style sheet defines the colour classes `c0` to `c7`. */
const COLOUR_COUNT = 8;
const GRID_INTERVALS = 4;
const TICK_SECONDS = [1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 1800, 3600, 10800, 21600, 43200, 86400];
const SECONDS_PER_DAY = 86400;
const MS_PER_MINUTE = 60_000;
const MIN_TICK_SPACING_PX = 90;
/** A line has a marker on each point only if there is this much room per point. */
const MIN_MARKER_SPACING_PX = 14;
const TOOLTIP_OFFSET_PX = 12;
/** A line is interrupted at a gap that is longer than this multiple of the median gap. */
const MAX_GAP_RATIO = 3;

/**
 * Rounds a positive number up to 1, 2, 2.5 or 5 times a power of ten.
 * @param {number} minimum
 * @returns {number}
 */
function roundUpToStep(minimum) {
  const power = 10 ** Math.floor(Math.log10(minimum));
  return [1, 2, 2.5, 5, 10].map((factor) => factor * power).find((step) => step >= minimum);
}

/**
 * Computes the vertical extent of each point. In a stacked chart, each series sits on top of the previous series.
 * @param {ChartData} data
 * @returns {Layer[]}
 */
function toLayers({ series, isStacked }) {
  const stackHeightByTime = new Map();
  /** @param {Point} point */
  function toLayerPoint(point) {
    const base = isStacked ? (stackHeightByTime.get(point.time) ?? 0) : 0;
    const top = base + point.value;
    const margin = point.margin ?? 0;
    stackHeightByTime.set(point.time, top);
    return { ...point, top, low: isStacked ? base : top - margin, high: top + margin };
  }
  return series.map(({ name, colour, points }, index) => ({
    name,
    colourClass: `c${colour ?? index % COLOUR_COUNT}`,
    points: points.map(toLayerPoint),
  }));
}

/**
 * Chooses axes that include all the points and the value 0.
 * @param {LayerPoint[]} points At least one point.
 * @param {number} width
 * @param {number} height
 * @returns {Scale}
 */
function fitScale(points, width, height) {
  let firstTime = Infinity;
  let lastTime = -Infinity;
  let minValue = 0;
  let maxValue = 0;
  for (const point of points) {
    firstTime = Math.min(firstTime, point.time);
    lastTime = Math.max(lastTime, point.time);
    minValue = Math.min(minValue, point.top);
    maxValue = Math.max(maxValue, point.high);
  }
  if (firstTime === lastTime) {
    firstTime -= 2000;
    lastTime += 2000;
  }

  // Grid line n is at the value n * step. If every value is 0, the axis runs from 0 to GRID_INTERVALS.
  const isAllZero = minValue === 0 && maxValue === 0;
  const step = roundUpToStep((maxValue - minValue || GRID_INTERVALS) / GRID_INTERVALS);
  const bottomLine = Math.floor(minValue / step);
  const topLine = isAllZero ? GRID_INTERVALS : Math.ceil(maxValue / step);
  const plotWidth = width - PADDING.left - PADDING.right;
  const plotHeight = height - PADDING.top - PADDING.bottom;
  return {
    width,
    height,
    firstTime,
    lastTime,
    gridValues: Array.from({ length: topLine - bottomLine + 1 }, (_, index) => (bottomLine + index) * step),
    x: (time) => PADDING.left + (plotWidth * (time - firstTime)) / (lastTime - firstTime),
    y: (value) => {
      const linesAboveBottom = Math.max(value / step, bottomLine) - bottomLine;
      return height - PADDING.bottom - (plotHeight * linesAboveBottom) / (topLine - bottomLine);
    },
  };
}

/**
 * Draws the horizontal grid lines and their labels.
 * @param {Scale} scale
 * @returns {SVGElement[]}
 */
function drawValueAxis({ gridValues, width, y }) {
  return gridValues.flatMap((value) => [
    svg("line", { class: "grid", x1: PADDING.left, x2: width - PADDING.right, y1: y(value), y2: y(value) }),
    svg("text", { x: PADDING.left - 8, y: y(value) + 4, "text-anchor": "end" }, formatQuantity(value)),
  ]);
}

/**
 * Formats a time with only the precision that the interval between ticks requires.
 * @param {number} time
 * @param {number} intervalMs
 * @returns {string}
 */
function formatTick(time, intervalMs) {
  if (intervalMs >= MS_PER_DAY) return formatDateTime(time).slice(0, "YYYY-MM-DD".length);
  if (intervalMs >= MS_PER_MINUTE) return formatTime(time).slice(0, "HH:MM".length);
  return formatTime(time);
}

/**
 * Draws labels at round times.
 * @param {Scale} scale
 * @returns {SVGElement[]}
 */
function drawTimeAxis({ firstTime, lastTime, width, height, x }) {
  const minSeconds = ((lastTime - firstTime) / 1000) * (MIN_TICK_SPACING_PX / width);
  const intervalSeconds =
    TICK_SECONDS.find((seconds) => seconds >= minSeconds) ??
    SECONDS_PER_DAY * roundUpToStep(minSeconds / SECONDS_PER_DAY);
  const intervalMs = 1000 * intervalSeconds;
  // A label is centred on its time, so the last label needs room on its right.
  const maxX = width - 24;
  const labels = [];
  for (let time = Math.ceil(firstTime / intervalMs) * intervalMs; x(time) < maxX; time += intervalMs) {
    labels.push(svg("text", { x: x(time), y: height - 5, "text-anchor": "middle" }, formatTick(time, intervalMs)));
  }
  return labels;
}

/**
 * Decides for each point of a line whether it is joined to the previous point.
 * The line is interrupted where the query returned no row for several windows.
 * @param {Point[]} points
 * @returns {boolean[]}
 */
function lineConnections(points) {
  const gaps = points.map((point, index) => (index > 0 ? point.time - points[index - 1].time : 0));
  const medianGap = gaps.toSorted((a, b) => a - b)[Math.floor(gaps.length / 2)];
  return gaps.map((gap, index) => index > 0 && (gap <= MAX_GAP_RATIO * medianGap || medianGap === 0));
}

/**
 * Decides for each point of a stacked area whether its outline is joined to the previous point.
 * Where a layer is empty, its outline would hide the outline of the layer below.
 * @param {Point[]} points
 * @param {boolean} isBottomLayer
 * @returns {boolean[]}
 */
function stackedConnections(points, isBottomLayer) {
  return points.map((point, index) => index > 0 && (isBottomLayer || point.value > 0 || points[index - 1].value > 0));
}

/**
 * Draws a marker on each point, which is hollow if the value is not exact.
 * A single point has no band, so it gets an error bar instead.
 * @param {LayerPoint[]} points
 * @param {Scale} scale
 * @returns {SVGElement[]}
 */
function drawMarkers(points, { x, y }) {
  const markers = points.map((point) =>
    svg("circle", { class: point.isExact === false && "hollow", cx: x(point.time), cy: y(point.top), r: 2.5 }),
  );
  if (points.length !== 1) return markers;
  const [{ time, low, high }] = points;
  return [svg("line", { class: "whisker", x1: x(time), x2: x(time), y1: y(low), y2: y(high) }), ...markers];
}

/**
 * Draws the band, the line and the markers of a layer.
 * @param {Layer} layer
 * @param {Scale} scale
 * @param {{isStacked: boolean, isBottomLayer: boolean}} placement
 * @returns {SVGElement | null}
 */
function drawLayer({ colourClass, points }, scale, { isStacked, isBottomLayer }) {
  if (points.length === 0) return null;
  /** @type {(time: number, value: number) => string} */
  const coordinates = (time, value) => `${scale.x(time).toFixed(1)},${scale.y(value).toFixed(1)}`;

  const upperEdge = points.map((point) => coordinates(point.time, point.high));
  const lowerEdge = points.map((point) => coordinates(point.time, point.low));
  const band = svg("path", { class: "fill", d: `M${[...upperEdge, ...lowerEdge.toReversed()].join("L")}Z` });

  const isConnected = isStacked ? stackedConnections(points, isBottomLayer) : lineConnections(points);
  const commands = points.map((point, index) => (isConnected[index] ? "L" : "M") + coordinates(point.time, point.top));
  const line = svg("path", { class: "stroke", d: commands.join("") });

  const isSparse = !isStacked && points.length < scale.width / MIN_MARKER_SPACING_PX;
  const hasMarkers = isSparse || points.length === 1;
  return svg("g", { class: colourClass }, band, line, hasMarkers && drawMarkers(points, scale));
}

/**
 * @param {Layer} layer
 * @returns {HTMLElement}
 */
function swatch(layer) {
  return html("i", { class: `swatch ${layer.colourClass}` });
}

/**
 * Creates the lines of the tooltip: the time, and the value of each layer that has a point at that time.
 * @param {Layer[]} layers
 * @param {number} time
 * @param {string} [unit]
 * @returns {HTMLElement[]}
 */
function tooltipLines(layers, time, unit) {
  const lines = [html("div", { class: "dim" }, `${formatDateTime(time)} UTC`)];
  for (const layer of layers) {
    const point = layer.points.find((candidate) => candidate.time === time);
    if (!point) continue;
    const text = formatQuantity(point.value, unit) + (point.margin ? ` ± ${formatQuantity(point.margin)}` : "");
    lines.push(html("div", {}, swatch(layer), html("b", {}, text), " ", layer.name));
  }
  return lines;
}

/**
 * Creates a chart with a legend and a tooltip. The chart redraws itself when its width changes.
 * @param {number} [height] In pixels.
 * @returns {{element: HTMLElement, show: (data: ChartData) => void}}
 */
export function createChart(height = 220) {
  const plot = html("div");
  const legend = html("div", { class: "legend" });
  const tooltip = html("div", { class: "tooltip", hidden: "" });
  const element = html("div", { class: "chart" }, plot, legend, tooltip);

  /** @type {ChartData} */
  let data = { series: [] };
  /**
   * The position of the pointer within the plot, or null if the pointer is elsewhere.
   * @type {number | null}
   */
  let pointerX = null;
  /**
   * The most recent drawing, to which the tooltip refers.
   * @type {{layers: Layer[], points: LayerPoint[], scale: Scale, cursor: SVGElement} | null}
   */
  let drawing = null;

  /** Moves the cursor and the tooltip to the point that is nearest to the pointer. */
  function updateTooltip() {
    if (!drawing) return;
    const { layers, points, scale, cursor } = drawing;
    tooltip.hidden = pointerX === null;
    cursor.setAttribute("visibility", tooltip.hidden ? "hidden" : "visible");
    if (tooltip.hidden) return;

    /** @param {Point} point */
    const distance = (point) => Math.abs(scale.x(point.time) - pointerX);
    const { time } = points.reduce((nearest, point) => (distance(point) < distance(nearest) ? point : nearest));
    const cursorX = scale.x(time);
    cursor.setAttribute("x1", `${cursorX}`);
    cursor.setAttribute("x2", `${cursorX}`);
    setChildren(tooltip, tooltipLines(layers, time, data.unit));
    const opensLeft = cursorX > scale.width / 2;
    tooltip.style.left = opensLeft ? "" : `${cursorX + TOOLTIP_OFFSET_PX}px`;
    tooltip.style.right = opensLeft ? `${scale.width - cursorX + TOOLTIP_OFFSET_PX}px` : "";
  }

  function draw() {
    const width = element.clientWidth;
    const layers = toLayers(data);
    const points = layers.flatMap((layer) => layer.points);
    setChildren(legend, points.length > 0 && layers.map((layer) => html("span", {}, swatch(layer), layer.name)));
    if (points.length === 0 || width === 0) {
      setChildren(plot, placeholder(data.emptyText ?? "No data to plot yet."));
      return;
    }

    const scale = fitScale(points, width, height);
    const shapes = layers.map((layer, index) =>
      drawLayer(layer, scale, { isStacked: data.isStacked, isBottomLayer: index === 0 }),
    );
    const cursor = svg("line", { class: "cursor", y1: PADDING.top, y2: height - PADDING.bottom, visibility: "hidden" });
    const attributes = {
      height,
      role: "img",
      "aria-label": `Chart of ${layers.map((layer) => layer.name).join(", ")}`,
    };
    setChildren(plot, svg("svg", attributes, drawValueAxis(scale), drawTimeAxis(scale), shapes, cursor));
    drawing = { layers, points, scale, cursor };
    updateTooltip();
  }

  /** @param {ChartData} newData */
  function show(newData) {
    data = newData;
    draw();
  }

  for (const type of ["pointermove", "pointerdown"]) {
    plot.addEventListener(type, (/** @type {PointerEvent} */ event) => {
      pointerX = event.clientX - plot.getBoundingClientRect().left;
      updateTooltip();
    });
  }
  plot.addEventListener("pointerleave", (event) => {
    // A finger leaves as soon as it is lifted.
    if (event.pointerType === "touch") return;
    pointerX = null;
    updateTooltip();
  });
  new ResizeObserver(() => requestAnimationFrame(draw)).observe(plot);
  return { element, show };
}
