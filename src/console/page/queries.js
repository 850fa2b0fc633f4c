// The Queries view: the text and the recent rows of the selected query, and the plan with its rates and costs.

import { getJson, metric, ratePerSecond } from "./api.js";
import { card, dropSelection, html, placeholder, updateChildren } from "./dom.js";
import { drawPlan } from "./plan.js";
import { createSheetView } from "./sheet.js";

/** @import { Plan, State } from "./api.js" */
/** @import { View } from "./main.js" */
/** @import { PlanStats } from "./plan.js" */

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

/** @returns {View} */
export function createQueriesView() {
  /** @type {Plan | null} */
  let plan = null;
  /**
   * The run and the version of its plan.
   * @type {string | null}
   */
  let planVersion = null;
  /** @type {number | null} */
  let wantedIndex = null;
  /**
   * The output whose rows are displayed, and its row count when they were fetched.
   * @type {{outputIndex: number, totalRows: number} | null}
   */
  let displayed = null;

  const querySelect = html("select", { "aria-label": "Query" });
  querySelect.addEventListener("change", () => {
    location.hash = `queries/${encodeURIComponent(plan.outputs[Number(querySelect.value)].name)}`;
  });
  const queryText = html("pre");
  const sheetView = createSheetView("No rows yet. Rows appear when their window closes.");
  const missingNote = placeholder("This run does not have the query of this link, so another query is shown.");
  missingNote.hidden = true;
  const diagram = html("div", { class: "plan" });
  const legend = html("span", { class: "dim" }, "Costs are per captured packet. Blue links cross a ring.");

  /**
   * Returns the index of the output that a link names, or -1. A link may also have the output's position.
   * @param {string} [link]
   * @returns {number}
   */
  function findOutput(link) {
    const named = plan.outputs.findIndex((output) => output && encodeURIComponent(output.name) === link);
    return named < 0 && link && plan.outputs[Number(link)] ? Number(link) : named;
  }

  /**
   * Chooses the output to display. In order of preference, that is the output in the URL, the displayed output if it
   * has rows, the first output that has rows, or the first output.
   * @param {State} state
   * @param {string} [link]
   * @returns {number}
   */
  function chooseOutput(state, link) {
    if (findOutput(link) >= 0) return findOutput(link);
    if (displayed?.totalRows > 0) return displayed.outputIndex;
    const firstWithRows = plan.outputs.findIndex((output) => rowCount(state, output) > 0);
    return Math.max(0, firstWithRows);
  }

  /** @type {View["update"]} */
  async function update(state, earlier, link) {
    const version = `${state.run_id}/${state.plan_version}`;
    if (planVersion !== version || !plan) {
      plan = await getJson("plan");
      planVersion = version;
      displayed = null;
      wantedIndex = null;
    }
    if (!plan) return;

    const outputIndex = chooseOutput(state, link);
    missingNote.hidden = !link || findOutput(link) >= 0;
    if (outputIndex !== wantedIndex) {
      wantedIndex = outputIndex;
      displayed = null;
      sheetView.element.hidden = true;
      dropSelection();
    }
    updateChildren(diagram, drawPlan(plan, planStats(state, earlier), outputIndex));
    const options = plan.outputs.map((output, index) => output && html("option", { value: index }, output.name));
    updateChildren(querySelect, options);
    querySelect.value = `${outputIndex}`;
    updateChildren(queryText, plan.outputs[outputIndex].text);

    const totalRows = rowCount(state, plan.outputs[outputIndex]);
    const isUpToDate = displayed?.outputIndex === outputIndex && displayed.totalRows === totalRows;
    if (isUpToDate) return;
    const sheet = await getJson(`rows/${outputIndex}`);
    if (sheet && outputIndex === wantedIndex) {
      sheetView.element.hidden = false;
      displayed = { outputIndex, totalRows };
      sheetView.show(sheet);
    }
  }

  const queryCard = card("", "Query", querySelect, missingNote, queryText);
  const elements = [queryCard, sheetView.element, card("", "Plan", legend, diagram)];
  return { elements, update };
}
