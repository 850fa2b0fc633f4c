// The page of an address, a prefix or a customer: its traffic, its peers, its names and its incidents.

import { addressesOverlap, isValidAddress } from "../addresses.js";
import { getJson } from "../api.js";
import { createBaselinePanel } from "../components/baseline-panel.js";
import { createEventPanel } from "../components/event-panel.js";
import { createNamesPanel } from "../components/names-panel.js";
import { createTrafficPanel } from "../components/traffic-panel.js";
import { customerOf, filterCondition, formatFilter, literal } from "../dimensions.js";
import { card, html, placeholder, updateChildren } from "../dom.js";
import { currentRoute, linkTo } from "../route.js";
import { targetCondition } from "../stored-events.js";

/** @import { SubjectTest } from "../components/names-panel.js" */
/** @import { Filter } from "../dimensions.js" */
/** @import { Context, TimeRange, View } from "../types.js" */

const CHART_HEIGHT_PX = 180;
const TABLE_ROWS = 10;
const MAX_SUGGESTIONS = 8;

/**
 * Creates the panels for one direction of the subject's traffic.
 * @param {"address" | "customer"} kind
 * @param {string} subject
 * @param {"dest" | "src"} side The end of the packets that the subject is at.
 * @returns {{element: HTMLElement, update: (context: Context) => void}[]}
 */
function createDirection(kind, subject, side) {
  /** @type {Filter} */
  const filter = { dimension: `${side}_${kind}`, value: subject };
  const [direction, peer] = side === "dest" ? ["Incoming", "src"] : ["Outgoing", "dest"];
  const hasHosts = kind === "customer" || subject.includes("/");
  const parts = [
    { title: `${direction} traffic`, by: "protocol", chartHeight: CHART_HEIGHT_PX },
    {
      title: side === "dest" ? "Peers that sent the most" : "Peers that received the most",
      by: `${peer}_address`,
      tableRows: TABLE_ROWS,
    },
    {
      title: `${direction} traffic by ${hasHosts ? "host" : "destination port"}`,
      by: hasHosts ? `${side}_address` : "dest_port",
      tableRows: TABLE_ROWS,
    },
  ];
  return parts.map(({ by, ...options }) => {
    const exploreLink = html("a", {}, "Explore");
    const panel = createTrafficPanel({ ...options, className: `half ${side}-${by}`, controls: exploreLink });
    /** @param {Context} context */
    function update(context) {
      exploreLink.setAttribute("href", linkTo("explore", undefined, { by, f: formatFilter(filter) }));
      panel.update(context, { by: [by], filters: [filter], measure: "bytes" });
    }
    return { element: panel.element, update };
  });
}

/**
 * @param {"address" | "customer"} kind
 * @returns {View}
 */
export function createSubjectView(kind) {
  const subject = currentRoute().selection ?? "";
  const defaultRange = () => "24h";
  if (kind === "address" ? !isValidAddress(subject) : subject === "") {
    const message = placeholder(`"${subject}" is not ${kind === "address" ? "an address or a prefix" : "a name"}.`);
    return { elements: [card("", `No such ${kind}`, null, message)], defaultRange, update() {} };
  }
  const noun = kind === "customer" ? "Customer" : subject.includes("/") ? "Prefix" : "Address";
  const note = html("span", { class: "dim" });
  const heading = html(
    "div",
    { class: "page-title" },
    html("h1", {}, html("span", { class: "dim" }, noun), " ", subject),
    note,
  );
  const [incoming, outgoing] = [createDirection(kind, subject, "dest"), createDirection(kind, subject, "src")];
  const traffic = incoming.flatMap((panel, index) => [panel, outgoing[index]]);
  traffic.push(
    createBaselinePanel("Incoming traffic and its expected range", { dimension: `dest_${kind}`, value: subject }),
  );
  const names = [
    createNamesPanel("Names that lead here", "server"),
    createNamesPanel("Names that were looked up or contacted", "client"),
  ];
  const incidents = createEventPanel({
    store: "incidents",
    className: "half short",
    title: "Incidents, at any time",
    emptyText: "No incident is known.",
  });
  const alerts = createEventPanel({
    store: "alerts",
    className: "half short",
    title: "Alerts",
    emptyText: "No alert in this time range.",
  });

  /** The history may have a customer that has left the table since, so an unknown name only gets a warning. */
  async function checkCustomerName() {
    /** @type {string[] | null | undefined} */
    const known = await getJson("customers");
    if (!known || known.includes(subject)) return;
    const similar = known
      .filter((name) => name.toLowerCase().includes(subject.toLowerCase()))
      .slice(0, MAX_SUGGESTIONS);
    const links = similar.map((name) => [" ", html("a", { class: "chip", href: linkTo("customer", name) }, name)]);
    heading.append(
      html("span", { class: "warn" }, "No current customer has this name.", links.length > 0 && " Did you mean", links),
    );
  }
  if (kind === "customer") checkCustomerName();

  /** @type {View["update"]} */
  function update(context) {
    const { catalog, state } = context;
    /** @type {SubjectTest} */
    function test(column) {
      const expression = kind === "address" ? { value: column, address: column } : customerOf(column, "owner", catalog);
      return (
        expression && {
          join: expression.join,
          condition: filterCondition({ dimension: `dest_${kind}`, value: subject }, expression),
        }
      );
    }
    /** @type {TimeRange} */
    const always = { from: 0, to: state.now, preset: "all" };
    /** @param {string} text */
    const overlapsSubject = (text) => addressesOverlap(text, subject);
    const incidentFilter =
      kind === "address"
        ? { matches: ({ target }) => overlapsSubject(target), condition: targetCondition(subject) }
        : { matches: ({ customer }) => customer === subject, condition: `customer = ${literal(subject)}` };
    const listed = incidents.update({ ...context, range: always }, incidentFilter);
    const owner = kind === "address" && listed.find(({ target, customer }) => customer && target === subject)?.customer;
    updateChildren(note, owner && ["Customer ", html("a", { href: linkTo("customer", owner) }, owner)]);

    // An alert does not name its customer.
    alerts.element.hidden = kind === "customer";
    incidents.element.classList.toggle("half", kind === "address");
    if (kind === "address") {
      alerts.update(context, { matches: ({ key }) => key.some(overlapsSubject), condition: targetCondition(subject) });
    }
    for (const panel of traffic) panel.update(context);
    for (const panel of names) panel.update(context, test);
  }
  const panels = [...traffic.slice(0, 2), incidents, alerts, ...traffic.slice(2), ...names];
  return { elements: [heading, ...panels.map(({ element }) => element)], defaultRange, update };
}
