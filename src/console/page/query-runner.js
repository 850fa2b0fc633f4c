// Runs the queries that the views write, and collects their rows.

import { streamEvents } from "./api.js";

/** @import { Sheet } from "./types.js" */

/**
 * @typedef {object} Query
 * @property {string} text
 * @property {"history" | "packets"} source
 * @property {number} [since] The times of the history to read.
 * @property {number} [until]
 */

/**
 * @typedef {object} QueryResult
 * @property {Sheet} sheet
 * @property {Record<string, any>[]} records Each row as an object with the columns' names.
 * @property {string[]} warnings
 */

/** A browser opens only six connections to a server, and the server has room for few queries. */
const MAX_RUNNING_QUERIES = 2;
const HTTP_TOO_MANY_REQUESTS = 429;
const RETRY_DELAY_MS = 1000;
const MAX_ATTEMPTS = 10;

let runningQueries = 0;
/** @type {(() => void)[]} */
const waitingQueries = [];

/**
 * Sends a query, and yields the events of the response.
 * @param {Partial<Query>} query
 * @param {AbortSignal} signal
 * @param {Record<string, boolean>} options Further parameters of the request.
 * @returns {AsyncGenerator<{name: string, data: any}>}
 */
export function streamQuery({ text, source, since, until }, signal, options) {
  const given = Object.entries({ source, since, until, ...options }).filter(([, value]) => value !== undefined);
  const params = new URLSearchParams(given.map(([key, value]) => [key, `${value}`]));
  return streamEvents(`ask?${params}`, { method: "POST", body: text, signal });
}

/**
 * @param {Query} query
 * @param {AbortSignal} signal
 * @returns {Promise<QueryResult>}
 */
async function collectRows(query, signal) {
  /** @type {Sheet | undefined} */
  let sheet;
  let [warnings, csv] = [[], ""];
  const rows = [];
  for await (const { name, data } of streamQuery(query, signal, { full_text: true, csv: true })) {
    if (name === "rows") {
      sheet = data.sheets[0] ?? sheet;
      rows.push(...(data.sheets[0]?.rows ?? []));
      csv += data.sheets[0]?.csv ?? "";
      warnings = data.lost_rows > 0 ? [...data.warnings, "Light groups were evicted; see --ask-memory"] : data.warnings;
    } else if (data.cut_short) {
      throw { error: data.cut_short };
    } else {
      const records = rows.map(({ cells }) =>
        Object.fromEntries(sheet.columns.map(({ name }, at) => [name, cells[at]])),
      );
      return { sheet: { ...sheet, rows, csv }, records, warnings };
    }
  }
  throw { error: "the connection was lost" };
}

/**
 * Runs a query to its end. A query that stops early throws an error, so a view never shows a part as the whole.
 * @param {Query} query
 * @param {AbortSignal} signal
 * @returns {Promise<QueryResult>}
 */
export async function runQuery(query, signal) {
  while (runningQueries >= MAX_RUNNING_QUERIES)
    await new Promise((resolve) => waitingQueries.push(() => resolve(null)));
  runningQueries += 1;
  try {
    for (let attempt = 1; ; attempt += 1) {
      try {
        return await collectRows(query, signal);
      } catch (error) {
        if (error.status !== HTTP_TOO_MANY_REQUESTS || attempt === MAX_ATTEMPTS) throw error;
        await new Promise((resolve) => setTimeout(resolve, RETRY_DELAY_MS));
      }
    }
  } finally {
    runningQueries -= 1;
    waitingQueries.shift()?.();
  }
}
