// Offers the packets that were saved for an alert, or says why there are none.

import { describeError, getJson, metric, request } from "../api.js";
import { button, download, html } from "../dom.js";
import { formatQuantity, SECOND } from "../format.js";
import { showToast } from "./dialog.js";

/** @import { Child } from "../dom.js" */
/** @import { Alert, State } from "../types.js" */

/** A capture is written at most this long after its alert was raised. */
const WRITING_DELAY_MS = 15 * SECOND;

/**
 * Creates a button that downloads an alert's capture, or a sentence if the capture has nothing to download.
 * @param {Alert} alert
 * @param {State} state
 * @returns {Promise<Child>}
 */
export async function captureControl(alert, state) {
  const name = alert.facts.capture;
  if (!name) return null;
  const status = await getJson(`capture-status/${name}`);
  async function onclick() {
    try {
      download(name, await (await request(`captures/${name}`)).blob());
    } catch (error) {
      showToast(describeError(error));
    }
  }
  if (status?.has_packets)
    return button(`Download capture (${formatQuantity(status.bytes, "B")})`, onclick, { "data-name": name });

  let reason = "The capture has been deleted, or could not be written.";
  if (status?.bytes) {
    const hasFlows = metric(state, "stream_rows_total", "FLOW") > 0 || state.source.includes("udp://");
    reason = hasFlows
      ? "There is no capture, because flow records contain no packets."
      : "No packet of this key was captured.";
  } else if (state.is_live ? state.now < alert.raised_at + WRITING_DELAY_MS : !state.has_ended) {
    reason = "The capture is being recorded.";
  }
  return status !== undefined && html("span", { class: "dim" }, reason);
}
