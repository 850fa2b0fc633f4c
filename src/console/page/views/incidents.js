// The Incidents view: the incidents of the time range, and the current mitigations.

import { createEventPanel } from "../components/event-panel.js";
import { mitigationList } from "../components/mitigations.js";
import { card, createSelect, html, placeholder, updateChildren } from "../dom.js";
import { setParams } from "../route.js";

/** @import { View } from "../types.js" */

const ROLES = [
  ["", "Victims and sources"],
  ["victim", "Victims"],
  ["source", "Sources"],
];

/** @returns {View} */
export function createIncidentsView() {
  const roleSelect = createSelect("Role of the target", (role) => setParams({ role }));
  const note = html(
    "p",
    { class: "page-note" },
    "This run does not group its alerts into incidents. To turn that on, add --incidents.",
  );
  const incidents = createEventPanel({
    store: "incidents",
    className: "wide tall",
    title: "Incidents",
    controls: roleSelect.element,
    emptyText: "No incident in this time range.",
  });
  const mitigations = html("div", { class: "scroll list" });

  /** @type {View["update"]} */
  function update(context) {
    const { state, params } = context;
    note.hidden = state.has_incidents || (!state.is_live && !context.catalog.packets);
    const role = ["victim", "source"].find((name) => name === params.get("role"));
    roleSelect.show(ROLES, role ?? "");
    incidents.update(
      context,
      role && { matches: (incident) => incident.role === role, condition: `contains(event, '"role":"${role}"')` },
    );

    const proposedFirst = state.mitigations.toSorted(
      (a, b) => Number(b.state === "pending") - Number(a.state === "pending"),
    );
    updateChildren(
      mitigations,
      proposedFirst.length > 0
        ? mitigationList(proposedFirst, state, true)
        : placeholder("Nothing is being mitigated."),
    );
  }
  const elements = [note, incidents.element, card("narrow tall", "Current mitigations", null, mitigations)];
  return { elements, defaultRange: () => "7d", update };
}
