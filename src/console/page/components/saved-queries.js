// The list of saved queries and examples, with the buttons that save and delete a query.
//
// A run with a state directory keeps the saved queries for all operators. Any other run leaves them to this browser.

import { describeError, requestJson } from "../api.js";
import { button, html, setChildren } from "../dom.js";
import { field, openDialog, showToast } from "./dialog.js";

/** @import { Context } from "../types.js" */

const STORAGE_KEY = "saved-queries-v1";
const DRAFT = "Your previous query";

/** @type {Record<string, string>} */
export const PACKET_EXAMPLES = {
  "Busiest ports": `SELECT t, destPort, count(*) AS packets, margin(count(*)) AS margin
FROM IP WHERE destPort IS NOT NULL
GROUP BY tumble(2s) AS t, destPort
ORDER BY packets DESC LIMIT 5`,
  "Busiest destinations, from packets or flows": `SELECT t, destIP, sum(bytes) AS bytes
FROM TRAFFIC
GROUP BY tumble(5s) AS t, destIP
ORDER BY bytes DESC LIMIT 5`,
  "DNS lookups": "SELECT timestamp, srcIP, qname, qtype FROM DNS WHERE NOT is_response LIMIT 100",
  "Connections by outcome": `SELECT t, outcome, count(*) AS connections
FROM CONN WHERE is_final
GROUP BY tumble(5s) AS t, outcome`,
  "Sources per host": `SELECT t, destIP, approx_count_distinct(srcIP) AS sources
FROM IP
GROUP BY tumble(5s) AS t, destIP
ORDER BY sources DESC LIMIT 5`,
};

/** @type {Record<string, string>} */
export const HISTORY_EXAMPLES = {
  "Top destinations in the history": `SELECT destIP, sum(bytes) AS bytes
FROM flow_log
GROUP BY destIP
ORDER BY bytes DESC LIMIT 20`,
  "Customers over time": `SELECT t, customer, rate(sum(bytes)) * 8 AS bps
FROM customer_traffic WHERE direction = 'in'
GROUP BY tumble(1m) AS t, customer
ORDER BY bps DESC LIMIT 8`,
};

/**
 * @param {{getText: () => string, setText: (text: string) => void}} editor
 * @returns {{element: HTMLElement, update: (context: Context) => void, replaceText: (text: string) => void}} `replaceText`
 *   keeps any text that the user has typed available in the list.
 */
export function createSavedQueries(editor) {
  /** @type {Map<string, string>} */
  let saved = new Map();
  /** @type {Record<string, string>} */
  let examples = {};
  let [draft, loadedFor, isShared] = ["", "", false];

  const select = html("select", { "aria-label": "Saved queries and examples", onchange: choose, onfocus: load });
  const deleteButton = button("Delete", confirmDeletion, { hidden: "" });
  const savedName = () => [...saved].find(([, text]) => text === editor.getText())?.[0];

  /** @type {Map<string, string>} */
  let choices = new Map();
  function draw() {
    /** @type {Record<string, [string, string][]>} */
    const groups = { Saved: [...saved], Unsaved: draft ? [[DRAFT, draft]] : [], Examples: Object.entries(examples) };
    const latest = new Map(
      Object.entries(groups).flatMap(([label, list]) => list.map(([name, text]) => [`${label}/${name}`, text])),
    );
    deleteButton.hidden = savedName() === undefined;
    if (JSON.stringify([...latest]) === JSON.stringify([...choices])) return;
    choices = latest;
    const elements = Object.entries(groups).map(([label, list]) => {
      const options = list.map(([name]) => html("option", { value: `${label}/${name}` }, name));
      return options.length > 0 && html("optgroup", { label }, options);
    });
    setChildren(select, html("option", { value: "" }, "Saved queries and examples"), elements);
  }

  /** @param {string} text */
  function replaceText(text) {
    const current = editor.getText();
    if (current === text) return;
    if (current.trim() && ![...saved.values(), ...Object.values(examples)].includes(current)) draft = current;
    editor.setText(text);
    draw();
  }

  function choose() {
    if (choices.has(select.value)) replaceText(choices.get(select.value));
    select.value = "";
  }

  /**
   * Applies a change if there is one, and then shows the saved queries. A text of null deletes a query.
   * @param {{name: string, text: string | null}} [change]
   */
  async function synchronise(change) {
    if (isShared) {
      const response = await requestJson("saved-queries", change && { method: "POST", body: JSON.stringify(change) });
      saved = new Map(Object.entries(response.queries));
    } else {
      saved = new Map(JSON.parse(localStorage.getItem(STORAGE_KEY)));
      if (change?.text === null) saved.delete(change.name);
      else if (change) saved.set(change.name, change.text);
      localStorage.setItem(STORAGE_KEY, JSON.stringify([...saved]));
    }
    draw();
  }

  function load() {
    synchronise().catch((error) => showToast(describeError(error)));
  }

  function askForName() {
    const name = html("input", { name: "name", required: "", maxlength: 80, autocomplete: "off" });
    const place = isShared
      ? "All operators of this console will see the query."
      : "This run has no --state directory, so only this browser keeps the query.";
    let confirmedName = "";
    async function onSubmit() {
      const chosen = name.value.trim();
      await synchronise();
      if (saved.has(chosen) && confirmedName !== chosen) {
        confirmedName = chosen;
        throw { error: "a query has this name already. Press Save again to replace it" };
      }
      await synchronise({ name: chosen, text: editor.getText() });
      showToast(`Saved "${chosen}".`);
    }
    openDialog({
      title: "Save the query",
      body: [field("Name", name), html("p", { class: "dim" }, place)],
      submitLabel: "Save",
      onSubmit,
    });
  }

  function confirmDeletion() {
    const name = savedName();
    if (name === undefined) return;
    const onSubmit = () => synchronise({ name, text: null });
    openDialog({
      title: "Delete the saved query?",
      body: html("p", {}, name),
      submitLabel: "Delete",
      isDangerous: true,
      onSubmit,
    });
  }

  /** @param {Context} context */
  function update({ state, catalog }) {
    const hasArchive = catalog.stores.some(({ name }) => name === "flow_log");
    examples = { ...(catalog.packets && PACKET_EXAMPLES), ...(hasArchive && HISTORY_EXAMPLES) };
    isShared = state.has_state_directory;
    if (loadedFor !== state.run_id) load();
    loadedFor = state.run_id;
    draw();
  }
  return {
    element: html("span", { class: "buttons" }, select, button("Save", askForName), deleteButton),
    update,
    replaceText,
  };
}
