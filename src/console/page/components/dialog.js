// A modal dialog with a form, and the short message that reports its outcome.

import { describeError } from "../api.js";
import { button, html, setChildren } from "../dom.js";

/** @import { Child } from "../dom.js" */

const TOAST_DURATION_MS = 8000;

/** @type {number | undefined} */
let toastTimer;

/** @param {string} text */
export function showToast(text) {
  const toast = document.getElementById("toast");
  setChildren(toast, html("p", {}, text));
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => setChildren(toast), TOAST_DURATION_MS);
}

/**
 * @param {string} label
 * @param {HTMLElement} control
 * @returns {HTMLElement}
 */
export function field(label, control) {
  return html("label", { class: "field" }, html("span", {}, label), control);
}

/**
 * Opens a dialog. If `onSubmit` throws, the dialog stays open and shows the error.
 * @param {{title: string, body: Child, submitLabel: string, isDangerous?: boolean, onSubmit: () => any}} options
 */
export function openDialog({ title, body, submitLabel, isDangerous, onSubmit }) {
  const errorLine = html("p", { class: "error", role: "alert" });
  const submitButton = html("button", { class: `action primary ${isDangerous ? "danger" : ""}` }, submitLabel);
  /** @param {Event} event */
  async function onsubmit(event) {
    event.preventDefault();
    submitButton.disabled = true;
    try {
      await onSubmit();
      dialog.close();
    } catch (error) {
      setChildren(errorLine, describeError(error));
    }
    submitButton.disabled = false;
  }
  const buttons = html(
    "div",
    { class: "controls buttons" },
    button("Cancel", () => dialog.close()),
    submitButton,
  );
  const form = html("form", { onsubmit }, html("h2", {}, title), body, errorLine, buttons);
  const dialog = html("dialog", { "aria-label": title, onclose: () => dialog.remove() }, form);
  document.body.append(dialog);
  dialog.showModal();
  // A dialog belongs to the view that opened it.
  addEventListener("hashchange", () => dialog.close(), { once: true });
}
