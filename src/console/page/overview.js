// The Overview view: traffic rates, top talkers and open alerts.

import { alertList } from "./alerts.js";
import { metric, metricSeries } from "./api.js";
import { createChart } from "./chart.js";
import {
  card,
  formatDuration,
  formatPercent,
  formatQuantity,
  html,
  meter,
  placeholder,
  table,
  tile,
  updateChildren,
} from "./dom.js";

/** @import { State, Talker } from "./api.js" */
/** @import { Series } from "./chart.js" */
/** @import { Tone } from "./dom.js" */
/** @import { View } from "./main.js" */

/**
 * The traffic in one bin. `processed`, `shed` and `dropped` are in packets per second.
 * @typedef {{time: number, processed: number, shed: number, dropped: number, bitsPerPacket: number}} TrafficRate
 */

/** If a chart would have more bins than this, only the empty bins next to traffic are filled in. */
const MAX_BINS = 2000;
/** A live chart covers at least this period, once wireql has been running for that long. */
const MIN_LIVE_SECONDS = 60;
/** A live chart ends this long ago, because the workers may not have reported all of the previous second yet. */
const REPORTING_DELAY_MS = 1500;

/**
 * Returns the first second of the first bin and of the last bin that the charts show.
 * @param {State} state
 * @returns {{first: number | undefined, last: number | undefined}}
 */
function chartRange(state) {
  const { bins } = state.traffic;
  if (!state.is_live) return { first: bins[0]?.[0], last: bins.at(-1)?.[0] };
  const last = Math.floor((state.now - REPORTING_DELAY_MS) / 1000);
  const minSeconds = Math.min(MIN_LIVE_SECONDS, Math.floor(metric(state, "uptime_seconds")));
  return { first: Math.min(bins[0]?.[0] ?? last, last - minSeconds), last };
}

/**
 * Converts the traffic bins to rates, and fills in the empty bins that the API omits.
 * @param {State} state
 * @returns {TrafficRate[]}
 */
function trafficRates(state) {
  const { step, bins } = state.traffic;
  const countsBySecond = new Map(bins.map(([second, ...counts]) => [second, counts]));
  const { first, last } = chartRange(state);
  const binCount = (last - first) / step + 1;
  const seconds =
    binCount <= MAX_BINS
      ? Array.from({ length: binCount }, (_, index) => first + index * step)
      : [...new Set([...countsBySecond.keys()].flatMap((second) => [second - step, second, second + step]))]
          .filter((second) => second >= first && second <= last)
          .sort((a, b) => a - b);
  return seconds.map((second) => {
    const counts = countsBySecond.get(second) ?? [0, 0, 0, 0];
    const [packets, bytes, shed, dropped] = counts.map((count) => count / step);
    return {
      time: 1000 * second,
      processed: Math.max(0, packets - shed),
      shed: Math.min(shed, packets),
      dropped,
      bitsPerPacket: (8 * bytes) / packets || 0,
    };
  });
}

/**
 * @param {string} name
 * @param {TrafficRate[]} rates
 * @param {(rate: TrafficRate) => number} getValue
 * @returns {Series}
 */
function toSeries(name, rates, getValue) {
  return { name, points: rates.map((rate) => ({ time: rate.time, value: getValue(rate) })) };
}

/**
 * Creates a tile with the current and peak values of a live rate, or with the peak value in a file.
 * @param {State} state
 * @param {string} label
 * @param {number[]} values
 * @param {string} [unit]
 * @returns {HTMLElement}
 */
function rateTile(state, label, values, unit) {
  const peak = formatQuantity(Math.max(0, ...values), unit);
  const { step } = state.traffic;
  if (!state.is_live) return tile(label, peak, step > 1 ? `highest mean over ${step} s` : "peak");
  return tile(label, formatQuantity(values.at(-1) ?? 0, unit), `peak ${peak}`);
}

/**
 * Creates a tile with the percentage of packets that were shed or dropped.
 *
 * A packet can be shed for some queries and processed for others. The tile then shows the most affected query.
 * @param {State} state
 * @param {string} label
 * @param {"shed" | "dropped"} fate
 * @param {Tone} tone The colour if any packet was lost.
 * @returns {HTMLElement}
 */
function lossTile(state, label, fate, tone) {
  const seen = metric(state, "packets_total");
  const lostForAll = metric(state, "packets_total", fate);
  const lostByQuery = fate === "shed" ? Object.values(metricSeries(state, "query_shed_packets_total")) : [];
  const lost = Math.max(lostForAll, ...lostByQuery);
  const note =
    lost > lostForAll
      ? `for some queries; ${formatPercent(lostForAll / seen)} for all`
      : `${formatQuantity(lost)} of ${formatQuantity(seen)} packets`;
  return tile(label, formatPercent(lost / seen), note, lost > 0 ? tone : null);
}

/**
 * @param {State} state
 * @param {TrafficRate[]} rates
 * @returns {HTMLElement[]}
 */
function summaryTiles(state, rates) {
  const packetRates = rates.map((rate) => rate.processed + rate.shed + rate.dropped);
  const bitRates = rates.map((rate, index) => packetRates[index] * rate.bitsPerPacket);
  const openAlerts = metric(state, "open_alerts");
  const alertNote = state.is_live
    ? `monitoring for ${formatDuration(metric(state, "uptime_seconds"))}`
    : "at the end of the capture";
  return [
    rateTile(state, "Packets per second", packetRates),
    rateTile(state, "Throughput", bitRates, "bit/s"),
    lossTile(state, "Shed", "shed", "warn"),
    lossTile(state, "Dropped", "dropped", "bad"),
    tile("Open alerts", `${openAlerts}`, alertNote, openAlerts > 0 ? "bad" : null),
  ];
}

/**
 * @param {Talker[]} talkers In descending order of bytes.
 * @returns {HTMLElement}
 */
function talkerTable(talkers) {
  if (talkers.length === 0) return placeholder("No IP packets were seen. If you expected some, run wireql doctor.");
  const rows = talkers.map(({ source, destination, packets, bytes, margin }) => {
    const bar = meter(bytes / talkers[0].bytes, "plain");
    const marginLabel = margin > 0 && html("span", { class: "dim" }, `± ${formatPercent(margin / bytes)}`);
    return [source, destination, formatQuantity(packets), formatQuantity(bytes, "B"), [bar, marginLabel]];
  });
  return table(
    [
      { title: "Source", kind: "code" },
      { title: "Destination", kind: "code" },
      { title: "Packets", kind: "number" },
      { title: "Bytes", kind: "number" },
      { title: " " },
    ],
    rows,
  );
}

/** @returns {View} */
export function createOverviewView() {
  const tiles = html("div", { class: "tiles" });
  const packetChart = createChart();
  const bitChart = createChart();
  const talkers = html("div", { class: "scroll" });
  const talkerPeriod = html("span", { class: "dim" });
  const alerts = html("div", { class: "scroll" });

  /** @param {TrafficRate[]} rates */
  function drawCharts(rates) {
    const emptyText = "No packets have been received.";
    packetChart.show({
      isStacked: true,
      emptyText,
      series: [
        toSeries("processed", rates, (rate) => rate.processed),
        toSeries("shed", rates, (rate) => rate.shed),
        toSeries("dropped", rates, (rate) => rate.dropped),
      ],
    });
    bitChart.show({
      isStacked: true,
      emptyText,
      unit: "bit/s",
      series: [
        toSeries("processed", rates, (rate) => rate.processed * rate.bitsPerPacket),
        toSeries("shed", rates, (rate) => rate.shed * rate.bitsPerPacket),
        toSeries("dropped (assuming the mean packet size)", rates, (rate) => rate.dropped * rate.bitsPerPacket),
      ],
    });
  }

  /** @type {View["update"]} */
  function update(state) {
    const rates = trafficRates(state);
    drawCharts(rates);
    updateChildren(tiles, summaryTiles(state, rates));

    const isSampled = state.traffic.talkers.some((talker) => talker.margin > 0);
    updateChildren(
      talkerPeriod,
      state.is_live ? "last minute" : "entire capture",
      isSampled && ", estimated from a sample",
    );
    updateChildren(talkers, talkerTable(state.traffic.talkers));

    const openAlerts = state.alerts.filter((alert) => alert.state === "raised");
    updateChildren(alerts, openAlerts.length > 0 ? alertList(openAlerts, state) : placeholder("No alert is open."));
  }

  const elements = [
    tiles,
    card("half", "Packets per second", null, packetChart.element),
    card("half", "Bits per second", null, bitChart.element),
    card("wide", "Top talkers", talkerPeriod, talkers),
    card("narrow", "Open alerts", html("a", { href: "#alerts" }, "All alerts"), alerts),
  ];
  return { elements, update };
}
