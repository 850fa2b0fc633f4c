// The Explore view: traffic over time, stacked by one dimension and narrowed by filters.

import { field } from "../components/dialog.js";
import { createTrafficPanel } from "../components/traffic-panel.js";
import { DIMENSIONS, formatFilter, parseFilter } from "../dimensions.js";
import { createSelect, html, updateChildren } from "../dom.js";
import { currentRoute, linkWith, setParams } from "../route.js";

/** @import { Filter } from "../dimensions.js" */
/** @import { View } from "../types.js" */

const DEFAULT_DIMENSION = "dest_address";
const CHART_HEIGHT_PX = 300;
const TABLE_ROWS = 20;

/**
 * Returns the link that adds a filter. One value would fill the whole chart, so the link also moves on to another dimension.
 * @param {Filter} filter
 * @returns {string}
 */
function filterLink(filter) {
  const f = [...new Set([...currentRoute().params.getAll("f"), formatFilter(filter)])];
  if (filter.isNegated) return linkWith({ f });
  const fixed = f.map(parseFilter).flatMap(({ dimension, isNegated }) => (isNegated ? [] : [dimension]));
  const candidates = [
    DIMENSIONS[filter.dimension].next,
    "protocol",
    "dest_port",
    "src_port",
    "dest_address",
    "src_address",
  ];
  return linkWith({ f, by: candidates.find((name) => !fixed.includes(name)) ?? filter.dimension });
}

/**
 * Creates a link that shows a filter and removes it.
 * @param {string} text The filter in the form of the URL.
 * @param {string[]} all
 * @returns {HTMLElement}
 */
function filterChip(text, all) {
  const { dimension, value, isNegated } = parseFilter(text);
  const label = `${DIMENSIONS[dimension]?.title ?? dimension} ${isNegated ? "≠" : "="} ${value ?? DIMENSIONS[dimension]?.none}`;
  const href = linkWith({ f: all.filter((other) => other !== text) });
  return html("a", { class: "chip", href, "aria-label": `Remove the filter ${label}` }, label, html("b", {}, "×"));
}

/** @returns {View} */
export function createExploreView() {
  const dimensionSelect = createSelect("Stack by", (by) => setParams({ by }));
  const unitSelect = createSelect("Unit", (unit) => setParams({ unit }));
  const sourceSelect = createSelect("Read from", (source) => setParams({ source }));
  const sourceField = field("Read from", sourceSelect.element);
  const condition = html("input", {
    name: "where",
    class: "code",
    placeholder: "destPort = 53 AND srcIP IN 192.0.2.0/24",
    spellcheck: "false",
    autocapitalize: "off",
  });
  /** The field is overwritten only when the URL changes, and not while the user types. */
  let shownCondition = "";
  /** @param {Event} event */
  function onsubmit(event) {
    event.preventDefault();
    setParams({ where: condition.value.trim() });
  }
  const fields = [field("Stack by", dimensionSelect.element), field("Unit", unitSelect.element), sourceField];
  const conditionField = html(
    "span",
    { class: "grow" },
    field("Filter, in GSQL", condition),
    html("button", { class: "action" }, "Apply"),
  );
  const chips = html("div", { class: "chips" });
  const controls = html(
    "section",
    { class: "card" },
    html("form", { class: "form-row", onsubmit }, fields, conditionField),
    chips,
  );
  const title = html("span");
  const showsOther = html("input", {
    type: "checkbox",
    onchange: () => setParams({ other: showsOther.checked ? "" : "hidden" }),
  });
  const otherLabel = html("label", { class: "dim checkbox" }, showsOther, "Chart the other traffic too");
  const panel = createTrafficPanel({
    title,
    controls: otherLabel,
    chartHeight: CHART_HEIGHT_PX,
    tableRows: TABLE_ROWS,
    filterLink,
  });

  /** @type {View["update"]} */
  function update(context) {
    const { params, catalog } = context;
    const [by, where, filters] = [params.get("by") ?? DEFAULT_DIMENSION, params.get("where") ?? "", params.getAll("f")];
    const measure = params.get("unit") === "packets" ? "packets" : "bytes";
    const prefersCapture = params.get("source") === "capture";
    dimensionSelect.show(
      Object.entries(DIMENSIONS).map(([name, { title }]) => [name, title]),
      by,
    );
    unitSelect.show(
      [
        ["bytes", "Bits per second"],
        ["packets", "Packets per second"],
      ],
      measure,
    );
    sourceSelect.show(
      [
        ["history", "History"],
        ["capture", "Capture file"],
      ],
      prefersCapture ? "capture" : "history",
    );
    const hidesOther = params.get("other") === "hidden";
    showsOther.checked = !hidesOther;
    sourceField.hidden = catalog.packets !== "capture" || catalog.stores.length === 0;
    if (where !== shownCondition) condition.value = shownCondition = where;
    updateChildren(
      chips,
      filters.map((text) => filterChip(text, filters)),
    );
    updateChildren(title, `${measure === "bytes" ? "Bits" : "Packets"} per second · ${DIMENSIONS[by]?.title ?? by}`);
    panel.update(context, { by: [by], filters: filters.map(parseFilter), where, measure, prefersCapture, hidesOther });
  }
  return { elements: [controls, panel.element], defaultRange: () => "1h", update };
}
