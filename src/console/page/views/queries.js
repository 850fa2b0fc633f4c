// The Queries view: the text and the rows of the selected query, and the plan with its rates and costs.

import { getJson, metric, ratePerSecond, request } from "../api.js";
import { drawPlan } from "../components/plan.js";
import { createQueryPanel } from "../components/query-panel.js";
import { createSheetView } from "../components/sheet.js";
import { card, createSelect, dropSelection, html, updateChildren } from "../dom.js";
import { formatDateTime } from "../format.js";
import { overlaps, rangeKey } from "../range.js";
import { linkTo } from "../route.js";
import { dataVersion } from "../traffic-queries.js";

/** @import { PlanStats } from "../components/plan.js" */
/** @import { QueryResult } from "../query-runner.js" */
/** @import { Context, Plan, Sheet, State, View } from "../types.js" */

const MAX_STORED_ROWS = 2000;

/**
 * Computes the measurements for the plan diagram: rates during a run, and totals after it has ended.
 * @param {State} state
 * @param {State | null} earlier
 * @returns {PlanStats}
 */
function planStats(state, earlier) {
  // The costs from before a reload belong to a different plan.
  const baseline = earlier?.plan_version === state.plan_version ? earlier : null;
  /** @param {(state: State) => number} readCounter */
  const measure = (readCounter) => (state.has_ended ? readCounter(state) : ratePerSecond(state, baseline, readCounter));
  /** @param {"edges" | "stages" | "rows"} field */
  const measureEach = (field) =>
    state.costs[field].map((_, index) => measure((sample) => sample.costs[field][index] ?? 0));
  return {
    costs: {
      packets: measure((sample) => sample.costs.packets),
      edges: measureEach("edges"),
      stages: measureEach("stages"),
      rows: measureEach("rows"),
    },
    packets: measure((sample) => metric(sample, "packets_total")),
    rateSuffix: state.has_ended ? "" : "/s",
    hasFlowRecords: metric(state, "stream_rows_total", "FLOW") > 0,
  };
}

/**
 * Returns the number of rows that an output has emitted.
 * @param {State} state
 * @param {Plan["outputs"][number]} output
 * @returns {number}
 */
function rowCount(state, output) {
  return output ? metric(state, "query_rows_total", output.name) : 0;
}

/**
 * Creates the card with the rows of a query that the server has in memory.
 * @returns {{element: HTMLElement, update: (context: Context, plan: Plan, index: number) => void}}
 */
function createRecentRows() {
  const view = createSheetView();
  /** @type {{subject: string, version: string, sheet: Sheet | null}} */
  let current = { subject: "", version: "", sheet: null };

  /** @type {(context: Context, plan: Plan, index: number) => void} */
  function update({ state, range }, plan, index) {
    const { name } = plan.outputs[index];
    const subject = `${state.plan_version}/${name}`;
    if (subject !== current.subject) {
      current = { subject, version: "", sheet: null };
      dropSelection();
    }
    const version = JSON.stringify([rowCount(state, plan.outputs[index]), state.query_losses[name], state.has_ended]);
    if (version !== current.version) {
      const requested = Object.assign(current, { version });
      getJson(`rows/${index}`).then((sheet) => {
        // After a reload, another query may have this position.
        if (sheet?.name !== name) return (requested.version = "");
        requested.sheet = sheet;
        dispatchEvent(new Event("redraw"));
      });
    }
    const { sheet } = current;
    view.element.hidden = !sheet;
    if (!sheet) return;
    const rows = sheet.rows.filter((row) => !range.isExplicit || overlaps(range, row.time));
    const hasExpiredRows = sheet.rows.length > 0 && sheet.total > sheet.rows.length && range.from < sheet.rows[0].time;
    const noRows = state.has_ended ? "The query has no rows." : "No rows yet. Rows appear when their window closes.";
    view.show({
      sheet: { ...sheet, rows },
      range,
      emptyText: sheet.total > 0 ? "No row in memory is in this time range." : noRows,
      notes: [
        hasExpiredRows &&
          `The oldest row in memory is from ${formatDateTime(sheet.rows[0].time)}. Only a STORE keeps all its rows.`,
      ],
      getCsv: async () => (await request(`rows/${index}.csv`)).text(),
    });
  }
  return { element: view.element, update };
}

/**
 * Creates the card with the rows that a STORE has in the history.
 * @returns {{element: HTMLElement, update: (context: Context, name: string) => void}}
 */
function createStoredRows() {
  const view = createSheetView();
  const panel = createQueryPanel({ className: "stored-rows", title: "Stored rows", body: view.element });
  /** @type {QueryResult | null} */
  let result = null;

  /** @type {(context: Context, name: string) => void} */
  function update({ catalog, range }, name) {
    const store = catalog.stores.find((other) => other.name === name);
    if (!store) return panel.unload("Nothing has been stored yet.");
    const time = store.fields.find(({ type }) => type === "timestamp").name;
    const measure = ["bytes", "packets"].find((wanted) => store.fields.some((field) => field.name === wanted));
    const order = [`"${time}" DESC`, measure && `${measure} DESC`].filter(Boolean).join(", ");
    const text = `SELECT * FROM "${name}" ORDER BY ${order} LIMIT ${MAX_STORED_ROWS}`;
    panel.load({
      subject: [name, rangeKey(range)],
      version: dataVersion({ source: store, to: range.to, step: store.period }),
      reset: () => (result = null),
      async fill(run) {
        result = await run({ text, source: "history", since: Math.floor(range.from), until: Math.ceil(range.to) });
        queueMicrotask(() => dispatchEvent(new Event("redraw")));
      },
    });
    if (!result) return;
    const { sheet, records } = result;
    const rows = sheet.rows.map((row, index) => ({ ...row, window_end: null, time: Date.parse(records[index][time]) }));
    view.show({
      sheet: { ...sheet, name, rows, ranked_by: measure, latest_loss: null },
      range,
      emptyText: "Nothing is stored in this time range.",
      notes: [
        rows.length === MAX_STORED_ROWS &&
          `Only the latest ${MAX_STORED_ROWS} rows of the time range are read${measure ? `, those with the most ${measure} first` : ""}.`,
      ],
      getCsv: async () => sheet.csv,
    });
  }
  return { element: panel.element, update };
}

/** @returns {View} */
export function createQueriesView() {
  /** @type {{content: Plan | null, version: number} | null} */
  let plan = null;
  /** The query that is shown if the URL names none. It no longer changes once it has rows. */
  let defaultName = "";

  const querySelect = createSelect("Query", (name) => (location.hash = linkTo("queries", name)));
  const queryText = html("pre");
  const missingNote = html(
    "p",
    { class: "warn", hidden: "" },
    "This run does not have the query of this link. Choose one from the list.",
  );
  const recentRows = createRecentRows();
  const storedRows = createStoredRows();
  const diagram = html("div", { class: "plan" });
  const legend = html("span", { class: "dim" }, "Costs are per captured packet. Blue links cross a ring.");
  const cards = [
    card("", "Query", querySelect.element, missingNote, queryText),
    recentRows.element,
    storedRows.element,
  ];
  const content = html("div", { class: "contents", hidden: "" }, cards, card("", "Plan", legend, diagram));

  /** @param {number} version */
  async function fetchPlan(version) {
    const requested = { content: null, version };
    plan = requested;
    requested.content = await getJson("plan");
    if (requested.content) dispatchEvent(new Event("redraw"));
    else if (plan === requested) plan = null;
  }

  /** @type {View["update"]} */
  function update(context) {
    const { state, earlier, selection } = context;
    if (plan?.version !== state.plan_version) fetchPlan(state.plan_version);
    content.hidden = !plan.content;
    if (!plan.content) return;

    const { outputs } = plan.content;
    const hasRows = (/** @type {Plan["outputs"][number]} */ output) => rowCount(state, output) > 0;
    if (!outputs.some((output) => output?.name === defaultName && hasRows(output))) {
      defaultName = (outputs.find(hasRows) ?? outputs.find(Boolean)).name;
    }
    // A link of the first release has the output's position.
    const name = /^\d+$/.test(selection) ? outputs[Number(selection)]?.name : (selection ?? defaultName);
    const index = outputs.findIndex((output) => output && output.name === name);
    const names = [...new Set(outputs.filter(Boolean).map((output) => output.name))];
    querySelect.show(
      names.map((it) => [it]),
      index < 0 ? "" : name,
    );
    updateChildren(diagram, drawPlan(plan.content, planStats(state, earlier), index));

    const output = outputs[index];
    [missingNote.hidden, queryText.hidden] = [Boolean(output), !output];
    if (queryText.textContent !== output?.text) queryText.textContent = output?.text ?? "";
    storedRows.element.hidden = !output?.is_store;
    if (output?.is_store) storedRows.update(context, name);
    if (output && !output.is_store) recentRows.update(context, plan.content, index);
    else recentRows.element.hidden = true;
  }
  return { elements: [content], defaultRange: () => "1h", update };
}
