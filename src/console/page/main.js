// The entry point of the console. Subscribes to the server's state, and shows the view that the URL fragment names.

import { createAlertsView } from "./alerts.js";
import { getToken, HTTP_UNAUTHORIZED, metric, setToken, streamEvents, tokenForm } from "./api.js";
import { createAskView } from "./ask.js";
import { card, html, setChildren, updateChildren } from "./dom.js";
import { createHealthView } from "./health.js";
import { createOverviewView } from "./overview.js";
import { createQueriesView } from "./queries.js";

/** @import { State } from "./api.js" */
/** @import { Tone } from "./dom.js" */

/**
 * One tab of the console.
 * @typedef {object} View
 * @property {HTMLElement[]} elements
 * @property {(state: State, earlier: State | null, selection?: string) => void} update Redraws the view. `earlier` is
 *   the baseline for rates, and `selection` is the part of the URL fragment after the slash, as in `#alerts/ID`.
 */

/** Rates are averaged over this many states. The server sends one state per second. */
const MAX_RECENT_STATES = 5;
const RECONNECT_DELAY_MS = 200;
const RETRY_DELAY_MS = 2000;
/** The page no longer claims to be live after this long without a state. */
const SILENCE_LIMIT_MS = 5000;
const TOKEN_FRAGMENT = "#token=";

/** @type {Map<string, View>} */
const views = new Map([
  ["overview", createOverviewView()],
  ["alerts", createAlertsView()],
  ["queries", createQueriesView()],
  ["health", createHealthView()],
  ["ask", createAskView()],
]);

const main = document.querySelector("main");
const statusLine = document.getElementById("status");
const notices = document.getElementById("notices");
const openAlertCount = document.getElementById("open-count");

/** @type {State[]} */
let recentStates = [];
/** @type {string | null} */
let visibleViewName = null;
let isLocked = false;
/** @type {number | undefined} */
let silenceTimer;

/** Shows the view that the URL fragment names, with the latest state. */
function render() {
  if (location.hash.startsWith(TOKEN_FRAGMENT)) {
    // Remove the token from the address bar and from the history entry.
    setToken(location.hash.slice(TOKEN_FRAGMENT.length));
    history.replaceState(null, "", "#overview");
    if (isLocked) subscribe();
  }
  const [requestedName, selection] = location.hash.slice(1).split("/");
  const name = views.has(requestedName) ? requestedName : "overview";
  for (const link of document.querySelector("nav").querySelectorAll("a")) {
    link.ariaCurrent = link.hash === `#${name}` ? "page" : null;
  }
  if (recentStates.length === 0) return;

  const view = views.get(name);
  if (visibleViewName !== name) {
    visibleViewName = name;
    setChildren(main, view.elements);
  }
  view.update(recentStates.at(-1), recentStates.length > 1 ? recentStates[0] : null, selection);
}

/**
 * @param {string} text
 * @param {Tone} tone
 */
function setStatus(text, tone) {
  if (statusLine.textContent !== text) setChildren(statusLine, text);
  statusLine.className = tone;
}

/**
 * Updates the parts of the page that all views share.
 * @param {State} state
 */
function updateHeader(state) {
  const fileActivity = state.has_ended ? "Finished" : "Reading";
  const healthyTone = state.has_ended ? "dim" : "good";
  setStatus(
    `${state.is_live ? "Live on" : fileActivity} ${state.source}`,
    state.troubles.length > 0 ? "bad" : healthyTone,
  );

  const errors = state.troubles.map((text) => html("p", { class: "bad" }, text));
  const warnings = state.warnings.map((text) => html("p", { class: "warn" }, text));
  updateChildren(notices, errors, warnings);

  const openAlerts = metric(state, "open_alerts");
  openAlertCount.hidden = openAlerts === 0;
  openAlertCount.textContent = String(openAlerts);
  document.title = `${openAlerts > 0 ? `(${openAlerts}) ` : ""}wireql · ${state.source}`;
}

/** @param {State} state */
function handleState(state) {
  // The counters of an earlier run are no baseline for rates.
  recentStates = [...recentStates.filter(({ run_id }) => run_id === state.run_id), state].slice(-MAX_RECENT_STATES);
  clearTimeout(silenceTimer);
  silenceTimer = setTimeout(() => setStatus("Not responding. The data shown is out of date.", "bad"), SILENCE_LIMIT_MS);
  updateHeader(state);
  // A background tab is drawn once, and then only its header and title are kept up to date.
  if (!document.hidden || visibleViewName === null) render();
}

function promptForToken() {
  isLocked = true;
  clearTimeout(silenceTimer);
  recentStates = [];
  visibleViewName = null;
  setStatus("Locked", "warn");
  const title = getToken() ? "The token is incorrect" : "Enter the token to use this console";
  setChildren(main, card("", title, null, tokenForm(subscribe)));
}

/** Receives states from the server, and reconnects whenever the stream ends. */
async function subscribe() {
  isLocked = false;
  let hasReceivedState = false;
  try {
    for await (const { data } of streamEvents("events")) {
      hasReceivedState = true;
      handleState(data);
    }
  } catch (error) {
    if (error.status === HTTP_UNAUTHORIZED) {
      promptForToken();
      return;
    }
    // `fetch` reports a network failure as a TypeError.
    if (error instanceof Error && error.name !== "TypeError") console.error(error);
  }
  // The server closes each stream after a while, so the connection counts as lost only if no state arrived.
  if (!hasReceivedState) {
    clearTimeout(silenceTimer);
    setStatus("Disconnected. The data shown is out of date.", "bad");
  }
  setTimeout(subscribe, hasReceivedState ? RECONNECT_DELAY_MS : RETRY_DELAY_MS);
}

addEventListener("hashchange", render);
render();
subscribe();
