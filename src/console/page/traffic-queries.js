// Chooses the store that can answer a question about traffic most cheaply, and writes the GSQL for it.

import { DIMENSIONS, expressionsOf, filterCondition, hasFields, literal } from "./dimensions.js";
import { DAY, formatIso, HOUR, MINUTE, SECOND } from "./format.js";

/** @import { Expression, Filter } from "./dimensions.js" */
/** @import { Query } from "./query-runner.js" */
/** @import { Catalog, Store, TimeRange } from "./types.js" */

/**
 * @typedef {object} TrafficRequest
 * @property {string[]} by The dimensions to group by.
 * @property {Filter[]} filters
 * @property {string} [where] A further condition, in GSQL.
 * @property {"bytes" | "packets"} measure
 * @property {boolean} [prefersCapture]
 * @property {boolean} [hidesOther] Whether a chart leaves out the traffic that is in none of its series.
 */

/**
 * A store, or the stream TRAFFIC of a capture file.
 * @typedef {Store & {expressions: Record<string, Expression>, isCapture?: boolean}} Source
 */

/**
 * How a request is answered. `from` and `to` are multiples of `step`, which is the width of a chart's intervals.
 * @typedef {TrafficRequest & {source: Source, from: number, to: number, step: number, isWhole: boolean}} TrafficPlan
 */

export const OTHER = "(other)";

const BASELINE_HISTORY = 28 * DAY;

/** The stores of the set `archive`, cheapest first. */
const STORES = [
  "interface_traffic",
  "customer_traffic",
  "asn_traffic",
  "flow_log",
  "routed_traffic",
  "interface_traffic_hourly",
  "customer_traffic_hourly",
  "asn_traffic_hourly",
];
const MAX_INTERVALS = 360;
const STEPS = [
  ...[1, 2, 5, 10, 30].map((count) => count * SECOND),
  ...[1, 2, 5, 10, 30].map((count) => count * MINUTE),
  ...[1, 2, 6, 12].map((count) => count * HOUR),
  ...[1, 7, 30, 365].map((count) => count * DAY),
];

/**
 * @param {Catalog} catalog
 * @returns {Source[]}
 */
function listSources(catalog) {
  const stores = STORES.map((name) => catalog.stores.find((store) => store.name === name));
  /** @type {Source[]} */
  const sources = stores
    .filter((store) => store?.has_rows && store.covered.length > 0 && hasFields(store, "packets", "bytes"))
    .flatMap((store) => {
      /** @type {("in" | "out" | undefined)[]} */
      const directions = hasFields(store, "direction") ? ["in", "out"] : [undefined];
      return directions.map((direction) => ({ ...store, expressions: expressionsOf(store, catalog, direction) }));
    });
  if (catalog.packets === "capture") {
    const stream = catalog.streams.find(({ name }) => name === "TRAFFIC");
    const expressions = expressionsOf(stream, catalog);
    sources.push({ ...stream, expressions, period: SECOND, covered: [], has_rows: true, isCapture: true });
  }
  return sources;
}

/**
 * Returns whether any store or capture has traffic to query.
 * @param {Catalog} catalog
 * @returns {boolean}
 */
export function hasTrafficSource(catalog) {
  return listSources(catalog).length > 0;
}

/**
 * @param {string[]} dimensions
 * @param {Catalog} catalog
 * @returns {string}
 */
function explainMissingSource(dimensions, catalog) {
  if (catalog.history_error) return catalog.history_error;
  if (!hasTrafficSource(catalog)) {
    return catalog.has_history
      ? "The history has no traffic yet. The set archive stores each minute when the minute ends."
      : "This needs a history. Run wireql with --history DIRECTORY and the set archive.";
  }
  /** @param {RegExp} pattern */
  const uses = (pattern) => dimensions.some((name) => pattern.test(name));
  if (uses(/customer/) && !catalog.tables.some(({ name }) => name === "customers")) {
    return "This needs the table of customers. Run wireql with --table customers=FILE.";
  }
  if (uses(/interface|exporter/)) {
    return "The history links interfaces only to destinations, AS numbers, protocols and ports, and only for flow records.";
  }
  return uses(/asn/)
    ? "This needs a database of AS numbers. Run wireql with --geoip FILE."
    : "No store has these columns. The set archive stores them in flow_log.";
}

/**
 * Returns the plan for a request, or a sentence that says why the request cannot be answered.
 * @param {TrafficRequest} request
 * @param {Catalog} catalog
 * @param {TimeRange} range
 * @returns {TrafficPlan | string}
 */
export function planTraffic(request, catalog, range) {
  const dimensions = [...request.by, ...request.filters.map(({ dimension }) => dimension)];
  const unknown = dimensions.find((name) => !Object.hasOwn(DIMENSIONS, name));
  if (unknown !== undefined) return `There is no dimension named "${unknown}".`;

  // A store that has both directions counts some packets twice, and one of flow records lacks the captured packets.
  const isComplete = (/** @type {Source} */ { name }) => !/^(customer|asn|routed)_/.test(name);
  const candidates = listSources(catalog).filter(
    (source) =>
      dimensions.every((name) => source.expressions[name]) &&
      (dimensions.length > 0 || isComplete(source)) &&
      (!request.where || hasFields(source, "srcIP", "destIP")),
  );
  // An hourly store is used only for times that the other stores no longer have.
  const stores = candidates.filter(({ isCapture }) => !isCapture);
  const earliest = Math.min(...stores.map(({ covered }) => covered[0][0]));
  const store = stores.find(({ covered }) => covered[0][0] <= Math.max(range.from, earliest + HOUR));
  const capture = candidates.find(({ isCapture }) => isCapture);
  const source = request.prefersCapture ? (capture ?? store) : (store ?? capture);
  if (!source) return explainMissingSource(dimensions, catalog);

  const minStep = Math.max(source.period, (range.to - range.from) / MAX_INTERVALS);
  const step = STEPS.find((candidate) => candidate >= minStep) ?? STEPS.at(-1);
  const [from, to] = [Math.floor(range.from / step) * step, Math.ceil(range.to / step) * step];
  return { ...request, source, from, to, step, isWhole: range.preset === "all" };
}

/**
 * Assembles a query from its SELECT list and its last clauses.
 * @param {TrafficPlan} plan
 * @param {string[]} columns
 * @param {string} tail
 * @returns {Query}
 */
function toQuery({ source, by, filters, where, from, to, isWhole }, columns, tail) {
  const used = [...by, ...filters.map(({ dimension }) => dimension)].map((name) => source.expressions[name]);
  const conditions = new Set(
    [
      ...used.map(({ condition }) => condition),
      ...filters.map((filter) => filterCondition(filter, source.expressions[filter.dimension])),
      // The line ends inside the parentheses if the condition has a comment.
      where && `(${where}${where.includes("--") ? "\n" : ""})`,
      source.isCapture &&
        !isWhole &&
        `timestamp >= TIMESTAMP '${formatIso(from)}' AND timestamp < TIMESTAMP '${formatIso(to)}'`,
    ].filter(Boolean),
  );
  const lines = [
    `SELECT ${columns.join(",\n       ")}`,
    `FROM ${source.name}`,
    ...new Set(used.map(({ join }) => join)),
    conditions.size > 0 && `WHERE ${[...conditions].join("\n  AND ")}`,
    tail,
  ];
  const text = lines.filter(Boolean).join("\n");
  return source.isCapture ? { text, source: "packets" } : { text, source: "history", since: from, until: to };
}

/**
 * Returns the query for the heaviest groups. Its columns are the dimensions, `bytes` and `packets`.
 * @param {TrafficPlan} plan
 * @param {number} limit
 * @returns {Query}
 */
export function topQuery(plan, limit) {
  const keys = plan.by.map((name) => `${plan.source.expressions[name].value} AS ${columnName(name)}`);
  const tail = `GROUP BY ${plan.by.map(columnName).join(", ")}\nORDER BY ${plan.measure} DESC LIMIT ${limit}`;
  return toQuery(plan, [...keys, "sum(bytes) AS bytes, sum(packets) AS packets"], tail);
}

/**
 * Returns the name of a dimension's column in the results, which must differ from the names of the input's columns.
 * @param {string} dimension
 * @returns {string}
 */
export function columnName(dimension) {
  return { protocol: "ip_protocol", exporter: "router" }[dimension] ?? dimension;
}

/**
 * Returns the query for the rates over time, with one series for each of `keys` and one for all other traffic.
 * The dimension's column is NULL for the other traffic, and `has_no_value` marks the series of a key that is null.
 * The remaining columns are `t`, the rate `bps` or `pps`, and `total_bytes` or `total_packets`.
 * @param {TrafficPlan} plan
 * @param {any[]} keys
 * @returns {Query}
 */
export function seriesQuery(plan, keys) {
  const [dimension] = plan.by;
  // The input can end a moment into its last interval, and one packet in that moment is not a high rate.
  const rates = {
    bytes: "sum(bytes) * 8 / greatest(window_seconds(), 1) AS bps",
    packets: "sum(packets) / greatest(window_seconds(), 1) AS pps",
  };
  const measures = [rates[plan.measure], `sum(${plan.measure}) AS total_${plan.measure}`];
  const size = plan.step % MINUTE === 0 ? `${plan.step / MINUTE}m` : `${plan.step / SECOND}s`;
  if (!dimension) return toQuery(plan, ["t", ...measures], `GROUP BY tumble(${size}) AS t`);

  const { value } = plan.source.expressions[dimension];
  const listed = keys.filter((key) => key !== null).map((key) => literal(key, DIMENSIONS[dimension].type));
  // The key keeps its type, because converting each row's key to text would take most of the query's time.
  const key = `if(${value} IN (${listed.join(", ")}), ${value}, NULL) AS ${columnName(dimension)}`;
  const hasListed = listed.length > 0;
  const columns = [hasListed && key, (keys.includes(null) || !hasListed) && `${value} IS NULL AS has_no_value`].filter(
    Boolean,
  );
  const groups = columns.map((column) => column.split(" ").at(-1));
  return toQuery(plan, ["t", ...columns, ...measures], `GROUP BY tumble(${size}) AS t, ${groups.join(", ")}`);
}

/**
 * Returns a value that changes when the source has more data for the plan. A long range is reloaded only once for each step.
 * @param {{source: Source | Store, to: number, step: number}} plan
 * @returns {number}
 */
export function dataVersion({ source, to, step }) {
  return Math.floor(Math.min(to, source.covered.at(-1)?.[1] ?? to) / step);
}

/**
 * Returns the query for the peak rate of each interval, and for the range that the earlier traffic leads one to expect.
 * @param {TrafficPlan} plan
 * @returns {Query}
 */
export function baselineQuery(plan) {
  const seconds = (/** @type {number} */ duration) => `${duration / SECOND}s`;
  const rates = toQuery(
    { ...plan, from: Math.max(0, plan.from - BASELINE_HISTORY) },
    ["t", "sum(bytes) * 8 / greatest(window_seconds(), 1) AS bps"],
    `GROUP BY tumble(${seconds(Math.max(plan.source.period, MINUTE))}) AS t`,
  );
  const text = `WITH rates AS (${rates.text}),
ranges AS (SELECT t, bps, seasonal_baseline(bps) OVER (ORDER BY t) AS usual,
       expected_low(usual) AS low, expected_high(usual) AS high FROM rates)
SELECT step, max(bps) AS bps, min(low) AS low_bps, max(high) AS high_bps
FROM ranges WHERE t >= TIMESTAMP '${formatIso(plan.from)}'
GROUP BY tumble(${seconds(plan.step)}) AS step`;
  return { ...rates, text };
}
