// The panels with the DNS and TLS names of an address or a customer.

import { html, placeholder, table, updateChildren } from "../dom.js";
import { formatNumber, MINUTE } from "../format.js";
import { rangeKey } from "../range.js";
import { dataVersion } from "../traffic-queries.js";
import { createQueryPanel } from "./query-panel.js";

/** @import { Context } from "../types.js" */

/**
 * Returns the GSQL that selects the rows in which an address column belongs to the subject, or undefined if none can.
 * @typedef {(column: string) => {join?: string, condition: string} | undefined} SubjectTest
 */

const MAX_NAMES = 20;

/** Each kind of name is in a store of the set `archive`, and can also be read from a capture file. */
const NAME_KINDS = [
  {
    label: "DNS",
    history: { input: "dns_names", name: "qname", count: "sum(responses)", client: "client", server: "answer_ip" },
    packets: {
      input: "DNS",
      name: "qname",
      count: "count(*)",
      client: "destIP",
      server: "answer_ip",
      condition: "is_response",
    },
  },
  {
    label: "TLS",
    history: { input: "tls_names", name: "sni", count: "sum(handshakes)", client: "client", server: "server" },
    packets: { input: "TLS", name: "sni", count: "count(*)", client: "srcIP", server: "destIP" },
  },
];

/**
 * @param {string} title
 * @param {"client" | "server"} role The subject's part in the lookups and the handshakes.
 * @returns {{element: HTMLElement, update: (context: Context, test: SubjectTest) => void}}
 */
export function createNamesPanel(title, role) {
  const tableArea = html("div", { class: `scroll names-${role}` });
  const panel = createQueryPanel({ className: "half", title, body: tableArea });

  /** @type {(context: Context, test: SubjectTest) => void} */
  function update({ catalog, range }, test) {
    const stores = catalog.stores.filter(({ name }) => NAME_KINDS.some((kind) => kind.history.input === name));
    const source = stores.length === NAME_KINDS.length ? "history" : "packets";
    if (source === "packets" && catalog.packets !== "capture") {
      return panel.unload("This needs a history. Run wireql with --history DIRECTORY and the set archive.");
    } else if (!test("client")) {
      return panel.unload("This needs the table of customers. Run wireql with --table customers=FILE.");
    }
    const [since, until] = [Math.floor(range.from / MINUTE) * MINUTE, Math.ceil(range.to / MINUTE) * MINUTE];
    const selects = NAME_KINDS.map((kind) => {
      /** @type {Record<string, string>} */
      const columns = kind[source];
      const { join, condition } = test(columns[role]);
      const times = source === "packets" && `time_ms >= ${Math.floor(range.from)} AND time_ms < ${Math.ceil(range.to)}`;
      const conditions = [condition, `${columns.name} IS NOT NULL`, columns.condition, times]
        .filter(Boolean)
        .join(" AND ");
      const lines = [
        `SELECT ${columns.name} AS host_name, '${kind.label}' AS seen_in, ${columns.count} AS uses`,
        [`FROM ${columns.input}`, join].filter(Boolean).join(" "),
        `WHERE ${conditions}`,
        `GROUP BY ${columns.name}`,
      ];
      return lines.join("\n  ");
    });
    const text = `SELECT * FROM (\n  ${selects.join("\n  UNION ALL\n  ")}\n)\nORDER BY uses DESC LIMIT ${MAX_NAMES}`;
    panel.load({
      subject: [rangeKey(range), source],
      version:
        source === "history" &&
        dataVersion({ source: stores[0], to: until, step: Math.max(MINUTE, (until - since) / 360) }),
      async fill(run) {
        const { records } = await run(source === "history" ? { text, source, since, until } : { text, source });
        const rows = records.map(({ host_name, seen_in, uses }) => [host_name, seen_in, formatNumber(uses)]);
        const columns = [{ title: "Name", kind: "address" }, { title: "Seen in" }, { title: "Times", kind: "number" }];
        updateChildren(tableArea, rows.length > 0 ? table(columns, rows) : placeholder("No name in this time range."));
      },
    });
  }
  return { element: panel.element, update };
}
