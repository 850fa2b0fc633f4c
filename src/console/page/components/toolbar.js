// The toolbar of every view: the time range, and the search for an address or a customer.

import { isAddress } from "../dimensions.js";
import { button, createSelect, html, setChildren, updateChildren } from "../dom.js";
import { formatIso, formatSpan } from "../format.js";
import { MAX_TIME, parseTime } from "../range.js";
import { linkTo, setParams, spanParams } from "../route.js";
import { field, openDialog } from "./dialog.js";

/** @import { State, TimeRange } from "../types.js" */

const PRESETS = [
  ["5m", "Last 5 minutes"],
  ["15m", "Last 15 minutes"],
  ["1h", "Last hour"],
  ["6h", "Last 6 hours"],
  ["24h", "Last 24 hours"],
  ["7d", "Last 7 days"],
  ["30d", "Last 30 days"],
  ["365d", "Last year"],
];

/** @param {TimeRange} range */
function askForSpan(range) {
  const [from, to] = [range.from, range.to].map((time) =>
    html("input", { type: "datetime-local", step: 1, required: "", value: formatIso(time).slice(0, 19) }),
  );
  function onSubmit() {
    const span = { from: parseTime(from.value), to: parseTime(to.value) };
    if (!(span.from >= 0 && span.to <= MAX_TIME)) throw { error: "the times must be from 1970 to 2105" };
    if (span.from >= span.to) throw { error: "the start must be earlier than the end" };
    setParams(spanParams(span));
  }
  openDialog({
    title: "Time range",
    body: [field("From (UTC)", from), field("To (UTC)", to)],
    submitLabel: "Show",
    onSubmit,
  });
}

/** @returns {HTMLElement} */
function createSearch() {
  const label = "Address, prefix or customer";
  const input = html("input", { type: "search", placeholder: label, "aria-label": label, autocapitalize: "off" });
  /** @param {Event} event */
  function onsubmit(event) {
    event.preventDefault();
    const text = input.value.trim();
    if (text) location.hash = linkTo(isAddress(text) ? "address" : "customer", text);
    input.value = "";
  }
  return html("form", { role: "search", onsubmit }, input);
}

/**
 * @param {HTMLElement} element
 * @returns {{update: (range: TimeRange & {isInvalid: boolean}, state: State) => void}}
 */
export function createToolbar(element) {
  /** @type {TimeRange} */
  let current;
  let latestTime = MAX_TIME;

  /**
   * Moves each end of the range by a share of the range's length.
   * @param {number} fromShare
   * @param {number} toShare
   */
  function move(fromShare, toShare) {
    const length = current.to - current.from;
    const excess = Math.max(0, current.to + toShare * length - latestTime);
    setParams(
      spanParams({ from: current.from + fromShare * length - excess, to: current.to + toShare * length - excess }),
    );
  }

  const presets = createSelect("Time range", (range) => setParams({ ...spanParams(), range }));
  const spanButton = button("", () => askForSpan(current), { class: "action span", title: "Choose the times" });
  const warning = html("span", { class: "warn" });
  /** @type {(symbol: string, label: string, onclick: () => void) => HTMLElement} */
  const iconButton = (symbol, label, onclick) => button(symbol, onclick, { "aria-label": label, title: label });
  const steps = [
    iconButton("‹", "Earlier", () => move(-0.5, -0.5)),
    iconButton("−", "Zoom out", () => move(-0.5, 0.5)),
    iconButton("›", "Later", () => move(0.5, 0.5)),
  ];
  setChildren(element, presets.element, html("span", { class: "group" }, steps), spanButton, warning, createSearch());

  /** @type {(range: TimeRange & {isInvalid: boolean}, state: State) => void} */
  function update(range, state) {
    current = range;
    latestTime = state.is_live ? Math.max(state.now, range.to) : MAX_TIME;
    element.hidden = false;
    const options = state.is_live ? [...PRESETS] : [["all", "All the data"], ...PRESETS];
    if (!options.some(([value]) => value === range.preset)) {
      options.unshift(range.preset ? [range.preset, `Last ${range.preset}`] : ["", "Fixed times"]);
    }
    presets.show(options, range.preset ?? "");
    updateChildren(spanButton, `${formatSpan(range)} UTC`);
    updateChildren(warning, range.isInvalid && "The link's time range is not valid, so the default is shown.");
  }
  return { update };
}
