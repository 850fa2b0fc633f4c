// Builds DOM elements and formats numbers and times.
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

export const MS_PER_DAY = 86_400_000;

const FOCUSABLE = "a[href], button";

/** The time the browser gets to start a download before its data is released. */
const DOWNLOAD_TIMEOUT_MS = 10_000;

const DURATION_UNITS = [
  { seconds: 86400, name: "d" },
  { seconds: 3600, name: "h" },
  { seconds: 60, name: "min" },
  { seconds: 1, name: "s" },
  { seconds: 1e-3, name: "ms" },
  { seconds: 1e-6, name: "µs" },
  { seconds: 1e-9, name: "ns" },
];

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
 * Formats a number with thousands separators. A small number keeps three significant digits.
 * @param {number} number
 * @returns {string}
 */
export function formatNumber(number) {
  return number.toLocaleString("en", Math.abs(number) < 1 ? { maximumSignificantDigits: 3 } : {});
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
 * @param {string} text
 * @returns {HTMLElement}
 */
export function placeholder(text) {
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
 * Creates a table. A column of kind `number` is right-aligned, and a column of kind `code` has a monospace font.
 * @param {{title: string, kind?: "number" | "code"}[]} columns
 * @param {Child[][]} rows
 * @returns {HTMLElement}
 */
export function table(columns, rows) {
  const headings = columns.map(({ title, kind }) => html("th", { class: kind === "number" && "number" }, title));
  const body = rows.map((row) => {
    const cells = row.map((cell, index) => html("td", { class: columns[index].kind }, cell));
    return html("tr", {}, cells);
  });
  return html("table", {}, html("thead", {}, html("tr", {}, headings)), html("tbody", {}, body));
}

/**
 * Formats a number with three significant digits and an SI or binary prefix, as in "12.3 Mbit/s".
 * @param {number} number
 * @param {string} [unit]
 * @param {1000 | 1024} [base]
 * @returns {string}
 */
export function formatQuantity(number, unit = "", base = 1000) {
  // The factor moves a value that would round up to "1000 k" to the next prefix.
  const magnitude = Math.max(1, Math.abs(number) * 1.0005);
  const power = Math.min(5, Math.floor(Math.log(magnitude) / Math.log(base)));
  const prefixes = base === 1000 ? ["", "k", "M", "G", "T", "P"] : ["", "Ki", "Mi", "Gi", "Ti", "Pi"];
  const mantissa = number / base ** power;
  const rounded = Math.abs(mantissa) >= 100 ? Math.round(mantissa) : Number(mantissa.toPrecision(3));
  return `${rounded} ${prefixes[power]}${unit}`.trim();
}

/**
 * @param {number} fraction
 * @returns {string}
 */
export function formatPercent(fraction) {
  if (fraction > 0 && fraction < 0.001) return "<0.1%";
  return `${Number((100 * fraction || 0).toFixed(1))}%`;
}

/**
 * Formats a duration in the largest unit that fits, as in "2.5 min".
 * @param {number} seconds
 * @returns {string}
 */
export function formatDuration(seconds) {
  const fallback = seconds > 0 ? DURATION_UNITS.at(-1) : { seconds: 1, name: "s" };
  const unit = DURATION_UNITS.find((candidate) => seconds >= candidate.seconds) ?? fallback;
  const count = seconds / unit.seconds;
  return `${Number(count.toFixed(count < 10 ? 1 : 0))} ${unit.name}`;
}

/**
 * Formats a time as "2023-11-14 22:14:00". The console shows all times in UTC, as the rows do.
 * @param {number} timeMs
 * @returns {string}
 */
export function formatDateTime(timeMs) {
  return new Date(timeMs).toISOString().slice(0, 19).replace("T", " ");
}

/**
 * Formats a time as "22:14:00", in UTC.
 * @param {number} timeMs
 * @returns {string}
 */
export function formatTime(timeMs) {
  return new Date(timeMs).toISOString().slice(11, 19);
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
