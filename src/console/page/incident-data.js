// Combines what the server has in memory about one incident with what the history has.

import { addressesOverlap } from "./addresses.js";
import { literal } from "./dimensions.js";
import { SECOND } from "./format.js";
import {
  alertNames,
  eventsQuery,
  hasStore,
  latestEventsQuery,
  mergeAlerts,
  storedIncident,
  targetCondition,
} from "./stored-events.js";

/** @import { Query, QueryResult } from "./query-runner.js" */
/** @import { Alert, Catalog, Mitigation, State, WireqlEvent } from "./types.js" */

/**
 * The response of `GET /api/incidents/ID`.
 * @typedef {object} RecentIncident
 * @property {WireqlEvent} latest
 * @property {WireqlEvent[]} events
 * @property {number} omitted_events
 * @property {{step: number, points: number[][]}} rates
 * @property {Alert[]} alerts
 */

/** @typedef {{latest: WireqlEvent | null, events: WireqlEvent[], alertRecords: Record<string, any>[]}} StoredIncident */

/** An alert is raised up to this long before it opens an incident. */
const OPENING_DELAY_MS = 2 * SECOND;

/** @type {Record<string, string>} */
const STATE_AFTER_CHANGE = { refused: "refused", ended: "ended" };

/**
 * Reads an incident's events, those of its mitigations and its operators, and its alerts from the history.
 * @param {string} id
 * @param {Catalog} catalog
 * @param {(query: Query) => Promise<QueryResult>} run
 * @returns {Promise<StoredIncident>}
 */
export async function readStoredIncident(id, catalog, run) {
  const own = (await run(eventsQuery("incidents", "id", id))).records;
  if (own.length === 0) return { latest: null, events: [], alertRecords: [] };
  const latest = storedIncident(own.at(-1).event);
  const from = Date.parse(latest.raised_at) - OPENING_DELAY_MS;
  const others = [];
  let alertRecords = [];
  if (hasStore(catalog, "mitigations")) others.push(...(await run(eventsQuery("mitigations", "incident", id))).records);
  if (hasStore(catalog, "alerts")) {
    const text = `SELECT timestamp, event FROM alerts WHERE alert = 'wireql_operator' AND contains(event, ${literal(id)})`;
    others.push(...(await run({ text, source: "history", since: from })).records);
    // An incident's events name the rules of its alerts, but not their ids.
    const rules = alertNames(latest).map((name) => literal(name));
    const range = { from, to: Date.parse(latest.time), preset: latest.state === "cleared" ? undefined : "all" };
    const condition = `${targetCondition(latest.target)} AND alert IN (${rules.join(", ")})`;
    alertRecords = (await run(latestEventsQuery("alerts", range, condition))).records;
  }
  return { latest, events: [...own, ...others].map(({ event }) => JSON.parse(event)), alertRecords };
}

/**
 * Returns the current mitigations of an incident, followed by those that only its events describe.
 * @param {string} id
 * @param {WireqlEvent[]} events
 * @param {State} state
 * @returns {Mitigation[]}
 */
function listMitigations(id, events, state) {
  const current = state.mitigations.filter(({ incident }) => incident === id);
  const changes = events.filter(({ alert }) => alert === "wireql_mitigation");
  const latestChanges = [...new Map(changes.map((event) => [event.mitigation, event])).values()];
  const past = latestChanges
    .filter(({ mitigation }) => !state.mitigations.some((other) => other.id === mitigation))
    .map(({ mitigation, target, change, method, routes, coverage, collateral, dry_run }) => ({
      ...{ id: mitigation, incident: id, target, method, coverage, collateral, until: null, rejections: [] },
      state: STATE_AFTER_CHANGE[change] ?? "unknown",
      routes: routes ? [routes] : [],
      is_dry_run: dry_run,
    }));
  return [...current, ...past];
}

/**
 * @param {string} id
 * @param {RecentIncident | null} recent
 * @param {StoredIncident | null} stored
 * @param {State} state
 * @returns {{latest: WireqlEvent, events: WireqlEvent[], alerts: Alert[], mitigations: Mitigation[]} | null}
 */
export function combineIncident(id, recent, stored, state) {
  const latest = recent?.latest ?? stored?.latest;
  if (!latest) return null;
  const all = [...(stored?.events ?? []), ...(recent?.events ?? [])];
  const distinct = new Map(all.map((event) => [`${event.time} ${event.message}`, event]));
  const events = [...distinct.values()].sort((a, b) => a.time.localeCompare(b.time));

  // The history's alerts are found by their target, so those that are in memory get their current state from there.
  const storedIds = new Set((stored?.alertRecords ?? []).map(({ last_event }) => JSON.parse(last_event).id));
  const memberIds = new Set(recent?.alerts.map((alert) => alert.id));
  const isMissed = (/** @type {Alert} */ alert) =>
    storedIds.has(alert.id) &&
    !memberIds.has(alert.id) &&
    alert.key.some((part) => addressesOverlap(part, latest.target));
  const alerts = mergeAlerts([...(recent?.alerts ?? []), ...state.alerts.filter(isMissed)], stored?.alertRecords ?? []);
  return { latest, events, alerts, mitigations: listMitigations(id, events, state) };
}
