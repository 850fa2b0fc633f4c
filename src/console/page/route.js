// The URL fragment holds the whole view, in the form `#VIEW/SELECTION?PARAMETERS`. This module reads and changes it.

import { formatIso, SECOND } from "./format.js";

/**
 * Changes of parameters. A list gives a parameter several values, and `undefined` or "" removes it.
 * @typedef {Record<string, string | string[] | undefined>} ParamChanges
 */

const RANGE_PARAMS = ["range", "from", "to"];

/** @returns {{name: string, selection: string | undefined, params: URLSearchParams}} */
export function currentRoute() {
  const [, name, selection, query] = location.hash.match(/^#?([^/?]*)(?:\/([^?]*))?(?:\?(.*))?$/s);
  // Unlike `decodeURIComponent`, this decoding accepts any text.
  const decoded = new URLSearchParams(`s=${(selection ?? "").replace(/[&+]/g, encodeURIComponent)}`).get("s");
  return { name, selection: decoded || undefined, params: new URLSearchParams(query) };
}

/**
 * @param {string} name
 * @param {string | undefined} selection
 * @param {URLSearchParams} params
 * @param {ParamChanges} changes
 * @returns {string}
 */
function toFragment(name, selection, params, changes) {
  for (const [key, values] of Object.entries(changes)) {
    params.delete(key);
    for (const value of [values].flat().filter(Boolean)) params.append(key, value);
  }
  const path = selection ? `${name}/${encodeURIComponent(selection)}` : name;
  // Colons and slashes need no escapes here, and times and addresses are easier to read without them.
  return `#${path}${params.size > 0 ? `?${params}` : ""}`.replaceAll("%3A", ":").replaceAll("%2F", "/");
}

/**
 * Returns a link to another view, which keeps the time range.
 * @param {string} name
 * @param {string} [selection]
 * @param {ParamChanges} [changes]
 * @returns {string}
 */
export function linkTo(name, selection, changes = {}) {
  const range = [...currentRoute().params].filter(([key]) => RANGE_PARAMS.includes(key));
  return toFragment(name, selection, new URLSearchParams(range), changes);
}

/**
 * Returns a link to the current view with other parameters.
 * @param {ParamChanges} changes
 * @param {string} [selection]
 * @returns {string}
 */
export function linkWith(changes, selection = currentRoute().selection) {
  const { name, params } = currentRoute();
  return toFragment(name || "overview", selection, params, changes);
}

/**
 * Changes parameters of the current view. The browser's Back button undoes the change.
 * @param {ParamChanges} changes
 */
export function setParams(changes) {
  location.hash = linkWith(changes);
}

/**
 * Returns the changes that select a fixed span of time, or the view's default range if there is no span.
 * @param {{from: number, to: number}} [span]
 * @returns {ParamChanges}
 */
export function spanParams(span) {
  if (!span) return { range: undefined, from: undefined, to: undefined };
  const from = Math.max(0, Math.floor(span.from / SECOND));
  const to = Math.max(from + 1, Math.ceil(span.to / SECOND));
  return { range: undefined, from: formatIso(from * SECOND), to: formatIso(to * SECOND) };
}
