// A searchable list of the fields, the stores and the functions that a query can use.

import { button, card, html, placeholder, setChildren } from "../dom.js";

/** @import { Catalog, Input } from "../types.js" */

/**
 * @typedef {{name: string, kind: string, doc?: string, entries: {name: string, type: string, doc?: string}[]}} Section
 */

/**
 * @param {Catalog} catalog
 * @returns {Section[]}
 */
function listSections({ streams, stores, tables, functions, packets }) {
  /** @type {[string, Input[]][]} */
  const inputs = [
    ["stream", packets || stores.length === 0 ? streams : []],
    ["table", tables],
    ["store", stores],
  ];
  const entries = functions.map(({ names, usage, doc }) => ({ name: names[0], type: "", doc: `${usage}: ${doc}` }));
  return [
    ...inputs.flatMap(([kind, list]) => list.map(({ name, doc, fields }) => ({ name, kind, doc, entries: fields }))),
    { name: "Functions", kind: "", entries },
  ];
}

/**
 * @param {(name: string) => void} onChoose
 * @returns {{element: HTMLElement, update: (catalog: Catalog) => void}}
 */
export function createFieldList(onChoose) {
  /** @type {Section[]} */
  let sections = [];
  const search = html("input", {
    type: "search",
    placeholder: "Search",
    "aria-label": "Search the fields",
    oninput: draw,
  });
  const list = html("div", { class: "scroll fields" });

  function draw() {
    const wanted = search.value.trim().toLowerCase();
    /** @param {{name: string, doc?: string}} entry */
    const matches = ({ name, doc = "" }) => `${name} ${doc}`.toLowerCase().includes(wanted);
    const shown = sections.map((section) => {
      const entries = section.name.toLowerCase() === wanted ? section.entries : section.entries.filter(matches);
      const items = entries.map(({ name, type, doc }) =>
        html(
          "li",
          {},
          button(name, () => onChoose(name), { class: "link code" }),
          " ",
          html("i", {}, type),
          html("p", {}, doc),
        ),
      );
      const summary = html("summary", {}, html("b", {}, section.name), " ", html("i", {}, section.kind));
      return (
        items.length > 0 &&
        html("details", { open: wanted !== "" && "" }, summary, html("p", {}, section.doc), html("ul", {}, items))
      );
    });
    setChildren(list, shown.some(Boolean) ? shown : placeholder("No field or function matches."));
  }

  /** @param {Catalog} catalog */
  function update(catalog) {
    const latest = listSections(catalog);
    if (JSON.stringify(latest) === JSON.stringify(sections)) return;
    sections = latest;
    draw();
  }
  return { element: card("third", "Fields", search, list), update };
}
