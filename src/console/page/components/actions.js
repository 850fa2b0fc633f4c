// The buttons with which an operator acts. Each button asks for confirmation, and for the operator's name for the audit log.

import { HTTP_UNAUTHORIZED, requestJson } from "../api.js";
import { badge, button, html } from "../dom.js";
import { formatDateTime } from "../format.js";
import { getToken, setToken } from "../token.js";
import { field, openDialog, showToast } from "./dialog.js";

/** @import { Child } from "../dom.js" */
/** @import { Alert, State } from "../types.js" */

/**
 * @typedef {object} Action
 * @property {string} label
 * @property {string} subject What the action applies to.
 * @property {Child} effect What will happen.
 * @property {Record<string, any>[]} requests The bodies for `POST /api/actions`.
 * @property {boolean} [isDangerous]
 */

const USER_KEY = "user";
const SILENCE_PERIODS = { "15 minutes": 900, "1 hour": 3600, "4 hours": 14_400, "1 day": 86_400, "7 days": 604_800 };

/** @param {Action} action */
function confirmAction({ label, subject, effect, requests, isDangerous }) {
  const user = html("input", { name: "user", required: "", maxlength: 64, value: localStorage.getItem(USER_KEY) });
  const comment = html("input", { name: "comment", maxlength: 500, autocomplete: "off" });
  const token = html("input", { name: "token", type: "password", autocomplete: "off" });
  const tokenField = field("Token", token);
  tokenField.hidden = Boolean(getToken());
  const periods = Object.entries(SILENCE_PERIODS).map(([text, value]) =>
    html("option", { value, selected: value === 3600 && "" }, text),
  );
  const period = requests[0].action === "silence" && html("select", { name: "seconds" }, periods);

  let remaining = requests;
  async function onSubmit() {
    setToken(token.value);
    localStorage.setItem(USER_KEY, user.value);
    const common = {
      user: user.value.trim(),
      comment: comment.value.trim(),
      ...(period && { seconds: Number(period.value) }),
    };
    const outcomes = await Promise.allSettled(
      remaining.map((request) =>
        requestJson("actions", { method: "POST", body: JSON.stringify({ ...request, ...common }) }),
      ),
    );
    dispatchEvent(new Event("refresh"));
    remaining = remaining.filter((_, index) => outcomes[index].status === "rejected");
    const error = outcomes.find((outcome) => outcome.status === "rejected")?.reason;
    if (error?.status === HTTP_UNAUTHORIZED) {
      tokenField.hidden = false;
      throw { error: getToken() ? "the token is incorrect" : "an action needs the token" };
    } else if (error) {
      const done = requests.length - remaining.length;
      const reason = error.error ?? "the connection was lost, so check whether the action took effect";
      throw { error: done > 0 ? `${done} of ${requests.length} were done, but ${reason}` : reason };
    }
    const messages = outcomes.flatMap((outcome) => (outcome.status === "fulfilled" ? [outcome.value.message] : []));
    showToast(messages.length > 1 ? `${messages[0]}, and ${messages.length - 1} more.` : `${messages[0]}.`);
  }
  const body = [
    html("p", { class: "subject code" }, subject),
    html("p", {}, effect),
    period && field("For", period),
    field("Your name, for the audit log", user),
    field("Comment (optional)", comment),
    tokenField,
  ];
  openDialog({ title: `${label}?`, body, submitLabel: label, isDangerous, onSubmit });
}

/**
 * Creates the button for an action, or nothing if the run accepts no actions.
 * @param {State} state
 * @param {Action} action
 * @returns {Child}
 */
export function actionButton(state, action) {
  const attributes = { "data-requests": JSON.stringify(action.requests), "aria-haspopup": "dialog" };
  return (
    state.accepts_actions && action.requests.length > 0 && button(action.label, () => confirmAction(action), attributes)
  );
}

/**
 * Creates a badge if an alert or an incident has been acknowledged.
 * @param {State} state
 * @param {string} id
 * @returns {Child}
 */
export function acknowledgementBadge(state, id) {
  const acknowledgement = Object.hasOwn(state.acknowledgements, id) && state.acknowledgements[id];
  if (!acknowledgement) return null;
  const title = `${formatDateTime(acknowledgement.time)} UTC ${acknowledgement.comment}`;
  return html("span", { title }, badge(`acknowledged by ${acknowledgement.user}`, "plain"));
}

/**
 * Creates a badge if a silence applies to one of these alerts' names and to an address or another value of their key.
 * @param {State} state
 * @param {string[]} names
 * @param {(value: string) => boolean} isInKey
 * @returns {Child}
 */
export function silenceBadge({ silences }, names, isInKey) {
  const lowerNames = names.map((name) => name.toLowerCase());
  const silence = silences.find(({ alert, values }) => lowerNames.includes(alert) && values.every(isInKey));
  return silence && html("span", { title: `Until ${formatDateTime(silence.until)} UTC` }, badge("silenced", "warn"));
}

/**
 * Creates the buttons for an open alert, or for an open incident and its open alerts.
 * @param {State} state
 * @param {string} id The id of the alert or of the incident.
 * @param {string} subject
 * @param {Alert[]} alerts
 * @returns {Child}
 */
export function alertActions(state, id, subject, alerts) {
  const keys = alerts.map(({ alert, key }) => `${alert} for ${key.join(" ")}`).join("\n");
  /** @type {Action[]} */
  const actions = [
    {
      label: "Acknowledge",
      subject,
      effect: "The other operators will see that you are handling this. The notifications continue.",
      requests: [{ action: "acknowledge", id }],
    },
    {
      label: "Silence",
      subject: keys,
      effect:
        "No reminder is sent and no new alert is raised for these keys, so a new attack on them is not mitigated. An open alert stays open until it clears.",
      requests: alerts.map(({ alert, key }) => ({ action: "silence", alert, values: key })),
    },
    {
      label: "Clear",
      subject: keys,
      effect:
        "The clear goes to every receiver, which may undo a block. If the traffic continues, a new alert is raised unless you silence the key first.",
      requests: alerts.map((alert) => ({ action: "clear", id: alert.id })),
      isDangerous: true,
    },
  ];
  return actions.map((action) => actionButton(state, action));
}
