// The client for the server's HTTP API, which docs/api.md describes.

import { capitalise } from "./format.js";
import { getToken } from "./token.js";

/** @import { ApiError, State } from "./types.js" */

export const HTTP_UNAUTHORIZED = 401;
export const HTTP_NOT_FOUND = 404;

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
 * @param {string} path
 * @param {RequestInit} [options]
 * @returns {Promise<any>}
 * @throws {ApiError} If the server responds with an error.
 */
export async function requestJson(path, options) {
  return (await request(path, options)).json();
}

/**
 * Fetches a JSON document. Returns null if the server does not have it, and undefined if the request fails otherwise.
 * @param {string} path
 * @returns {Promise<any>}
 */
export function getJson(path) {
  return requestJson(path).catch((error) => (error.status === HTTP_NOT_FOUND ? null : undefined));
}

/**
 * Describes the failure of a request.
 * @param {ApiError} error
 * @returns {string}
 */
export function describeError({ status, error, rendered }) {
  if (error) return rendered ?? `${capitalise(error)}.`;
  return status ? `The request failed with HTTP status ${status}.` : "The connection was lost.";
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
 * @param {State} state
 * @returns {boolean} Whether any router can be told of a route.
 */
export function isAnySessionUp(state) {
  return metric(state, "bgp_session_up") > 0;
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
