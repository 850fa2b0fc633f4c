// Reads past alerts and incidents from the history, and gives them the form of those that the server still has in memory.

import { literal } from "./dimensions.js";
import { formatIso, MINUTE } from "./format.js";

/** @import { Query } from "./query-runner.js" */
/** @import { Alert, Catalog, State, TimeRange, WireqlEvent } from "./types.js" */

export const MAX_LISTED_EVENTS = 300;

/** The fields of an event that are not columns of the alert's query. */
const ATTRIBUTES = [
  "alert",
  "time",
  "severity",
  "message",
  "state",
  "id",
  "reason",
  "raised_at",
  "window_end",
  "capture",
  "withheld",
  "quality",
  "missing_sensors",
  "row_id",
];

/**
 * @param {Catalog} catalog
 * @param {string} name
 * @returns {boolean}
 */
export function hasStore({ stores }, name) {
  return stores.some((store) => store.name === name);
}

/**
 * Returns a value that changes when a list of stored events is due to be read again.
 * @param {State} state
 * @returns {number | boolean}
 */
export function eventsVersion(state) {
  return state.is_live ? Math.floor(state.now / MINUTE) : state.has_ended;
}

/**
 * Returns the query for the latest event of each alert or incident that overlaps a range, newest first.
 * @param {"alerts" | "incidents"} store
 * @param {TimeRange} range
 * @param {string} [condition]
 * @param {string} [join]
 * @returns {Query}
 */
export function latestEventsQuery(store, range, condition, join) {
  // The events after the range are read too, because they tell how an alert ended.
  const startsInTime = !range.preset && `coalesce(raised_at, timestamp) <= TIMESTAMP '${formatIso(range.to)}'`;
  const conditions = [startsInTime, condition].filter(Boolean);
  const lines = [
    `SELECT max(timestamp) AS latest, ${store === "alerts" ? "last(key) AS alert_key, " : ""}last(event) AS last_event`,
    `FROM ${store}`,
    join,
    conditions.length > 0 && `WHERE ${conditions.join("\n  AND ")}`,
    store === "alerts" ? "GROUP BY coalesce(id, event)" : "GROUP BY id",
    `ORDER BY latest DESC LIMIT ${MAX_LISTED_EVENTS}`,
  ];
  return { text: lines.filter(Boolean).join("\n"), source: "history", since: Math.floor(range.from) };
}

/**
 * Returns the query for all the events in which a column has this value, oldest first.
 * @param {"alerts" | "incidents" | "mitigations"} store
 * @param {string} column
 * @param {string} value
 * @returns {Query}
 */
export function eventsQuery(store, column, value) {
  const columns = `timestamp, ${store === "alerts" ? "key, " : ""}event`;
  return { text: `SELECT ${columns} FROM ${store} WHERE ${column} = ${literal(value)}`, source: "history" };
}

/**
 * Returns the condition that an event's target overlaps an address or a prefix.
 * @param {string} address
 * @returns {string}
 */
export function targetCondition(address) {
  const [network] = address.split("/");
  return `(network(target) IN ${literal(address, "address")} OR ${literal(network, "address")} IN target)`;
}

/**
 * Builds an alert from its stored events.
 * @param {WireqlEvent[]} events At least one event, oldest first.
 * @param {string | null} key
 * @returns {Alert}
 */
export function alertFromEvents(events, key) {
  const [first, last] = [events[0], events.at(-1)];
  const names = Object.keys(last).filter((name) => !ATTRIBUTES.includes(name));
  /** @param {WireqlEvent} event */
  const seenAt = (event) => Date.parse(event.window_end ?? event.time);
  /** @param {WireqlEvent} event */
  const numbers = (event) => names.map((name) => (typeof event[name] === "number" ? event[name] : null));
  return {
    id: last.id,
    alert: last.alert,
    severity: first.severity,
    state: !last.id ? "told" : last.state === "cleared" ? "cleared" : "unknown",
    key: key ? [key] : [],
    raised_at: Date.parse(last.raised_at ?? last.time),
    updated_at: Date.parse(last.time),
    last_seen_at: seenAt(last),
    message: first.message,
    latest_message: last.message,
    quality: last.quality ?? "exact",
    facts: last,
    values: names.map((name) => [name, last[name]]),
    // The history has only the notifications, so the true peaks are unknown.
    peaks: [],
    points: events.map((event) => [seenAt(event), numbers(event)]),
    inexact_times: events.filter((event) => event.quality).map(seenAt),
  };
}

/**
 * Merges the alerts in memory with the rows of `latestEventsQuery`. The open alerts come first, and then the newest.
 * @param {Alert[]} recent
 * @param {Record<string, any>[]} records
 * @returns {Alert[]}
 */
export function mergeAlerts(recent, records) {
  /** @param {Alert} alert */
  const identity = (alert) => (alert.state === "told" ? `${alert.raised_at} ${alert.message.slice(0, 500)}` : alert.id);
  const known = new Set(recent.map(identity));
  const stored = records.map(({ last_event, alert_key }) => alertFromEvents([JSON.parse(last_event)], alert_key));
  return [...recent, ...stored.filter((alert) => !known.has(identity(alert)))].sort(
    (a, b) => Number(b.state === "raised") - Number(a.state === "raised") || b.raised_at - a.raised_at,
  );
}

/**
 * Returns an incident's stored event. If the event is not the incident's last, its end is unknown.
 * @param {string} json
 * @returns {WireqlEvent}
 */
export function storedIncident(json) {
  const event = JSON.parse(json);
  return { ...event, state: event.state === "cleared" ? "cleared" : "unknown" };
}

/**
 * Merges the incidents in memory with the rows of `latestEventsQuery`. The open incidents come first, victims before
 * sources, and then the newest.
 * @param {WireqlEvent[]} recent
 * @param {Record<string, any>[]} records
 * @returns {WireqlEvent[]}
 */
export function mergeIncidents(recent, records) {
  const known = new Set(recent.map(({ id }) => id));
  const stored = records.map(({ last_event }) => storedIncident(last_event)).filter(({ id }) => !known.has(id));
  /** @param {WireqlEvent} incident */
  const urgency = (incident) => (isOpen(incident) ? 1 + Number(incident.role === "victim") : 0);
  return [...recent, ...stored].sort((a, b) => urgency(b) - urgency(a) || b.raised_at.localeCompare(a.raised_at));
}

/**
 * Returns the names of the rules that have raised an incident's alerts.
 * @param {WireqlEvent} incident
 * @returns {string[]}
 */
export function alertNames({ alerts }) {
  return alerts.split(", ").map((/** @type {string} */ name) => name.replace(/ \(\d+\)$/, ""));
}

/**
 * @param {WireqlEvent} incident
 * @returns {boolean}
 */
export function isOpen({ state }) {
  return state === "raised" || state === "ongoing";
}
