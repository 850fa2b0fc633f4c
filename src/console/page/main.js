// The entry point of the console. Polls the server's state, and shows the view that the URL fragment names.

import { describeError, HTTP_UNAUTHORIZED, requestJson } from "./api.js";
import { setStatus, updateHeader, updateTabs } from "./components/header.js";
import { cancelPanelQueries } from "./components/query-panel.js";
import { tokenForm } from "./components/token-form.js";
import { createToolbar } from "./components/toolbar.js";
import { card, dropSelection, placeholder, setChildren } from "./dom.js";
import { resolveRange } from "./range.js";
import { currentRoute } from "./route.js";
import { getToken, setToken } from "./token.js";
import { createAlertsView } from "./views/alerts.js";
import { createAskView } from "./views/ask.js";
import { createExploreView } from "./views/explore.js";
import { createHealthView } from "./views/health.js";
import { createIncidentView } from "./views/incident.js";
import { createIncidentsView } from "./views/incidents.js";
import { createOverviewView } from "./views/overview.js";
import { createQueriesView } from "./views/queries.js";
import { createSubjectView } from "./views/subject.js";

/** @import { Catalog, State, View } from "./types.js" */

/** Rates are averaged over this many states. */
const MAX_RECENT_STATES = 5;
const POLL_INTERVAL_MS = 1000;
/** The page no longer claims to be live after this long without a state. */
const SILENCE_LIMIT_MS = 5000;
const REQUEST_TIMEOUT_MS = 30_000;
/** The catalog tells which times the history covers, so it is fetched again at this interval. */
const CATALOG_INTERVAL_MS = 5000;
const TOKEN_FRAGMENT = "#token=";

/** @type {Map<string, () => View>} */
const VIEW_FACTORIES = new Map([
  ["overview", createOverviewView],
  ["explore", createExploreView],
  ["incidents", createIncidentsView],
  ["incident", createIncidentView],
  ["address", () => createSubjectView("address")],
  ["customer", () => createSubjectView("customer")],
  ["alerts", createAlertsView],
  ["queries", createQueriesView],
  ["health", createHealthView],
  ["ask", () => (askView ??= createAskView())],
]);
/** These views are created again for each selection, so that nothing of the previous subject can remain. */
const SUBJECT_VIEWS = ["incident", "address", "customer"];

const main = document.querySelector("main");
const toolbar = createToolbar(document.getElementById("toolbar"));

/**
 * The Ask view is kept, so that its query continues while the user looks at another view.
 * @type {View | undefined}
 */
let askView;
/** @type {{key: string, view: View} | null} */
let visible = null;
/** @type {State[]} */
let recentStates = [];
/** @type {{content: Catalog, key: string} | null} */
let catalog = null;
let isLocked = false;
/** @type {number | undefined} */
let silenceTimer;
let previousFragment = "#overview";

/** @returns {View} */
function createMissingView() {
  const message = placeholder("The console has no view with the name in this link.");
  return { elements: [card("", "No such view", null, message)], defaultRange: () => "1h", update() {} };
}

/** Shows the view that the URL fragment names, with the latest state. */
function render() {
  if (location.hash.startsWith(TOKEN_FRAGMENT)) {
    // The token must not stay in the address bar or in the history entry.
    const token = location.hash.slice(TOKEN_FRAGMENT.length);
    history.replaceState(null, "", previousFragment);
    setToken(token);
  }
  previousFragment = location.hash || "#overview";
  const { name: requestedName, selection, params } = currentRoute();
  const name = requestedName || "overview";
  updateTabs(name);
  const state = recentStates.at(-1);
  if (!state) return;

  const key = [name, SUBJECT_VIEWS.includes(name) && selection, name !== "ask" && state.run_id].join("/");
  if (visible?.key !== key) {
    cancelPanelQueries();
    dropSelection();
    if (visible && !visible.key.startsWith(`${name}/`)) scrollTo(0, 0);
    visible = { key, view: (VIEW_FACTORIES.get(name) ?? createMissingView)() };
    setChildren(main, visible.view.elements);
  }
  const range = resolveRange(params, visible.view.defaultRange(), state, catalog.content);
  toolbar.update(range, state);
  const earlier = recentStates.length > 1 ? recentStates[0] : null;
  visible.view.update({ state, earlier, catalog: catalog.content, selection, params, range });
}

function lock() {
  if (isLocked) return;
  [isLocked, recentStates, visible] = [true, [], null];
  setStatus("Locked", "warn");
  const title = getToken() ? "The token is incorrect" : "Enter the token to use this console";
  setChildren(main, card("", title, null, tokenForm()));
}

async function refresh() {
  silenceTimer ??= setTimeout(
    () => setStatus("Not responding. The data shown is out of date.", "bad"),
    SILENCE_LIMIT_MS,
  );
  const options = { signal: AbortSignal.timeout(REQUEST_TIMEOUT_MS) };
  try {
    /** @type {State} */
    const state = await requestJson("state", options);
    const key = [state.run_id, state.plan_version, state.has_ended, Math.floor(state.now / CATALOG_INTERVAL_MS)].join();
    if (catalog?.key !== key) catalog = { content: await requestJson("catalog", options), key };
    // The counters of an earlier run are no baseline for rates.
    recentStates = [...recentStates.filter(({ run_id }) => run_id === state.run_id), state].slice(-MAX_RECENT_STATES);
    isLocked = false;
  } catch (error) {
    if (error.status === HTTP_UNAUTHORIZED) {
      lock();
    } else if (error.name !== "TimeoutError") {
      setStatus(error.error ? describeError(error) : "Disconnected. The data shown is out of date.", "bad");
    }
    return;
  } finally {
    clearTimeout(silenceTimer);
    silenceTimer = undefined;
  }
  updateHeader(recentStates.at(-1));
  // A background tab is drawn once, and then only its header and title are kept up to date.
  if (!document.hidden || !visible) render();
}

async function poll() {
  await refresh().catch(console.error);
  setTimeout(poll, POLL_INTERVAL_MS);
}

addEventListener("hashchange", render);
addEventListener("redraw", () => recentStates.length > 0 && render());
addEventListener("refresh", refresh);
addEventListener("tokenchange", () => {
  isLocked = false;
  refresh();
});
document.addEventListener("visibilitychange", () => document.hidden || refresh());
render();
poll();
