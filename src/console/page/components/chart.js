// A chart over time, with a legend and a tooltip. Dragging across the chart selects the time range of the whole view.

import { html, placeholder, updateChildren } from "../dom.js";
import { formatDateTime, formatQuantity } from "../format.js";
import { setParams, spanParams } from "../route.js";
import uPlot from "../vendor/uplot.js";
import { chartOptions, colourName, timeSpan, toLayers } from "./chart-options.js";

/** @import { ChartData, Series } from "./chart-options.js" */
/** @typedef {{element: HTMLElement, show: (data: ChartData) => void}} Chart */
/** @typedef {{time: number, value: number, margin?: number, doubt?: string}} Point */

const TOOLTIP_OFFSET_PX = 12;
/** A shorter drag is a click. */
const MIN_DRAG_PX = 8;
/** A line is interrupted at a gap that is longer than this multiple of the median gap. */
const MAX_GAP_RATIO = 3;
const darkMode = matchMedia("(prefers-color-scheme: dark)");

/**
 * Puts the points of several lines on one list of times.
 * @param {{name: string, points: Point[]}[]} lines
 * @returns {ChartData}
 */
export function alignLines(lines) {
  const known = [...new Set(lines.flatMap(({ points }) => points.map(({ time }) => time)))].sort((a, b) => a - b);
  const gaps = known.slice(1).map((time, at) => time - known[at]);
  const medianGap = gaps.toSorted((a, b) => a - b)[Math.floor((gaps.length - 1) / 2)];
  // A time without values interrupts the lines where the query had no row for several windows.
  const times = known.flatMap((time, at) => (gaps[at] > MAX_GAP_RATIO * medianGap ? [time, time + medianGap] : [time]));
  const series = lines.map(({ name, points }) => {
    const byTime = new Map(points.map((point) => [point.time, point]));
    const aligned = times.map((time) => byTime.get(time));
    const values = aligned.map((point) => point?.value ?? null);
    return {
      name,
      values,
      margins: aligned.map((point) => point?.margin ?? 0),
      doubts: aligned.map((point) => point?.doubt),
    };
  });
  const doubtful = times.filter((_, at) => series.some(({ doubts }) => doubts[at]));
  const halfGap = (medianGap ?? 0) / 2;
  return {
    times,
    series,
    marks: doubtful.map((time) => ({ from: time - halfGap, to: time + halfGap, kind: "inexact", label: "not exact" })),
  };
}

/**
 * @param {Series} series
 * @param {number} index
 * @returns {HTMLElement}
 */
function swatch(series, index) {
  return html("i", { class: `swatch ${colourName(series, index)}` });
}

/**
 * Returns the index of the values that belong to a time.
 * @param {ChartData} data
 * @param {number} time
 * @returns {number}
 */
function indexAt({ times, step }, time) {
  const before = Math.max(
    0,
    times.findLastIndex((other) => other <= time),
  );
  return step === undefined && times[before + 1] - time < time - times[before] ? before + 1 : before;
}

/**
 * @param {ChartData} data
 * @param {number} at
 * @returns {HTMLElement[]}
 */
function tooltipLines({ times, series, unit, step, stepNote, marks = [] }, at) {
  const labels = new Set(
    marks.filter(({ from, to }) => from < times[at] + (step ?? 1) && times[at] < to).map(({ label }) => label),
  );
  const heading = [`${formatDateTime(times[at])} UTC`, stepNote, ...labels].filter(Boolean).join(", ");
  const lines = series.map((one, index) => {
    if (one.values[at] === null || (one.values[at] === 0 && index > 0 && step)) return null;
    const margin = one.margins?.[at] ? ` ± ${formatQuantity(one.margins[at])}` : "";
    const doubt = one.doubts?.[at] && html("span", { class: "warn" }, ` ${one.doubts[at]}`);
    return html(
      "div",
      {},
      swatch(one, index),
      html("b", {}, formatQuantity(one.values[at], unit) + margin),
      " ",
      one.name,
      doubt,
    );
  });
  return [html("div", { class: "dim" }, heading), ...lines];
}

/**
 * @param {ChartData} data
 * @returns {HTMLElement[]}
 */
function legendEntries({ series, marks = [], unit, stepNote }) {
  const kinds = new Map(marks.map(({ label, kind }) => [label, kind]));
  return [
    ...series.map((one, index) => html(one.href ? "a" : "span", { href: one.href }, swatch(one, index), one.name)),
    ...[...kinds].map(([label, kind]) => html("span", {}, html("i", { class: `swatch ${kind}` }), label)),
    html("span", { class: "step" }, [unit, stepNote].filter(Boolean).join(", ")),
  ];
}

/**
 * Creates a chart, which redraws itself when its width or the colour scheme changes.
 * @param {number} [height] In pixels.
 * @returns {Chart}
 */
export function createChart(height = 220) {
  const area = html("div", { class: "plot", tabindex: 0, role: "group" });
  const emptyArea = html("div");
  const legend = html("div", { class: "legend" });
  const tooltip = html("div", { class: "tooltip", hidden: "", "aria-live": "polite" });
  const element = html("div", { class: "chart" }, area, emptyArea, legend, tooltip);

  /** @type {ChartData} */
  let data = { times: [], series: [] };
  /** @type {uPlot | null} */
  let plot = null;
  /** The plot is created again when this description of its layers changes. */
  let structure = "";
  /**
   * The time that the pointer or the keyboard has chosen, and the time at which a drag began.
   * @type {number | null}
   */
  let cursorTime = null;
  /** @type {number | null} */
  let dragTime = null;

  function drawCursor() {
    tooltip.hidden = cursorTime === null || dragTime !== null || !plot;
    if (!plot) return;
    const x = cursorTime === null ? -10 : plot.valToPos(cursorTime, "x");
    const dragX = dragTime === null ? x : plot.valToPos(dragTime, "x");
    plot.setCursor({ left: x, top: 0 });
    plot.setSelect({ left: Math.min(x, dragX), width: Math.abs(x - dragX), top: 0, height: plot.over.clientHeight });
    if (tooltip.hidden) return;
    updateChildren(tooltip, tooltipLines(data, indexAt(data, cursorTime)));
    const cursorX = plot.over.offsetLeft + x;
    const left =
      cursorX + (cursorX > area.clientWidth / 2 ? -tooltip.offsetWidth - TOOLTIP_OFFSET_PX : TOOLTIP_OFFSET_PX);
    tooltip.style.left = `${Math.max(0, Math.min(left, area.clientWidth - tooltip.offsetWidth))}px`;
  }

  function draw() {
    const isEmpty = data.times.length === 0;
    area.hidden = isEmpty;
    updateChildren(emptyArea, isEmpty && placeholder(data.emptyText ?? "No data to plot yet."));
    updateChildren(legend, !isEmpty && legendEntries(data));
    tooltip.hidden ||= isEmpty;
    if (isEmpty || area.clientWidth === 0) return;

    const names = data.series.map(({ name }) => name).join(", ");
    area.ariaLabel = `Chart of ${names}. The arrow keys show the values, and Enter zooms in.`;
    const layers = toLayers(data);
    const times = data.step === undefined ? data.times : [...data.times, data.times.at(-1) + data.step];
    /** @type {uPlot.AlignedData} */
    const values = [times, ...layers.map((layer) => layer.values)];
    const newStructure = JSON.stringify([layers.map(({ options }) => options), area.clientWidth, darkMode.matches]);
    if (newStructure !== structure) {
      structure = newStructure;
      plot?.destroy();
      const options = chartOptions(
        () => data,
        layers.map((layer) => layer.options),
      );
      // The library's own cursor follows only a mouse, so this module handles the pointer events and the keys.
      const ignore = () => null;
      const bind = { mousedown: ignore, mousemove: ignore, mouseenter: ignore, mouseleave: ignore, dblclick: ignore };
      const cursor = { y: false, points: { show: false }, bind };
      plot = new uPlot({ ...options, series: options.series, width: area.clientWidth, height, cursor }, values, area);
    } else {
      plot.setData(values);
    }
    queueMicrotask(drawCursor);
  }

  /**
   * @param {PointerEvent} event
   * @returns {number}
   */
  function timeOf({ clientX }) {
    const { left, width } = plot.over.getBoundingClientRect();
    return plot.posToVal(Math.max(0, Math.min(width, clientX - left)), "x");
  }

  /** @type {Record<string, (event: any) => void>} */
  const listeners = {
    pointerdown(event) {
      if (event.button !== 0) return;
      cursorTime = dragTime = timeOf(event);
      area.setPointerCapture(event.pointerId);
    },
    pointermove: (event) => (cursorTime = timeOf(event)),
    pointerup() {
      if (dragTime !== null && plot.select.width >= MIN_DRAG_PX) {
        setParams(spanParams({ from: Math.min(dragTime, cursorTime), to: Math.max(dragTime, cursorTime) }));
        cursorTime = null;
      }
      dragTime = null;
    },
    pointercancel: () => (cursorTime = dragTime = null),
    // A finger leaves as soon as it is lifted, and its tooltip must stay.
    pointerleave: (event) => event.pointerType === "touch" || (cursorTime = null),
    blur: () => (cursorTime = null),
    keydown(event) {
      const [from, to] = timeSpan(data);
      const at = cursorTime === null ? indexAt(data, to) : indexAt(data, cursorTime);
      const stride = cursorTime === null ? 0 : event.shiftKey ? 10 : 1;
      const target = { ArrowLeft: at - stride, ArrowRight: at + stride, Home: 0, End: Infinity }[event.key];
      if (target !== undefined) {
        const index = Math.max(indexAt(data, from), Math.min(indexAt(data, to), target));
        cursorTime = Math.max(from, data.times[index]);
        event.preventDefault();
      } else if (event.key === "Enter" && cursorTime !== null) {
        const reach = Math.max((to - from) / 8, data.step ?? 0);
        setParams(spanParams({ from: cursorTime - reach, to: cursorTime + reach }));
      } else if (event.key === "Escape") {
        cursorTime = dragTime = null;
      }
    },
  };
  for (const [type, listener] of Object.entries(listeners)) {
    area.addEventListener(type, (event) => {
      if (plot) listener(event);
      drawCursor();
    });
  }

  // The library keeps a reference to each plot until the plot is destroyed, so a chart that leaves the page destroys its plot.
  new ResizeObserver(() =>
    requestAnimationFrame(() => {
      if (element.isConnected) {
        darkMode.addEventListener("change", draw);
        return draw();
      }
      darkMode.removeEventListener("change", draw);
      plot?.destroy();
      [plot, structure] = [null, ""];
    }),
  ).observe(element);

  /** @param {ChartData} newData */
  function show(newData) {
    data = newData;
    draw();
  }
  return { element, show };
}
