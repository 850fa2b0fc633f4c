// A card whose content comes from queries. The card shows their progress, their GSQL, and any doubt about their results.

import { describeError, HTTP_UNAUTHORIZED } from "../api.js";
import { card, dropSelection, html, placeholder, qualityBadge, setChildren } from "../dom.js";
import { formatIso, formatTimesIn } from "../format.js";
import { runQuery } from "../query-runner.js";
import { linkTo, spanParams } from "../route.js";
import { getToken } from "../token.js";
import { MAX_TIME } from "../range.js";
import { tokenForm } from "./token-form.js";

/** @import { Child } from "../dom.js" */
/** @import { Query, QueryResult } from "../query-runner.js" */

/**
 * @typedef {object} Load
 * @property {any} subject What the content is about. When this changes, the old content disappears at once.
 * @property {any} version When this changes, the content is loaded again and stays visible meanwhile.
 * @property {(run: (query: Query) => Promise<QueryResult>) => Promise<void>} fill Runs the queries and draws their results.
 * @property {() => void} [reset] Forgets the results for the previous subject.
 */

/**
 * @typedef {object} QueryPanel
 * @property {HTMLElement} element
 * @property {(load: Load) => void} load
 * @property {(text: Child, query?: Query) => void} unload Cancels the queries, and shows `text` in place of the content. With
 *   no text, the content stays, and comes from elsewhere. `query` is then the GSQL that would give the same figures.
 */

/** A load that has failed for a passing reason is tried again after this time. */
const RETRY_DELAY_MS = 10_000;
const HTTP_BAD_REQUEST = 400;
const QUALITIES = ["exact", "estimated", "lower_bound"];

/** @type {Set<AbortController>} */
const runningLoads = new Set();

/** Cancels the queries of all panels, whose view is being replaced. */
export function cancelPanelQueries() {
  for (const controller of runningLoads) controller.abort();
}

/**
 * Creates the disclosure with the text of some queries, and a link that opens the last one in Ask.
 * @param {Query[]} queries
 * @param {boolean} isOpen
 * @returns {Child}
 */
function gsqlDetails(queries, isOpen) {
  if (queries.length === 0) return null;
  /** @param {Query} query */
  function askLink({ text, source, since = 0, until = MAX_TIME }) {
    const isOpenEnded = until === MAX_TIME;
    const span = spanParams({ from: since, to: isOpenEnded ? Math.max(Date.now(), since) : until });
    return html(
      "a",
      { href: linkTo("ask", undefined, { ...(source === "history" && span), source, q: text }) },
      "Open in Ask",
    );
  }
  const blocks = queries.map((query) => {
    const flags = [
      query.since && `--since ${formatIso(query.since)}`,
      query.until && `--until ${formatIso(query.until)}`,
    ];
    const comment = flags.some(Boolean) ? `-- With ${flags.filter(Boolean).join(" ")}\n` : "";
    return [html("pre", {}, comment + query.text), queries.length > 1 && html("p", {}, askLink(query))];
  });
  return [html("details", { open: isOpen && "" }, html("summary", {}, "GSQL"), blocks), askLink(queries.at(-1))];
}

/**
 * @param {{className?: string, title: Child, controls?: Child, body: Child, listsEvents?: boolean}} options A panel that lists
 *   events also has events from memory, so its content never disappears. Each event shows its own quality.
 * @returns {QueryPanel}
 */
export function createQueryPanel({ className = "", title, controls, body, listsEvents = false }) {
  const status = html("span", { class: "dim", role: "status" });
  const content = html("div", {}, body);
  const message = html("div");
  const notes = html("div", { class: "notes" });
  const footer = html("div", { class: "gsql" });
  const element = card(className, title, [status, controls], content, message, notes, footer);

  let [subject, version] = ["", ""];
  let retryAt = Infinity;
  /** @type {AbortController | null} */
  let controller = null;

  /** @param {Query[]} queries */
  const showQueries = (queries) => setChildren(footer, gsqlDetails(queries, footer.querySelector("details")?.open));

  /** @param {string} newSubject */
  function changeSubject(newSubject) {
    controller?.abort();
    [subject, version, controller] = [newSubject, "", null];
    element.ariaBusy = null;
    if (element.contains(getSelection().anchorNode)) dropSelection();
    for (const part of [status, message, notes]) setChildren(part);
  }

  /** @param {any} error */
  function showError(error) {
    content.hidden = !listsEvents;
    setChildren(status);
    if (error.status === HTTP_UNAUTHORIZED) {
      const text = getToken()
        ? "The token is incorrect."
        : `${listsEvents ? "The history" : "This query"} needs the token.`;
      return setChildren(message, html("p", { class: "warn" }, text), tokenForm());
    }
    if (error instanceof Error && error.name !== "TypeError") console.error(error);
    if (error.status !== HTTP_BAD_REQUEST) retryAt = Date.now() + RETRY_DELAY_MS;
    setChildren(message, html("pre", { class: "error", role: "alert" }, describeError(error)));
  }

  /** @param {QueryResult[]} results */
  function showDoubts(results) {
    const warnings = [...new Set(results.flatMap((result) => result.warnings))];
    const relevant = warnings.filter((text) => !listsEvents || text.includes("gap"));
    setChildren(
      notes,
      relevant.map((text) => html("p", {}, `${formatTimesIn(text)}.`)),
    );
    const qualities = new Set(results.flatMap(({ sheet }) => sheet.rows.map((row) => row.quality)));
    const worst = QUALITIES.findLast((quality) => qualities.has(quality));
    setChildren(status, !listsEvents && worst && qualityBadge(worst));
  }

  /** @param {Load["fill"]} fill */
  async function start(fill) {
    const own = new AbortController();
    [controller, retryAt, element.ariaBusy] = [own, Infinity, "true"];
    runningLoads.add(own);
    /** @type {Query[]} */
    const queries = [];
    /** @type {QueryResult[]} */
    const results = [];
    try {
      await fill(async (query) => {
        queries.push(query);
        results.push(await runQuery(query, own.signal));
        own.signal.throwIfAborted();
        return results.at(-1);
      });
      content.hidden = false;
      setChildren(message);
      showDoubts(results);
    } catch (error) {
      if (!own.signal.aborted) showError(error);
    }
    runningLoads.delete(own);
    if (own.signal.aborted) return;
    [controller, element.ariaBusy] = [null, null];
    showQueries(queries);
  }

  /** @type {QueryPanel["load"]} */
  function load(request) {
    const newSubject = JSON.stringify([request.subject, getToken()]);
    if (newSubject !== subject) {
      changeSubject(newSubject);
      request.reset?.();
      content.hidden = !listsEvents;
      showQueries([]);
      setChildren(listsEvents ? status : message, listsEvents ? "Reading the history…" : placeholder("Loading…"));
    }
    const newVersion = JSON.stringify([request.version]);
    // A user who is typing the token must not lose the field.
    const isAskingForToken = Boolean(message.querySelector("form"));
    if (controller || isAskingForToken || (newVersion === version && Date.now() < retryAt)) return;
    version = newVersion;
    start(request.fill);
  }

  /** @type {QueryPanel["unload"]} */
  function unload(text, query) {
    const newSubject = JSON.stringify(["unloaded", text, query]);
    if (newSubject === subject) return;
    changeSubject(newSubject);
    content.hidden = Boolean(text);
    setChildren(message, text && placeholder(text));
    showQueries(query ? [query] : []);
  }

  return { element, load, unload };
}
