// The form that asks for the access token.

import { html } from "../dom.js";
import { setToken } from "../token.js";

/** @returns {HTMLElement} */
export function tokenForm() {
  const input = html("input", { type: "password", placeholder: "Token", "aria-label": "Token", autocomplete: "off" });
  /** @param {Event} event */
  function onsubmit(event) {
    event.preventDefault();
    setToken(input.value);
  }
  const hint = "The token is in the file named by --token-file. Without that flag, wireql prints a token at startup.";
  const submit = html("button", { class: "action" }, "Use token");
  return html("form", { class: "controls", onsubmit }, input, submit, html("span", { class: "dim" }, hint));
}
