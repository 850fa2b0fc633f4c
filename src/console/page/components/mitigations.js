// Lists mitigations with their routes and their collateral, and lets an operator approve or withdraw them.

import { isAnySessionUp } from "../api.js";
import { badge, html, propertyList } from "../dom.js";
import { formatDateTime, formatPercent } from "../format.js";
import { actionButton } from "./actions.js";
import { incidentLink } from "./event-lists.js";

/** @import { Child, Tone } from "../dom.js" */
/** @import { Mitigation, State } from "../types.js" */

/** @type {Record<string, [string, Tone]>} */
const STATES = {
  pending: ["pending approval", "warn"],
  active: ["active", "good"],
  trial: ["withdrawn on trial", "plain"],
  refused: ["refused", "bad"],
  withdrawn: ["withdrawn", "dim"],
  ended: ["ended", "dim"],
  unknown: ["no end recorded", "dim"],
};

/**
 * Describes how much of the target's normal traffic the routes drop.
 * @param {Mitigation} mitigation
 * @returns {string | null}
 */
function describeCollateral({ method, collateral }) {
  if (method === "blackhole") return "all of the normal traffic";
  if (method !== "flowspec") return null;
  return collateral === null
    ? "an unknown share of the normal traffic"
    : `${formatPercent(collateral)} of the normal traffic`;
}

/**
 * @param {Mitigation} mitigation
 * @param {State} state
 * @returns {Child}
 */
function mitigationActions(mitigation, state) {
  const { id, routes, state: stage, is_dry_run } = mitigation;
  const subject = routes.join("\n");
  const collateral = describeCollateral(mitigation);
  const announcement = is_dry_run
    ? "This is a dry run, so the routers are not told."
    : isAnySessionUp(state)
      ? "The routers are told at once."
      : "No BGP session is up, so the routers are told only when one returns.";
  const approve = actionButton(state, {
    label: "Approve",
    subject,
    effect: [announcement, collateral && html("b", {}, ` The routes drop ${collateral}.`)],
    requests: [{ action: "approve", id, expected_state: stage }],
    isDangerous: true,
  });
  const withdraw = actionButton(state, {
    label: "Withdraw",
    subject,
    effect: "The routes are not announced, and the target is not mitigated again while its alerts stay open.",
    requests: [{ action: "withdraw", id }],
    isDangerous: true,
  });
  return [
    ["pending", "withdrawn"].includes(stage) && approve,
    ["pending", "active", "trial"].includes(stage) && withdraw,
  ];
}

/**
 * @param {Mitigation[]} mitigations
 * @param {State} state
 * @param {boolean} linksToIncident
 * @returns {HTMLElement[]}
 */
export function mitigationList(mitigations, state, linksToIncident) {
  return mitigations.map((mitigation) => {
    const { routes, incident, coverage, until, is_dry_run } = mitigation;
    const isUnsent = mitigation.state === "active" && !is_dry_run && !isAnySessionUp(state);
    const origin = incident
      ? html("a", { href: incidentLink(incident) }, "Incident")
      : html("span", { class: "dim" }, "Manual");
    const heading = html(
      "div",
      {},
      badge(...STATES[mitigation.state]),
      is_dry_run && badge("dry run", "dim"),
      isUnsent && badge("no BGP session is up", "bad"),
      html("b", {}, mitigation.method ?? "No route"),
      html("span", { class: "code" }, mitigation.target),
      linksToIncident && origin,
      html("span", { class: "buttons" }, mitigationActions(mitigation, state)),
    );
    const properties = propertyList([
      ["Matched, when it was chosen", coverage !== null && `${formatPercent(coverage)} of the attack`],
      ["Collateral", describeCollateral(mitigation)],
      [mitigation.state === "trial" ? "Trial ends (UTC)" : "Held at least until (UTC)", until && formatDateTime(until)],
    ]);
    const rejections = mitigation.rejections.map((text) => html("p", {}, text));
    return html(
      "div",
      { class: "item mitigation" },
      heading,
      routes.length > 0 && html("pre", {}, routes.join("\n")),
      properties,
      rejections,
    );
  });
}
