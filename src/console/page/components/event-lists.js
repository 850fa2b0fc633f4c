// The lists of alerts and of incidents.

import { addressesOverlap, isValidAddress } from "../addresses.js";
import { isAnySessionUp } from "../api.js";
import { badge, html, qualityBadge } from "../dom.js";
import { formatDuration, formatMbps, formatQuantity, formatRecentTime, formatTime, SECOND } from "../format.js";
import { currentRoute, linkTo, linkWith, spanParams } from "../route.js";
import { alertNames, isOpen } from "../stored-events.js";
import { acknowledgementBadge, silenceBadge } from "./actions.js";

/** @import { Child, Tone } from "../dom.js" */
/** @import { Alert, State, WireqlEvent } from "../types.js" */

/** @type {Record<string, Tone>} */
const SEVERITY_TONES = { emergency: "bad", alert: "bad", critical: "bad", error: "bad", warning: "warn" };

/**
 * Creates a badge with the severity of an alert or an incident, or with how it has ended.
 * @param {Alert | WireqlEvent} subject
 * @returns {HTMLElement}
 */
export function statusBadge({ state, severity }) {
  if (state === "cleared") return badge("cleared", "good");
  return state === "unknown" ? badge("no clear recorded", "dim") : badge(severity, SEVERITY_TONES[severity] ?? "dim");
}

/**
 * Creates the badges that show what operators have done about an alert.
 * @param {Alert} alert
 * @param {State} state
 * @returns {Child}
 */
export function alertBadges(alert, state) {
  return [
    alert.facts.reason === "operator" && badge("by an operator", "warn"),
    alert.state === "raised" && acknowledgementBadge(state, alert.id),
    alert.state !== "told" && silenceBadge(state, [alert.alert], (value) => alert.key.includes(value)),
  ];
}

/**
 * Creates the badges that show what is being done about an incident.
 * @param {WireqlEvent} incident
 * @param {State} state
 * @returns {Child}
 */
export function incidentBadges(incident, state) {
  const mitigations = state.mitigations.filter((it) => it.incident === incident.id);
  const active = mitigations.find((it) => it.state === "active");
  const announced = isAnySessionUp(state) ? badge("mitigated", "good") : badge("no BGP session is up", "bad");
  return [
    mitigations.some((it) => it.state === "pending") && badge("awaits approval", "warn"),
    active && (active.is_dry_run ? badge("mitigated in a dry run", "dim") : announced),
    isOpen(incident) && acknowledgementBadge(state, incident.id),
    silenceBadge(
      state,
      alertNames(incident),
      (value) => !isValidAddress(value) || addressesOverlap(value, incident.target),
    ),
  ];
}

/**
 * Creates a list item for each alert, which links to the alert's details.
 * @param {Alert[]} alerts
 * @param {State} state
 * @param {string} [selectedId]
 * @returns {HTMLElement[]}
 */
export function alertList(alerts, state, selectedId) {
  const isInAlertsView = currentRoute().name === "alerts";
  return alerts.map((alert) => {
    // A system event has no key, so its state (such as "started") is shown instead.
    const subject = alert.key.join(" ") || (alert.state === "told" && alert.facts.state);
    const summary = html(
      "div",
      {},
      statusBadge(alert),
      html("b", {}, alert.alert),
      html("span", { class: "code" }, subject),
      qualityBadge(alert.quality),
      alertBadges(alert, state),
      html("time", {}, formatRecentTime(alert.raised_at, state.now)),
    );
    // The text before the colon repeats the name of the alert.
    // A notification has the figures of its own window, which may be long past.
    const { window_end } = alert.facts;
    const message = html(
      "p",
      {},
      window_end && `At ${formatTime(Date.parse(window_end))}:`,
      alert.latest_message.slice(alert.latest_message.indexOf(":") + 1),
    );
    // A stored notification has no id, and no details beyond its message.
    const href = alert.id && (isInAlertsView ? linkWith({ plot: undefined }, alert.id) : linkTo("alerts", alert.id));
    const attributes = {
      class: "item alert-item",
      href,
      "aria-current": Boolean(href) && alert.id === selectedId && "true",
    };
    return html(href ? "a" : "div", attributes, summary, message);
  });
}

/**
 * Returns the link to an incident's page, which has a time range of its own.
 * @param {string} id
 * @returns {string}
 */
export function incidentLink(id) {
  return linkTo("incident", id, spanParams());
}

/**
 * Returns the times of an incident's traffic, or of its alerts if no packet was sampled.
 * @param {WireqlEvent} incident
 * @returns {{from: number, to: number}}
 */
export function incidentSpan({ first_seen, last_seen, raised_at, time }) {
  return { from: Date.parse(first_seen ?? raised_at), to: Date.parse(last_seen ?? time) };
}

/**
 * Creates a list item for each incident, which links to the incident's page.
 * @param {WireqlEvent[]} incidents
 * @param {State} state
 * @returns {HTMLElement[]}
 */
export function incidentList(incidents, state) {
  return incidents.map((incident) => {
    const { id, kind, role, target, customer, peak_pps, peak_mbps } = incident;
    const { from, to } = incidentSpan(incident);
    const summary = html(
      "div",
      {},
      statusBadge(incident),
      html("b", {}, kind),
      html("span", {}, role === "victim" ? "against " : "from ", html("span", { class: "code" }, target)),
      incidentBadges(incident, state),
      html("time", { title: "Opened" }, formatRecentTime(Date.parse(incident.raised_at), state.now)),
    );
    const facts = [
      customer,
      peak_pps !== undefined && `Peak about ${formatQuantity(peak_pps, "packets/s")} and ${formatMbps(peak_mbps)}`,
      peak_pps !== undefined && `${formatDuration((to - from) / SECOND)} of traffic`,
      `Alerts: ${incident.alerts}`,
    ];
    return html(
      "a",
      { class: "item incident-item", href: incidentLink(id) },
      summary,
      html("p", {}, facts.filter(Boolean).join(" · ")),
    );
  });
}
