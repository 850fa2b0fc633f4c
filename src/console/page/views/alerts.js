// The Alerts view: the alerts of the time range, the details of the selected alert, and the silences.

import { getJson, metricSeries } from "../api.js";
import { actionButton } from "../components/actions.js";
import { createAlertDetails } from "../components/alert-details.js";
import { captureControl } from "../components/capture.js";
import { createEventPanel } from "../components/event-panel.js";
import { createQueryPanel } from "../components/query-panel.js";
import { literal } from "../dimensions.js";
import { card, createSelect, dropSelection, html, setChildren, updateChildren } from "../dom.js";
import { formatDateTime } from "../format.js";
import { setParams } from "../route.js";
import { alertFromEvents, eventsQuery, hasStore } from "../stored-events.js";

/** @import { Alert, Context, State, View } from "../types.js" */

const NO_SUCH_ALERT = "No such alert. Neither this run nor its history has the alert of this link.";

/**
 * @param {State} state
 * @returns {HTMLElement[]}
 */
function silenceList(state) {
  return state.silences.map(({ alert, values, until }) => {
    const keys = values.join(" ") || "every key";
    const end = actionButton(state, {
      label: "End silence",
      subject: `${alert} for ${keys}`,
      effect: "The alert is raised again if its traffic continues.",
      requests: [{ action: "unsilence", alert, values }],
    });
    const heading = html(
      "div",
      {},
      html("b", {}, alert),
      html("span", { class: "code" }, keys),
      html("span", { class: "buttons" }, end),
    );
    return html("div", { class: "item silence" }, heading, html("p", {}, `Until ${formatDateTime(until)} UTC`));
  });
}

/**
 * Creates the card of one alert. Each alert gets a new card, so that nothing of the previous alert can remain.
 * @param {string} id
 * @returns {{id: string, element: HTMLElement, update: (context: Context) => void}}
 */
function createAlertCard(id) {
  const details = createAlertDetails();
  const capture = html("span", { class: "capture" });
  const origin = html("p", { class: "origin" });
  const controls = [details.controls, capture];
  const panel = createQueryPanel({
    className: "wide details",
    title: details.title,
    controls,
    body: [details.body, origin],
  });
  panel.element.hidden = true;
  /**
   * Undefined until the server has answered, and null if the server does not have the alert.
   * @type {Alert | null | undefined}
   */
  let recent;
  /** @type {Alert | null | undefined} */
  let stored;
  let requestedAt = 0;

  /** @param {State} state */
  async function fetchRecent(state) {
    if (requestedAt === state.now) return;
    requestedAt = state.now;
    const response = await getJson(`alerts/${encodeURIComponent(id)}`);
    if (response === undefined) return;
    recent = response;
    dispatchEvent(new Event("redraw"));
    updateChildren(capture, (recent ?? stored) && (await captureControl(recent ?? stored, state)));
  }

  /** @param {any} run */
  async function readStored(run) {
    const { records } = await run(eventsQuery("alerts", "id", id));
    stored =
      records.length > 0
        ? alertFromEvents(
            records.map(({ event }) => JSON.parse(event)),
            records[0].key,
          )
        : null;
    queueMicrotask(() => dispatchEvent(new Event("redraw")));
  }

  /** @param {Context} context */
  function update(context) {
    fetchRecent(context.state);
    if (recent === undefined) return;
    panel.element.hidden = false;
    if (recent) panel.unload(null);
    else if (stored === null || !hasStore(context.catalog, "alerts")) panel.unload(NO_SUCH_ALERT);
    else panel.load({ subject: id, version: 0, fill: readStored });
    const alert = recent ?? stored;
    if (alert) details.show(alert, context);
    else updateChildren(details.title, "Alert");
    updateChildren(
      origin,
      !recent && Boolean(stored) && "This alert is from the history, which has the values of its notifications only.",
    );
  }
  return { id, element: panel.element, update };
}

/** @returns {View} */
export function createAlertsView() {
  const nameSelect = createSelect("Name of the alert", (alert) => setParams({ alert }));
  const list = createEventPanel({
    controls: nameSelect.element,
    store: "alerts",
    className: "tall",
    title: "Alerts",
    emptyText: "No alert in this time range.",
  });
  const silences = html("div", { class: "scroll list" });
  const silenceCard = card("", "Silences", null, silences);
  const detailsArea = html("div", { class: "contents" });
  /** @type {ReturnType<typeof createAlertCard> | null} */
  let selected = null;
  /** The alert that is shown if the URL names none. It does not change by itself, because the user may be reading it. */
  let defaultId = "";

  /** @type {View["update"]} */
  function update(context) {
    const { state, selection } = context;
    const name = context.params.get("alert") ?? "";
    const names = new Set([...Object.keys(metricSeries(state, "raised_alerts_total")), name].filter(Boolean));
    nameSelect.show([["", "All names"], ...[...names].map((it) => [it])], name);
    const filter = name ? { matches: ({ alert }) => alert === name, condition: `alert = ${literal(name)}` } : undefined;
    const alerts = list.update(context, filter, selection ?? defaultId);
    if (!defaultId && !selection && alerts.some((alert) => alert.id)) {
      defaultId = alerts.find((alert) => alert.id).id;
      return update(context);
    }
    const id = selection ?? defaultId;
    if (id !== (selected?.id ?? "")) {
      dropSelection();
      selected = id ? createAlertCard(id) : null;
      setChildren(detailsArea, selected?.element);
      // On a phone, the details of a chosen alert come before the list.
      detailsArea.classList.toggle("chosen", Boolean(selection));
      if (selection) scrollTo(0, 0);
    }
    selected?.update(context);
    column.classList.toggle("narrow", Boolean(selected));
    silenceCard.hidden = state.silences.length === 0;
    updateChildren(silences, silenceList(state));
  }
  const column = html("div", { class: "column" }, silenceCard, list.element);
  return { elements: [column, detailsArea], defaultRange: () => "24h", update };
}
