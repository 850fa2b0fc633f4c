// A panel that lists the alerts or the incidents of the time range, from the server's memory and from the history.

import { getJson } from "../api.js";
import { html, placeholder, updateChildren } from "../dom.js";
import { formatNumber } from "../format.js";
import { overlaps, rangeKey } from "../range.js";
import {
  eventsVersion,
  hasStore,
  isOpen,
  latestEventsQuery,
  MAX_LISTED_EVENTS,
  mergeAlerts,
  mergeIncidents,
} from "../stored-events.js";
import { alertList, incidentList } from "./event-lists.js";
import { createQueryPanel } from "./query-panel.js";

/** @import { Child } from "../dom.js" */
/** @import { Context } from "../types.js" */

/**
 * Selects events. `matches` applies to those in memory, and the GSQL applies to those in the history.
 * @typedef {{matches: (item: any) => boolean, condition?: string, join?: string}} EventFilter
 */

/**
 * @param {{store: "alerts" | "incidents", className?: string, title: Child, controls?: Child, emptyText: string}} options
 * @returns {{element: HTMLElement, update: (context: Context, filter?: EventFilter, selectedId?: string) => any[]}} `update`
 *   returns the listed alerts or incidents.
 */
export function createEventPanel({ store, className, title, controls, emptyText }) {
  const list = html("div", { class: "scroll list" });
  const limitNote = html("p", { class: "origin" });
  const panel = createQueryPanel({ className, title, controls, body: [list, limitNote], listsEvents: true });
  /** @type {Record<string, any>[]} */
  let stored = [];
  /** @type {{incidents: any[], total: number, fetchedAt: number} | null} */
  let recent = null;
  let requestedAt = 0;

  /** @param {number} now */
  async function fetchIncidents(now) {
    if (requestedAt === now) return;
    requestedAt = now;
    const response = await getJson("incidents");
    if (!response || recent?.fetchedAt > now) return;
    recent = { ...response, fetchedAt: now };
    dispatchEvent(new Event("redraw"));
  }

  /** @type {(context: Context, filter?: EventFilter, selectedId?: string) => any[]} */
  function update({ state, catalog, range }, filter, selectedId) {
    const hasHistory = hasStore(catalog, store);
    if (hasHistory) {
      panel.load({
        subject: [rangeKey(range), filter?.condition],
        version: eventsVersion(state),
        reset: () => (stored = []),
        async fill(run) {
          stored = (await run(latestEventsQuery(store, range, filter?.condition, filter?.join))).records;
          queueMicrotask(() => dispatchEvent(new Event("redraw")));
        },
      });
    } else {
      panel.unload(null);
    }
    if (store === "incidents") fetchIncidents(state.now);
    if (store === "incidents" && !recent) return [];

    const inMemory = store === "alerts" ? state.alerts : recent.incidents;
    /** @param {any} item */
    function isWanted(item) {
      const [first, last] =
        store === "alerts" ? [item.raised_at, item.updated_at] : [item.raised_at, item.time].map(Date.parse);
      return overlaps(range, first, isOpen(item) ? Infinity : last) && (!filter || filter.matches(item));
    }
    const wanted = inMemory.filter(isWanted);
    /** @type {any[]} */
    const items = store === "alerts" ? mergeAlerts(wanted, stored) : mergeIncidents(wanted, stored);
    const elements = store === "alerts" ? alertList(items, state, selectedId) : incidentList(items, state);
    updateChildren(list, items.length > 0 ? elements : placeholder(emptyText));

    const total = store === "alerts" ? state.total_alerts : recent.total;
    const memoryNote = `Only ${inMemory.length} of this run's ${formatNumber(total)} ${store} are in memory. With --history, all are kept.`;
    const historyNote = `Only the latest ${MAX_LISTED_EVENTS} stored ${store} are listed. Choose a shorter time range for the others.`;
    updateChildren(
      limitNote,
      hasHistory ? stored.length === MAX_LISTED_EVENTS && historyNote : total > inMemory.length && memoryNote,
    );
    return items;
  }
  return { element: panel.element, update };
}
