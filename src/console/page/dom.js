// Builds DOM elements.
//
// Every string becomes a text node. The console shows text from packets, which must never be parsed as HTML.

/**
 * The content of an element. Arrays are flattened, and `false`, `null` and `undefined` are skipped.
 * @typedef {Node | string | number | null | undefined | false | any[]} Child
 */

/**
 * The attributes of an element. A name that starts with `on` adds an event listener, `style` takes an object, and a
 * value of `false`, `null` or `undefined` omits the attribute.
 * @typedef {Record<string, any>} Attributes
 */

/**
 * A CSS class that sets the colour of a value.
 * @typedef {"good" | "warn" | "bad" | "dim" | "plain"} Tone
 */

const FOCUSABLE = "a[href], button, summary";

/** The time the browser gets to start a download before its data is released. */
const DOWNLOAD_TIMEOUT_MS = 10_000;

/**
 * @param {HTMLElement | SVGElement} element
 * @param {Attributes} attributes
 */
function setAttributes(element, attributes) {
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) {
      element.addEventListener(name.slice("on".length), value);
    } else if (name === "style") {
      Object.assign(element.style, value);
    } else if (value !== false && value != null) {
      element.setAttribute(name, value);
    }
  }
}

/**
 * Creates an HTML element.
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {Attributes} attributes
 * @param {...Child} children
 * @returns {HTMLElementTagNameMap[Tag]}
 */
export function html(tag, attributes = {}, ...children) {
  const element = document.createElement(tag);
  setAttributes(element, attributes);
  setChildren(element, children);
  return element;
}

/**
 * Creates an SVG element.
 * @param {string} tag
 * @param {Attributes} attributes
 * @param {...Child} children
 * @returns {SVGElement}
 */
export function svg(tag, attributes = {}, ...children) {
  const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
  setAttributes(element, attributes);
  setChildren(element, children);
  return element;
}

/**
 * Replaces the content of an element.
 * @param {Element} element
 * @param {...Child} children
 */
export function setChildren(element, ...children) {
  element.replaceChildren(...children.flat(Infinity).filter((child) => child !== false && child != null));
}

/**
 * Replaces the content of an element, unless the content is unchanged or the user has selected text in it.
 * Use this for content that is redrawn every second, and call `dropSelection` first if the subject has changed.
 * Unchanged content keeps its old listeners, so a button must show its subject in an attribute.
 * @param {Element} element
 * @param {...Child} children
 */
export function updateChildren(element, ...children) {
  const updated = /** @type {Element} */ (element.cloneNode());
  setChildren(updated, children);
  const selection = getSelection();
  const hasSelection = !selection.isCollapsed && element.contains(selection.anchorNode);
  if (hasSelection || updated.isEqualNode(element)) return;

  // The keyboard focus moves to the link with the same target, or else to the control in the same position.
  const controls = () => [...element.querySelectorAll(FOCUSABLE)];
  const focusIndex = controls().indexOf(document.activeElement);
  const href = document.activeElement?.getAttribute("href");
  element.replaceChildren(...updated.childNodes);
  if (focusIndex < 0) return;
  const next = href ? controls().find((control) => control.getAttribute("href") === href) : controls()[focusIndex];
  /** @type {HTMLElement | undefined} */ (next)?.focus({ preventScroll: true });
}

/** Removes the selection of text, which would keep the previous subject's content on the screen. */
export function dropSelection() {
  getSelection().removeAllRanges();
}

/**
 * Creates a titled panel.
 * @param {string} className A width (`half`, `wide` or `narrow`) or another class. The default is the full width.
 * @param {Child} title
 * @param {Child} controls Shown to the right of the title.
 * @param {...Child} body
 * @returns {HTMLElement}
 */
export function card(className, title, controls, ...body) {
  const head = html("div", { class: "head" }, html("h2", {}, title), controls);
  return html("section", { class: `card ${className}` }, head, body);
}

/**
 * Creates a small panel that shows one figure.
 * @param {string} label
 * @param {string} value
 * @param {Child} note
 * @param {Tone | null} [tone]
 * @returns {HTMLElement}
 */
export function tile(label, value, note, tone) {
  return html(
    "div",
    { class: "card" },
    html("span", {}, label),
    html("b", { class: tone }, value),
    html("span", {}, note),
  );
}

/**
 * Creates the message that stands in for an empty table, list or chart.
 * @param {...Child} text
 * @returns {HTMLElement}
 */
export function placeholder(...text) {
  return html("p", { class: "empty" }, text);
}

/**
 * @param {string} text
 * @param {Tone} tone
 * @returns {HTMLElement}
 */
export function badge(text, tone) {
  return html("span", { class: `badge ${tone}` }, text);
}

/**
 * Creates a badge for the quality of a row. An exact row gets no badge.
 * @param {string} quality
 * @returns {HTMLElement | null}
 */
export function qualityBadge(quality) {
  if (quality === "exact") return null;
  return badge(quality.replace("_", " "), quality === "estimated" ? "warn" : "bad");
}

/**
 * @param {number} fraction
 * @returns {Tone}
 */
function utilisationTone(fraction) {
  if (fraction > 0.9) return "bad";
  return fraction > 0.7 ? "warn" : "plain";
}

/**
 * Creates a horizontal bar that is filled to a fraction between 0 and 1.
 * @param {number} fraction
 * @param {Tone} [tone] By default, the bar changes colour when it is nearly full.
 * @returns {HTMLElement}
 */
export function meter(fraction, tone = utilisationTone(fraction)) {
  const width = `${Math.min(100, 100 * fraction || 0).toFixed(0)}%`;
  return html("span", { class: `meter ${tone}` }, html("i", { style: { width } }));
}

/**
 * Creates a table. A column of kind `number` is right-aligned. A column of kind `code` or `address` has a monospace font,
 * and one of kind `address` or `text` wraps. A phone does not show a column of kind `extra`.
 * @param {{title: string, kind?: string}[]} columns
 * @param {Child[][]} rows
 * @returns {HTMLElement}
 */
export function table(columns, rows) {
  const headings = columns.map(({ title, kind }) => html("th", { class: kind?.replace(/code|address/, "") }, title));
  const body = rows.map((row) => {
    const cells = row.map((cell, index) => html("td", { class: columns[index].kind }, cell));
    return html("tr", {}, cells);
  });
  return html("table", {}, html("thead", {}, html("tr", {}, headings)), html("tbody", {}, body));
}

/**
 * Makes the browser save `content` as a file.
 * @param {string} fileName
 * @param {Blob} content
 */
export function download(fileName, content) {
  const url = URL.createObjectURL(content);
  html("a", { href: url, download: fileName }).click();
  setTimeout(() => URL.revokeObjectURL(url), DOWNLOAD_TIMEOUT_MS);
}

/**
 * @param {string} label
 * @param {(event: Event) => void} onclick
 * @param {Attributes} [attributes]
 * @returns {HTMLButtonElement}
 */
export function button(label, onclick, attributes = {}) {
  return html("button", { type: "button", class: "action", onclick, ...attributes }, label);
}

/**
 * Returns an address as text that can wrap after each colon.
 * @param {string} address
 * @returns {Child}
 */
export function wrappable(address) {
  return address.split(/(?<=:)(?!:)/).map((group, index) => [index > 0 && html("wbr"), group]);
}

/**
 * Creates a drop-down list.
 * @param {string} label
 * @param {(value: string) => void} onChange
 * @returns {{element: HTMLSelectElement, show: (options: string[][], value: string) => void}} Each option is a value and
 *   its text.
 */
export function createSelect(label, onChange) {
  const element = html("select", { "aria-label": label, onchange: () => onChange(element.value) });
  /** @type {(options: string[][], value: string) => void} */
  function show(options, value) {
    updateChildren(
      element,
      options.map(([value, text]) => html("option", { value }, text ?? value)),
    );
    if (element.value !== value) element.value = value;
  }
  return { element, show };
}

/**
 * Creates a list of names and values. An entry without a value is left out.
 * @param {[string, Child][]} properties
 * @returns {HTMLElement}
 */
export function propertyList(properties) {
  const present = properties.filter(([, value]) => value != null && value !== false);
  return html(
    "dl",
    {},
    present.map(([name, value]) => html("div", {}, html("dt", {}, name), html("dd", {}, value))),
  );
}
