// The dimensions by which traffic is grouped and filtered, and the GSQL for each of them in each store.

/** @import { Catalog, Input } from "./types.js" */

/**
 * @typedef {object} Dimension
 * @property {string} title
 * @property {"text" | "integer" | "address"} type
 * @property {string} next The dimension that Explore shows after the user has chosen a value of this one.
 * @property {string} none The label of the traffic that has no value.
 * @property {string} [page] The view that describes one value.
 */

/**
 * How one input expresses a dimension.
 * @typedef {object} Expression
 * @property {string} value
 * @property {string} [address] The column that a filter compares with a prefix.
 * @property {string} [join]
 * @property {string} [condition] Selects the direction of traffic that the dimension applies to.
 */

/**
 * A condition on a dimension. A value of null selects the traffic that has no value.
 * @typedef {{dimension: string, value: string | null, isNegated?: boolean}} Filter
 */

/** @type {Record<string, Dimension>} */
export const DIMENSIONS = {
  dest_address: { title: "Destination address", type: "address", next: "src_port", page: "address", none: "(folded)" },
  dest_prefix: {
    title: "Destination prefix",
    type: "address",
    next: "dest_address",
    page: "address",
    none: "(folded)",
  },
  dest_port: { title: "Destination port", type: "integer", next: "dest_address", none: "(none or folded)" },
  src_address: { title: "Source address", type: "address", next: "dest_address", page: "address", none: "(folded)" },
  src_prefix: { title: "Source prefix", type: "address", next: "src_address", page: "address", none: "(folded)" },
  src_port: { title: "Source port", type: "integer", next: "src_prefix", none: "(none or folded)" },
  protocol: { title: "Protocol", type: "text", next: "dest_port", none: "(unknown)" },
  dest_customer: {
    title: "Customer, incoming",
    type: "text",
    next: "dest_address",
    page: "customer",
    none: "(no customer)",
  },
  src_customer: {
    title: "Customer, outgoing",
    type: "text",
    next: "src_address",
    page: "customer",
    none: "(no customer)",
  },
  src_asn: { title: "Source AS, incoming", type: "integer", next: "dest_address", none: "(unknown)" },
  dest_asn: { title: "Destination AS, outgoing", type: "integer", next: "dest_address", none: "(unknown)" },
  in_interface: { title: "Input interface", type: "text", next: "dest_address", none: "(unknown)" },
  out_interface: { title: "Output interface", type: "text", next: "dest_address", none: "(unknown)" },
  exporter: { title: "Exporter", type: "address", next: "in_interface", none: "(captured)" },
};

/**
 * Returns a value as a GSQL constant. Text from a URL or from a packet can never become anything but a constant.
 * @param {any} value
 * @param {Dimension["type"]} [type]
 * @returns {string}
 */
export function literal(value, type = "text") {
  const isPlain = type === "integer" ? /^\d+$/.test(value) : type === "address" && isAddress(value);
  return isPlain ? `${value}` : `'${`${value}`.replaceAll("'", "''")}'`;
}

/**
 * Returns whether text has the form of an address or a prefix. The server checks the digits.
 * @param {string} text
 * @returns {boolean}
 */
export function isAddress(text) {
  return /^(\d+(\.\d+){3}|[\da-f]*:[\da-f]*:[\da-f:.]*)(\/\d+)?$/i.test(text);
}

/**
 * @param {Input | undefined} input
 * @param {...string} names
 * @returns {boolean}
 */
export function hasFields(input, ...names) {
  return names.every((name) => input?.fields.some((field) => field.name === name));
}

/**
 * Returns the customer of an address column, or undefined if the run has no table of customers.
 * @param {string} column
 * @param {string} alias
 * @param {Catalog} catalog
 * @returns {Expression | undefined}
 */
export function customerOf(column, alias, { tables }) {
  if (
    !hasFields(
      tables.find(({ name }) => name === "customers"),
      "prefix",
      "name",
    )
  )
    return undefined;
  return { value: `${alias}.name`, join: `LEFT JOIN customers ${alias} ON ${column} IN ${alias}.prefix` };
}

/**
 * Returns the dimensions that an input has columns for. The directions are those that the set `archive` uses.
 * @param {Input} input
 * @param {Catalog} catalog
 * @param {"in" | "out"} [direction] Which half to read of a store that has both directions.
 * @returns {Record<string, Expression>}
 */
export function expressionsOf(input, catalog, direction) {
  const hasHome = catalog.tables.some(({ name }) => name === "home");
  /** @type {Record<string, Expression>} */
  const found = {};
  if (direction) {
    const condition = `direction = '${direction}'`;
    const [local, remote] = direction === "in" ? ["dest", "src"] : ["src", "dest"];
    if (hasFields(input, "customer")) found[`${local}_customer`] = { value: "customer", condition };
    if (hasFields(input, "asn")) found[`${remote}_asn`] = { value: "asn", condition };
    return found;
  }
  for (const side of ["src", "dest"]) {
    const address = `${side}IP`;
    const asNumbers = hasFields(input, `${side}_as`) ? [`nullif(${side}_as, 0)`] : [];
    if (hasFields(input, address)) {
      found[`${side}_address`] = { value: address, address };
      found[`${side}_prefix`] = { value: `prefix(${address}, 24, 48)`, address };
      const customer = customerOf(address, side, catalog);
      if (customer) found[`${side}_customer`] = { ...customer, condition: hasHome && `${address} IN home` };
      if (catalog.has_asn_database) asNumbers.push(`asn(${address})`);
    }
    if (asNumbers.length > 0 && hasFields(input, "destIP")) {
      const value = asNumbers.length > 1 ? `coalesce(${asNumbers.join(", ")})` : asNumbers[0];
      found[`${side}_asn`] = { value, condition: hasHome && `destIP ${side === "src" ? "IN" : "NOT IN"} home` };
    }
    if (hasFields(input, `${side}Port`)) found[`${side}_port`] = { value: `${side}Port` };
  }
  if (hasFields(input, "protocol")) found.protocol = { value: "protocol_name(protocol)" };
  if (hasFields(input, "exporter", "in_iface", "out_iface")) {
    const captured = hasFields(input, "iface") ? "iface" : "NULL";
    found.exporter = { value: "exporter" };
    found.in_interface = { value: `if(exporter IS NULL, ${captured}, concat(exporter, ' #', in_iface))` };
    found.out_interface = { value: "if(exporter IS NULL, NULL, concat(exporter, ' #', out_iface))" };
  }
  return found;
}

/**
 * Returns the GSQL condition for a filter.
 * @param {Filter} filter
 * @param {Expression} expression
 * @returns {string}
 */
export function filterCondition({ dimension, value, isNegated }, expression) {
  const subject = expression.address ?? expression.value;
  if (value === null) return `${subject} IS ${isNegated ? "NOT " : ""}NULL`;
  const operator = expression.address && value.includes("/") ? "IN" : "=";
  const test = `${subject} ${operator} ${literal(value, DIMENSIONS[dimension].type)}`;
  return isNegated ? `NOT coalesce(${test}, false)` : test;
}

/**
 * Parses the URL's form of a filter: `protocol:udp`, `-protocol:udp` for the opposite, or `protocol` for no value.
 * @param {string} text
 * @returns {Filter}
 */
export function parseFilter(text) {
  const [, minus, dimension, value] = text.match(/^(-?)([^:]*)(?::(.*))?$/s);
  return { dimension, value: value ?? null, isNegated: minus === "-" };
}

/**
 * @param {Filter} filter
 * @returns {string}
 */
export function formatFilter({ dimension, value, isNegated }) {
  return `${isNegated ? "-" : ""}${dimension}${value === null ? "" : `:${value}`}`;
}
