// Works out the time range of a view from the URL.

import { DAY, HOUR, MINUTE, SECOND } from "./format.js";

/** @import { Catalog, State, TimeRange } from "./types.js" */

/** @type {Record<string, number>} */
const UNITS = { s: SECOND, m: MINUTE, h: HOUR, d: DAY, w: 7 * DAY, y: 365 * DAY };
/** wireql accepts no later time. */
export const MAX_TIME = 2 ** 32 * SECOND;

/**
 * Returns the times for which a run that is not live has data.
 * @param {State} state
 * @param {Catalog} catalog
 * @returns {{from: number, to: number}}
 */
function dataExtent({ traffic: { bins, step }, now }, { stores }) {
  if (bins.length > 0) return { from: bins[0][0] * SECOND, to: (bins.at(-1)[0] + step) * SECOND };
  const times = stores.flatMap(({ covered }) => covered.flat());
  if (times.length === 0) return { from: now - HOUR, to: now };
  const to = Math.ceil(Math.max(...times) / SECOND) * SECOND;
  return { from: Math.min(...times), to };
}

/**
 * Parses a time from the URL. A time without a zone is in UTC.
 * @param {string | null} text
 * @returns {number}
 */
export function parseTime(text) {
  // A URL turns the plus sign of a zone into a space.
  const iso = (text ?? "").replace(/^([\d-]+) /, "$1T").replace(" ", "+");
  return /^\d{4}-\d\d-\d\d/.test(iso) ? Date.parse(/T[\d:.]+$/.test(iso) ? `${iso}Z` : iso) : NaN;
}

/**
 * Returns the range in the URL, or else the default. A range such as `1h` ends at the end of the data.
 * @param {URLSearchParams} params
 * @param {string | TimeRange} viewDefault
 * @param {State} state
 * @param {Catalog} catalog
 * @returns {TimeRange & {isInvalid: boolean}}
 */
export function resolveRange(params, viewDefault, state, catalog) {
  const [from, to] = [parseTime(params.get("from")), parseTime(params.get("to"))];
  if (from >= 0 && from < to && to <= MAX_TIME) return { from, to, isExplicit: true, isInvalid: false };

  const requested = params.get("range") ?? "";
  const isExplicit = /^[1-9]\d{0,4}[smhdwy]$/.test(requested) || (requested === "all" && !state.is_live);
  const isInvalid = !isExplicit && (params.has("range") || params.has("from") || params.has("to"));
  if (!isExplicit && typeof viewDefault !== "string") return { ...viewDefault, isInvalid };

  const extent = state.is_live ? { from: 0, to: state.now } : dataExtent(state, catalog);
  const fileDefault = state.traffic.bins.length > 0 || extent.to - extent.from <= DAY ? "all" : "24h";
  const preset = isExplicit ? requested : state.is_live ? `${viewDefault}` : fileDefault;
  if (preset === "all") return { ...extent, preset, isExplicit, isInvalid };
  const length = parseInt(preset) * UNITS[preset.at(-1)];
  return { from: Math.max(0, extent.to - length), to: extent.to, preset, isExplicit, isInvalid };
}

/**
 * Returns whether something that lasted from `first` to `last` is in the range.
 * @param {TimeRange} range
 * @param {number} first
 * @param {number} [last]
 * @returns {boolean}
 */
export function overlaps({ from, to, preset }, first, last = first) {
  // A window's rows and alerts have the time of the window's end, which may be just after the end of the data.
  return preset === "all" || (last >= from && (Boolean(preset) || first <= to));
}

/**
 * Identifies what the user has chosen. Unlike the times, the result stays the same while a live range moves.
 * @param {TimeRange} range
 * @returns {string}
 */
export function rangeKey({ from, to, preset }) {
  return preset ?? `${from}-${to}`;
}
