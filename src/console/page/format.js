// Formats numbers and times. The console shows all times in UTC, as the rows do.

export const SECOND = 1000;
export const MINUTE = 60 * SECOND;
export const HOUR = 60 * MINUTE;
export const DAY = 24 * HOUR;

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
 * Formats a number with thousands separators. A small number keeps three significant digits.
 * @param {number} number
 * @returns {string}
 */
export function formatNumber(number) {
  return number.toLocaleString("en", Math.abs(number) < 1 ? { maximumSignificantDigits: 3 } : {});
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
  const separator = power > 0 && unit.startsWith("packets") ? " " : "";
  return `${rounded} ${prefixes[power]}${separator}${unit}`.trim();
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
 * Formats a time as "2023-11-14 22:14:00".
 * @param {number} timeMs
 * @returns {string}
 */
export function formatDateTime(timeMs) {
  return new Date(timeMs).toISOString().slice(0, 19).replace("T", " ");
}

/**
 * Formats a time as "22:14:00".
 * @param {number} timeMs
 * @returns {string}
 */
export function formatTime(timeMs) {
  return new Date(timeMs).toISOString().slice(11, 19);
}

/**
 * Formats a time for a list. The date is left out if it is today's.
 * @param {number} timeMs
 * @param {number} nowMs
 * @returns {string}
 */
export function formatRecentTime(timeMs, nowMs) {
  return Math.floor(timeMs / DAY) === Math.floor(nowMs / DAY) ? formatTime(timeMs) : formatDateTime(timeMs);
}

/**
 * Formats a time as "2023-11-14T22:14:00Z", as the command line and GSQL accept it.
 * @param {number} timeMs
 * @returns {string}
 */
export function formatIso(timeMs) {
  return new Date(timeMs).toISOString().replace(".000Z", "Z");
}

/**
 * Rewrites the times within a text from the server in the form that the console uses.
 * @param {string} text
 * @returns {string}
 */
export function formatTimesIn(text) {
  return text.replace(/\b(\d{4}-\d\d-\d\d)T([\d:.]+)Z/g, "$1 $2");
}

/**
 * Formats a rate from an incident's event, which is rounded to a tenth of a Mbit/s.
 * @param {number} mbps
 * @returns {string}
 */
export function formatMbps(mbps) {
  return mbps > 0 ? formatQuantity(mbps * 1e6, "bit/s") : "<50 kbit/s";
}

/**
 * Formats a span of time as "2023-11-14 22:14:00 to 22:19:00".
 * @param {{from: number, to: number}} span
 * @returns {string}
 */
export function formatSpan({ from, to }) {
  return `${formatDateTime(from)} to ${formatRecentTime(to, from)}`;
}

/**
 * @param {string} text
 * @returns {string}
 */
export function capitalise(text) {
  return text.charAt(0).toUpperCase() + text.slice(1);
}
