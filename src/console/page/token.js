// Keeps the access token. The token is sent in a header, never in a URL or a cookie.
//
// The token lasts only as long as its tab. A new tab gets it from the other tabs, so that a link can be opened in one.

const STORAGE_KEY = "token";
const otherTabs = new BroadcastChannel(`token ${location.pathname}`);

/** @returns {string | null} */
export function getToken() {
  return sessionStorage.getItem(STORAGE_KEY);
}

/**
 * Stores the token, and dispatches `tokenchange` on the window. Blank text does not replace a token.
 * @param {string} token
 */
export function setToken(token) {
  if (token.trim() === "") return;
  sessionStorage.setItem(STORAGE_KEY, token.trim());
  dispatchEvent(new Event("tokenchange"));
}

otherTabs.addEventListener("message", ({ data }) => {
  if (data === null && getToken()) otherTabs.postMessage(getToken());
  if (data !== null && !getToken()) setToken(data);
});
if (!getToken()) otherTabs.postMessage(null);
