// The parts of the page above the toolbar: the tabs, the status line, and the notices of problems.

import { metric } from "../api.js";
import { html, setChildren, updateChildren } from "../dom.js";
import { linkTo } from "../route.js";

/** @import { Tone } from "../dom.js" */
/** @import { State } from "../types.js" */

/**
 * @param {string} text
 * @param {Tone} tone
 */
export function setStatus(text, tone) {
  const statusLine = document.getElementById("status");
  if (statusLine.textContent !== text) setChildren(statusLine, text);
  statusLine.className = tone;
  statusLine.title = text;
  // The status line is too small for a phone, so content that is out of date also fades.
  document.body.classList.toggle("stale", text.endsWith("out of date."));
}

/**
 * Marks the tab of a view, and makes every tab keep the time range.
 * @param {string} viewName
 */
export function updateTabs(viewName) {
  for (const link of document.querySelector("nav").querySelectorAll("a")) {
    const views = link.dataset.views.split(" ");
    link.ariaCurrent = views.includes(viewName) ? "page" : null;
    link.setAttribute("href", linkTo(views[0]));
  }
}

/** @param {State} state */
export function updateHeader(state) {
  const activity = state.is_live ? "Live on" : state.has_ended ? "Finished" : "Reading";
  setStatus(`${activity} ${state.source}`, state.troubles.length > 0 ? "bad" : state.has_ended ? "dim" : "good");

  const errors = state.troubles.map((text) => html("p", { class: "bad" }, text));
  const warnings = state.warnings.map((text) => html("p", { class: "warn" }, text));
  updateChildren(document.getElementById("notices"), errors, warnings);

  const openAlerts = metric(state, "open_alerts");
  for (const [id, count] of Object.entries({
    "open-count": openAlerts,
    "incident-count": metric(state, "open_incidents"),
  })) {
    Object.assign(document.getElementById(id), { hidden: count === 0, textContent: count });
  }
  document.title = `${openAlerts > 0 ? `(${openAlerts}) ` : ""}wireql · ${state.source}`;
}
