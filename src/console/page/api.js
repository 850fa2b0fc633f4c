// The client for the server's HTTP API, which docs/console.md describes.
//
// The token is sent in a header, never in a URL or a cookie. Times are in milliseconds since 1970 unless noted.

import { html } from "./dom.js";

/**
 * The response of `GET /api/state`, and the data of each event from `GET /api/events`.
 * @typedef {object} State
 * @property {string} source The interfaces or files that are being read.
 * @property {boolean} is_live
 * @property {boolean} has_ended
 * @property {number} now
 * @property {Record<string, Record<string, number>>} metrics The values by metric name and then by label.
 * @property {string[]} troubles The problems that make the health check fail.
 * @property {string[]} warnings
 * @property {(number | null)[]} cores The core of each worker.
 * @property {Alert[]} alerts
 * @property {number} total_alerts Also counts the alerts that are no longer listed.
 * @property {string} run_id
 * @property {number} plan_version
 * @property {Costs} costs
 * @property {{step: number, bins: number[][], talkers: Talker[]}} traffic Each bin covers `step` seconds, and holds
 *   its first second, packets, bytes, shed packets and dropped packets. Empty bins are omitted.
 */

/**
 * The work done so far. The arrays have the order of the plan's edges and stages.
 * @typedef {object} Costs
 * @property {number} packets Nanoseconds spent on capturing and decoding.
 * @property {number[]} edges Nanoseconds spent on each edge.
 * @property {number[]} stages Nanoseconds spent in each stage.
 * @property {number[]} rows Rows sent over each edge.
 */

/**
 * A pair of hosts. `margin` is half the width of the 95% confidence interval of `bytes`.
 * @typedef {{source: string, destination: string, packets: number, bytes: number, margin: number}} Talker
 */

/**
 * @typedef {object} Alert
 * @property {string} id
 * @property {string} alert The name of the alert's query.
 * @property {string} severity
 * @property {"raised" | "cleared" | "told"} state `told` marks a single notification, which has no life cycle.
 * @property {string[]} key
 * @property {number} raised_at
 * @property {number} updated_at
 * @property {number} last_seen_at The time of the latest row.
 * @property {string} message
 * @property {string} latest_message
 * @property {(number | null)[]} peaks The highest value of each column.
 * @property {number[]} [inexact_times] The times of the points that are not exact.
 * @property {string} quality
 * @property {Record<string, any>} facts The fields of the latest notification.
 * @property {[string, any][]} values The name and the latest value of each column.
 * @property {[number, (number | null)[]][]} [points] The values over time. Only `GET /api/alerts/ID` returns them.
 * @property {string} [query] The GSQL text. Only `GET /api/alerts/ID` returns it.
 */

/**
 * The response of `GET /api/plan`. An output is null if it is internal to another output.
 * @typedef {object} Plan
 * @property {string} partition
 * @property {{query: string, work: string}[]} stages
 * @property {PlanEdge[]} edges
 * @property {({name: string, severity: string | null, text: string} | null)[]} outputs
 */

/**
 * @typedef {object} PlanEdge
 * @property {{stream?: string, stage?: number}} from
 * @property {{stage?: number, output?: number}} to
 * @property {string} source
 * @property {boolean} combines Whether the edge pre-aggregates its rows.
 * @property {boolean} crosses_ring
 */

/**
 * The recent rows of one query. `total` also counts the rows that the server has not kept.
 * @typedef {{name: string, columns: Column[], total: number, has_cut_windows: boolean, rows: Row[]}} Sheet
 * @typedef {{name: string, type: string, is_temporal: boolean}} Column
 * @typedef {{time: number, quality: string, cells: any[]}} Row
 */

/**
 * What `request` throws for an error response. For an invalid query, `place` is the range of the offending text.
 * @typedef {{status?: number, error?: string, rendered?: string, place?: [number, number]}} ApiError
 */

export const HTTP_UNAUTHORIZED = 401;

/** @returns {string | null} */
export function getToken() {
  return sessionStorage.getItem("token");
}

/** @param {string} token */
export function setToken(token) {
  sessionStorage.setItem("token", token.trim());
}

/**
 * Creates a form that asks for the token.
 * @param {() => void} onSubmit Called after the token has been stored.
 * @returns {HTMLElement}
 */
export function tokenForm(onSubmit) {
  const input = html("input", { type: "password", placeholder: "Token", "aria-label": "Token", autocomplete: "off" });
  function submit() {
    if (input.value.trim() === "") return;
    setToken(input.value);
    onSubmit();
  }
  input.addEventListener("keydown", (event) => {
    if (event.key === "Enter") submit();
  });
  const button = html("button", { class: "action", onclick: submit }, "Use token");
  const hint = "The token is in the file named by --token-file. Without that flag, wireql prints a token at startup.";
  return html("div", { class: "controls" }, input, button, html("span", { class: "dim" }, hint));
}

/**
 * Sends a request with the token.
 * @param {string} path The part of the route after `/api/`.
 * @param {RequestInit} [options]
 * @returns {Promise<Response>}
 * @throws {ApiError} If the server responds with an error.
 */
export async function request(path, options = {}) {
  // `fetch` throws on some characters in a header, so the token is sent only if it is printable ASCII.
  const token = getToken() ?? "";
  const headers = /^[!-~]+$/.test(token) ? { authorization: `Bearer ${token}` } : {};
  const response = await fetch(`api/${path}`, { ...options, headers });
  if (!response.ok) {
    const details = await response.json().catch(() => ({}));
    throw { status: response.status, ...details };
  }
  return response;
}

/**
 * Fetches a JSON document. Returns null if the request fails for any reason.
 * @param {string} path
 * @returns {Promise<any>}
 */
export async function getJson(path) {
  try {
    const response = await request(path);
    return await response.json();
  } catch {
    return null;
  }
}

/**
 * Yields the server-sent events of a response. `EventSource` is not used because it cannot send headers or a body.
 * @param {string} path
 * @param {RequestInit} [options]
 * @returns {AsyncGenerator<{name: string, data: any}>}
 */
export async function* streamEvents(path, options) {
  const response = await request(path, options);
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let incomplete = "";
  while (true) {
    const chunk = await reader.read();
    if (chunk.done) return;
    const events = (incomplete + chunk.value).split("\n\n");
    incomplete = events.pop();
    for (const event of events) {
      const [nameLine, dataLine] = event.split("\n");
      yield { name: nameLine.slice("event: ".length), data: JSON.parse(dataLine.slice("data: ".length)) };
    }
  }
}

/**
 * Returns the values of a metric by label.
 * @param {State | null} state
 * @param {string} name The name without the `wireql_` prefix.
 * @returns {Record<string, number>}
 */
export function metricSeries(state, name) {
  return state?.metrics[`wireql_${name}`] ?? {};
}

/**
 * Returns the value of a metric for one label, or the sum over all labels. A missing value counts as 0.
 * @param {State | null} state
 * @param {string} name The name without the `wireql_` prefix.
 * @param {string | number} [label]
 * @returns {number}
 */
export function metric(state, name, label) {
  const series = metricSeries(state, name);
  if (label !== undefined) return series[label] ?? 0;
  return Object.values(series).reduce((sum, value) => sum + value, 0);
}

/**
 * Returns the increase per second of a counter between two states. If the run has ended or there is no earlier state,
 * returns the average over the entire run.
 * @param {State} state
 * @param {State | null} earlier
 * @param {(state: State) => number} readCounter
 * @returns {number}
 */
export function ratePerSecond(state, earlier, readCounter) {
  const baseline = state.has_ended ? null : earlier;
  const seconds = metric(state, "uptime_seconds") - metric(baseline, "uptime_seconds");
  const increase = readCounter(state) - (baseline ? readCounter(baseline) : 0);
  return Math.max(0, increase) / seconds || 0;
}
