// Compares addresses and prefixes, in order to find the alerts and the incidents of one address.

import { isAddress } from "./dimensions.js";

/**
 * Returns the leading bits of an address or a prefix as text, after a letter for the family. Returns null for other text.
 * @param {string} text
 * @returns {string | null}
 */
function toBits(text) {
  const [address, length] = text.split("/");
  const isIpv6 = address.includes(":");
  // The URL parser checks the address, and rewrites an IPv6 address in hexadecimal groups only.
  const host = isAddress(text) && URL.parse(`http://${isIpv6 ? `[${address}]` : address}`)?.hostname;
  if (!host || Number(length) > (isIpv6 ? 128 : 32)) return null;
  let bits = host.split(".").map((part) => Number(part).toString(2).padStart(8, "0"));
  if (isIpv6) {
    const [head, tail = []] = host
      .slice(1, -1)
      .split("::")
      .map((part) => part.split(":").filter(Boolean));
    const groups = [...head, ...Array(8 - head.length - tail.length).fill("0"), ...tail];
    bits = groups.map((group) => parseInt(group, 16).toString(2).padStart(16, "0"));
  }
  return (isIpv6 ? "b" : "a") + bits.join("").slice(0, length === undefined ? undefined : Number(length));
}

/**
 * @param {string} text
 * @returns {boolean}
 */
export function isValidAddress(text) {
  return toBits(text) !== null;
}

/**
 * Returns whether two texts are addresses or prefixes of which one contains the other.
 * @param {string} left
 * @param {string} right
 * @returns {boolean}
 */
export function addressesOverlap(left, right) {
  const [a, b] = [toBits(left), toBits(right)];
  return a !== null && b !== null && (a.startsWith(b) || b.startsWith(a));
}
