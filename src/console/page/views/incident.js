// The page of one incident: its figures, its mitigations, its sources, its timeline, and its alerts with their captures.

import { getJson } from "../api.js";
import { alertActions } from "../components/actions.js";
import { captureControl } from "../components/capture.js";
import { createChart } from "../components/chart.js";
import { alertList, incidentBadges, incidentLink, incidentSpan, statusBadge } from "../components/event-lists.js";
import { mitigationList } from "../components/mitigations.js";
import { createQueryPanel } from "../components/query-panel.js";
import { createTrafficPanel } from "../components/traffic-panel.js";
import { formatFilter } from "../dimensions.js";
import { badge, card, html, placeholder, propertyList, tile, updateChildren } from "../dom.js";
import {
  capitalise,
  formatDateTime,
  formatDuration,
  formatMbps,
  formatQuantity,
  formatRecentTime,
  MINUTE,
  SECOND,
} from "../format.js";
import { combineIncident, readStoredIncident } from "../incident-data.js";
import { currentRoute, linkTo, spanParams } from "../route.js";
import { eventsVersion, hasStore, isOpen } from "../stored-events.js";

/** @import { ChartData } from "../components/chart-options.js" */
/** @import { Child } from "../dom.js" */
/** @import { RecentIncident, StoredIncident } from "../incident-data.js" */
/** @import { Alert, Context, TimeRange, View, WireqlEvent } from "../types.js" */

const CHART_HEIGHT_PX = 170;
const TABLE_ROWS = 10;
const MAX_LISTED_CAPTURES = 3;
/** The default range includes at least this much time on each side of the incident. */
const MARGIN_MS = 30 * SECOND;

const PROFILE_FIELDS = {
  source_prefixes: "Source prefixes",
  source_asns: "Source AS numbers",
  spoofed: "Spoofed sources",
  destination_prefixes: "Destination prefixes",
  destination_asns: "Destination AS numbers",
  protocols: "Protocols",
  source_ports: "Source ports",
  destination_ports: "Destination ports",
  tcp_flags: "TCP flags",
  sizes: "Packet sizes in bytes",
};

/**
 * @param {WireqlEvent} incident
 * @param {boolean} isLive
 * @returns {HTMLElement[]}
 */
function figureTiles(incident, isLive) {
  const { peak_pps, peak_mbps, pps, mbps, packets, bytes } = incident;
  const { from, to } = incidentSpan(incident);
  const opened = tile(
    "Opened (UTC)",
    formatDateTime(Date.parse(incident.raised_at)).slice(11),
    incident.raised_at.slice(0, 10),
  );
  if (peak_pps === undefined) return [opened, tile("Peak", "unknown", "too few packets were sampled")];
  return [
    opened,
    tile("Peak packets per second", formatQuantity(peak_pps), "estimated from a sample"),
    tile("Peak throughput", formatMbps(peak_mbps), "estimated from a sample"),
    tile(
      "Traffic lasted",
      formatDuration((to - from) / SECOND),
      `${formatQuantity(packets)} packets, ${formatQuantity(bytes, "B")}`,
    ),
    isLive && isOpen(incident) && tile("Now", formatMbps(mbps), formatQuantity(pps, "packets/s")),
  ];
}

/**
 * @param {RecentIncident["rates"]} rates
 * @param {1 | 2} column The position of the packets or of the bytes in each point.
 * @param {TimeRange} range
 * @param {number} firstSeen
 * @returns {ChartData}
 */
function rateChart({ step, points }, column, range, firstSeen) {
  const firstKnown = points[0]?.[0] * SECOND;
  const values = new Map(points.map((point) => [point[0], column === 2 ? 8 * point[2] : point[1]]));
  // A step without samples follows each burst, so that two bursts are not joined.
  const seconds = [...new Set(points.flatMap(([second]) => [second, second + step]))].slice(0, -1);
  return {
    times: seconds.map((second) => second * SECOND),
    series: [{ name: "estimated from a sample", colour: 2, values: seconds.map((second) => values.get(second) ?? 0) }],
    step: step * SECOND,
    stepNote: step > 1 ? `busiest second in each ${step} s` : undefined,
    unit: column === 2 ? "bit/s" : "packets/s",
    range,
    marks:
      firstKnown > firstSeen
        ? [{ from: firstSeen, to: firstKnown, kind: "gap", label: "not in memory, as wireql has restarted" }]
        : [],
  };
}

/**
 * Lists what has happened, oldest first.
 * @param {WireqlEvent[]} events
 * @param {Alert[]} alerts
 * @returns {HTMLElement}
 */
function timeline(events, alerts) {
  /** @type {{time: number, label: string, text: string}[]} */
  const entries = alerts.flatMap(({ alert, key, state, raised_at, updated_at }) => {
    const text = `${alert} for ${key.join(" ")}`;
    const clear = state === "cleared" ? [{ time: updated_at, label: "Alert cleared", text }] : [];
    return [{ time: raised_at, label: "Alert raised", text }, ...clear];
  });
  for (const { alert, state, change, time, message, comment } of events) {
    const labels = {
      wireql_incident: `Incident ${{ raised: "opened", ongoing: "updated", cleared: "closed" }[state]}`,
      wireql_mitigation: `Mitigation ${change}`,
      wireql_operator: "Operator",
    };
    const text = message.slice(message.indexOf(": ") + 2).replace(" (estimated from a sample or a summary)", "");
    entries.push({
      time: Date.parse(time),
      label: labels[alert],
      text: comment ? `${text} Comment: ${comment}` : text,
    });
  }
  entries.sort((a, b) => a.time - b.time);
  const items = entries.map(({ time, label, text }) =>
    html(
      "li",
      {},
      html("time", {}, formatRecentTime(time, entries[0].time)),
      html("span", {}, html("b", {}, label), " ", text),
    ),
  );
  return html("ol", { class: "timeline" }, items);
}

/**
 * @param {WireqlEvent} incident
 * @param {Context} context
 * @param {Alert[]} alerts
 * @returns {Child}
 */
function pageTitle(incident, { state, range }, alerts) {
  const { id, kind, role, target, customer, merged_into } = incident;
  const preposition = role === "victim" ? "against" : "from";
  const span = spanParams(range);
  const links = [
    customer && html("span", {}, "Customer ", html("a", { href: linkTo("customer", customer, span) }, customer)),
    merged_into && html("a", { href: incidentLink(merged_into) }, "Merged into another incident"),
  ];
  const openAlerts = alerts.filter((alert) => alert.state === "raised");
  const actions = isOpen(incident) && alertActions(state, id, `${kind} ${preposition} ${target}`, openAlerts);
  return [
    html("h1", {}, `${capitalise(kind)} ${preposition} `, html("a", { href: linkTo("address", target, span) }, target)),
    statusBadge(incident),
    incidentBadges(incident, state),
    !isOpen(incident) && alerts.some(({ facts }) => facts.reason === "operator") && badge("by an operator", "warn"),
    links,
    html("span", { class: "buttons" }, actions),
  ];
}

/** @returns {View} */
export function createIncidentView() {
  const id = currentRoute().selection ?? "";
  /**
   * Undefined until the server has answered, and null if the server does not have the incident.
   * @type {RecentIncident | null | undefined}
   */
  let recent;
  /** @type {StoredIncident | null} */
  let stored = null;
  /** @type {TimeRange | null} */
  let ownRange = null;
  let requestedAt = 0;

  const heading = html("div", { class: "page-title" });
  const tiles = html("div", { class: "tiles" });
  const mitigations = html("div", { class: "scroll list" });
  const charts = [createChart(CHART_HEIGHT_PX), createChart(CHART_HEIGHT_PX)];
  const chartCards = ["Packets per second", "Bits per second"].map((title, at) =>
    card("half", title, null, charts[at].element),
  );
  const profile = html("div");
  const alerts = html("div", { class: "scroll list" });
  const captureArea = html("div", { class: "captures" });
  const timelineArea = html("div", { class: "scroll" });
  const timelineTitle = html("span", {}, "Timeline");
  const timelinePanel = createQueryPanel({ title: timelineTitle, body: timelineArea, listsEvents: true });
  const exploreLink = html("a", {}, "Explore");
  const peers = createTrafficPanel({
    className: "half",
    title: "Top peers",
    controls: exploreLink,
    tableRows: TABLE_ROWS,
  });
  const traffic = createTrafficPanel({
    className: "half",
    title: "All traffic of the target, by protocol",
    chartHeight: 260,
  });
  const details = html(
    "div",
    { class: "contents", hidden: "" },
    [heading, tiles, card("", "Mitigation", null, mitigations), chartCards],
    [
      card("half", "Sources and packets", null, profile),
      card("half short", "Alerts and captures", null, captureArea, alerts),
    ],
    [peers.element, traffic.element],
  );

  /** @param {Context} context */
  async function fetchRecent({ state }) {
    if (requestedAt === state.now) return;
    requestedAt = state.now;
    const response = await getJson(`incidents/${encodeURIComponent(id)}`);
    if (response === undefined) return;
    const captured = (combineIncident(id, response, stored, state)?.alerts ?? []).filter(({ facts }) => facts.capture);
    const controls = await Promise.all(
      captured.slice(0, MAX_LISTED_CAPTURES).map((alert) => captureControl(alert, state)),
    );
    recent = response;
    const lines = controls.map((control, at) =>
      html("p", {}, `${captured[at].alert} for ${captured[at].key.join(" ")}: `, control),
    );
    const noCapture = "None of these alerts has a capture. An alert or a route saves one if it has the option capture.";
    updateChildren(captureArea, lines.length > 0 ? lines : html("p", { class: "dim" }, noCapture));
    dispatchEvent(new Event("redraw"));
  }

  /** @param {Context} context */
  function loadStored({ state, catalog }) {
    if (!hasStore(catalog, "incidents")) return timelinePanel.unload(null);
    /** @param {any} run */
    async function fill(run) {
      stored = await readStoredIncident(id, catalog, run);
      queueMicrotask(() => dispatchEvent(new Event("redraw")));
    }
    timelinePanel.load({ subject: id, version: eventsVersion(state), fill });
  }

  /** @type {View["update"]} */
  function update(context) {
    const { state, catalog, range } = context;
    fetchRecent(context);
    loadStored(context);
    const incident = recent !== undefined && combineIncident(id, recent, stored, state);
    details.hidden = !incident;
    const isMissing = !incident && recent === null && (stored !== null || !hasStore(catalog, "incidents"));
    updateChildren(timelineTitle, incident ? "Timeline" : isMissing ? "No such incident" : "Incident");
    if (!incident) {
      const place = catalog.has_history ? "Neither this run nor the history has" : "This run does not have";
      return updateChildren(timelineArea, isMissing && placeholder(`${place} the incident of this link.`));
    }

    const { latest } = incident;
    const span = incidentSpan(latest);
    const isOngoing = state.is_live && isOpen(latest);
    const isFirstDraw = ownRange === null;
    // The ends are whole minutes, so that the range and its queries do not change every second.
    const from = Math.floor((Math.min(span.from, Date.parse(latest.raised_at)) - MARGIN_MS) / MINUTE) * MINUTE;
    ownRange = { from, to: Math.ceil((isOngoing ? state.now : span.to + MARGIN_MS) / MINUTE) * MINUTE };
    if (isFirstDraw) {
      // The context's range is not yet that of the incident.
      dispatchEvent(new Event("redraw"));
      return;
    }

    updateChildren(heading, pageTitle(latest, context, incident.alerts));
    updateChildren(tiles, figureTiles(latest, state.is_live));
    const mitigationItems = mitigationList(incident.mitigations, state, false);
    updateChildren(
      mitigations,
      mitigationItems.length > 0 ? mitigationItems : html("p", { class: "dim" }, "No mitigation has been proposed."),
    );
    for (const element of chartCards) element.hidden = !recent?.rates.points.length;
    if (recent) charts.forEach((chart, at) => chart.show(rateChart(recent.rates, at === 0 ? 1 : 2, range, span.from)));
    const properties = propertyList(Object.entries(PROFILE_FIELDS).map(([name, title]) => [title, latest[name]]));
    updateChildren(profile, properties.children.length > 0 ? properties : placeholder("Too few packets were sampled."));
    updateChildren(alerts, alertList(incident.alerts, state));
    const omitted =
      !stored &&
      recent?.omitted_events > 0 &&
      html("p", { class: "origin" }, `${recent.omitted_events} events are left out.`);
    updateChildren(timelineArea, timeline(incident.events, incident.alerts), omitted);

    const [own, peer] = latest.role === "victim" ? ["dest", "src"] : ["src", "dest"];
    const filters = [{ dimension: `${own}_address`, value: latest.target }];
    const exploreParams = { ...spanParams(range), by: `${peer}_prefix`, unit: "packets", f: formatFilter(filters[0]) };
    exploreLink.setAttribute("href", linkTo("explore", undefined, exploreParams));
    peers.update(context, { by: [`${peer}_prefix`], filters, measure: "packets" });
    traffic.update(context, { by: ["protocol"], filters, measure: "packets" });
  }
  return { elements: [details, timelinePanel.element], defaultRange: () => ownRange ?? "1h", update };
}
