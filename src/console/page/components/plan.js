// Draws the query plan as a diagram. From left to right it shows the capture, the low level, the rings, the
// high-level stages and the outputs.

import { svg } from "../dom.js";
import { formatDuration, formatQuantity } from "../format.js";
import { linkTo } from "../route.js";

/** @import { Costs, Plan } from "../types.js" */

/**
 * The measurements on the diagram. They are rates per second during a run, and totals after the run has ended.
 * @typedef {object} PlanStats
 * @property {Costs} costs
 * @property {number} packets
 * @property {string} rateSuffix "/s" for rates, or an empty string for totals.
 * @property {boolean} hasFlowRecords
 */

/**
 * A box in the diagram.
 * @typedef {object} PlanNode
 * @property {string} title
 * @property {string} description
 * @property {number} column
 * @property {number} costNs
 * @property {number} rows The rows that a low-level node emits, or that any later node receives.
 * @property {string} rowNoun "rows", or "partials" for a node that pre-aggregates.
 * @property {{from: PlanNode, crossesRing?: boolean}[]} inputs
 * @property {number} [outputIndex] Set only for an output.
 * @property {number} [level] The vertical position, counted in boxes. `layOut` sets this property, `x` and `y`.
 * @property {number} [x]
 * @property {number} [y]
 */

// The dimensions are in SVG units.
const NODE_WIDTH = 196;
const NODE_HEIGHT = 60;
const NODE_PADDING = 10;
const COLUMN_PITCH = 244;
const COLUMN_GAP = COLUMN_PITCH - NODE_WIDTH;
const LEVEL_PITCH = 72;
const MARGIN = 14;
const HEADER_HEIGHT = 34;
const HEADER_BASELINE = 21;

const MAX_TITLE_LENGTH = 25;
const MAX_DESCRIPTION_LENGTH = 29;

const CAPTURE_COLUMN = 0;
const LOW_LEVEL_COLUMN = 1;
const FIRST_STAGE_COLUMN = 2;

/**
 * @param {string} title
 * @param {string} description
 * @param {number} column
 * @param {number} [costNs]
 * @returns {PlanNode}
 */
function createNode(title, description, column, costNs = 0) {
  return { title, description, column, costNs, rows: 0, rowNoun: "rows", inputs: [] };
}

/**
 * Builds the nodes, links each node to its inputs, and assigns it to a column.
 * An edge that reads a stream runs in the low level and gets a node of its own.
 * @param {Plan} plan
 * @param {PlanStats} stats
 * @returns {PlanNode[]}
 */
function buildNodes(plan, { costs, hasFlowRecords }) {
  const capture = createNode("Capture", `partitioned by ${plan.partition}`, CAPTURE_COLUMN, costs.packets);
  const stages = plan.stages.map(({ query, work }, index) =>
    createNode(query, work, FIRST_STAGE_COLUMN, costs.stages[index]),
  );
  const outputs = plan.outputs.map((output, outputIndex) => {
    if (!output) return null;
    const description = output.severity ? `alert, ${output.severity}` : "rows";
    return { ...createNode(output.name, description, FIRST_STAGE_COLUMN), outputIndex };
  });

  const lowLevelNodes = [];
  for (const [index, edge] of plan.edges.entries()) {
    // A query on TRAFFIC has one edge for packets and one for flow records. Hide the second while it is unused.
    if (edge.source.startsWith("FLOW, for") && !hasFlowRecords) continue;
    const target = stages[edge.to.stage] ?? outputs[edge.to.output];
    const rows = costs.rows[index] ?? 0;
    let origin = stages[edge.from.stage];
    if (edge.from.stream) {
      origin = createNode(target.title, edge.source, LOW_LEVEL_COLUMN);
      origin.inputs.push({ from: capture });
      origin.rows = rows;
      origin.rowNoun = edge.combines ? "partials" : "rows";
      lowLevelNodes.push(origin);
    }
    origin.costNs += costs.edges[index] ?? 0;
    target.rows += rows;
    target.inputs.push({ from: origin, crossesRing: edge.crosses_ring });
    target.column = Math.max(target.column, origin.column + 1);
  }

  // All outputs share the last column.
  const outputNodes = outputs.filter(Boolean);
  const outputColumn = Math.max(FIRST_STAGE_COLUMN, ...stages.map((stage) => stage.column)) + 1;
  for (const node of outputNodes) node.column = outputColumn;
  return [capture, ...lowLevelNodes, ...stages, ...outputNodes];
}

/**
 * Returns the level of a node's topmost input, or 0 if the node has no input.
 * @param {PlanNode} node
 * @returns {number}
 */
function preferredLevel(node) {
  return node.inputs.length > 0 ? Math.min(...node.inputs.map(({ from }) => from.level)) : 0;
}

/**
 * Positions the nodes from left to right. Each node goes to its preferred level, or to the next free level below it.
 * @param {PlanNode[]} nodes
 */
function layOut(nodes) {
  const nodesByColumn = Map.groupBy(nodes, (node) => node.column);
  for (const column of [...nodesByColumn.keys()].sort((a, b) => a - b)) {
    let nextFreeLevel = 0;
    for (const node of nodesByColumn.get(column).sort((a, b) => preferredLevel(a) - preferredLevel(b))) {
      node.level = Math.max(nextFreeLevel, preferredLevel(node));
      node.x = MARGIN + column * COLUMN_PITCH;
      node.y = HEADER_HEIGHT + node.level * LEVEL_PITCH;
      nextFreeLevel = node.level + 1;
    }
  }
}

/**
 * @param {string} text
 * @param {number} maxLength
 * @returns {string}
 */
function truncate(text, maxLength) {
  return text.length > maxLength ? `${text.slice(0, maxLength - 1)}…` : text;
}

/**
 * Draws the links into a node. A link runs horizontally to the gap before the node, and curves within that gap.
 * @param {PlanNode} node
 * @returns {SVGElement[]}
 */
function drawLinks(node) {
  const endY = node.y + NODE_HEIGHT / 2;
  const controlX = node.x - COLUMN_GAP / 2;
  return node.inputs.map(({ from, crossesRing }) => {
    const startY = from.y + NODE_HEIGHT / 2;
    const straight = `M${from.x + NODE_WIDTH},${startY}H${node.x - COLUMN_GAP}`;
    const curve = `C${controlX},${startY} ${controlX},${endY} ${node.x},${endY}`;
    return svg("path", { class: crossesRing && "ring", d: straight + curve });
  });
}

/**
 * @param {PlanNode} node
 * @param {PlanStats} stats
 * @returns {string}
 */
function describeThroughput(node, { packets, rateSuffix }) {
  if (node.column === CAPTURE_COLUMN) return `${formatQuantity(packets)} packets${rateSuffix}`;
  const direction = node.column > LOW_LEVEL_COLUMN ? " in" : "";
  return `${formatQuantity(node.rows)} ${node.rowNoun}${rateSuffix}${direction}`;
}

/**
 * Draws a node with its throughput, its cost per captured packet, and a bar for its share of the total cost.
 * An output links to its rows.
 * @param {PlanNode} node
 * @param {PlanStats} stats
 * @param {number} totalCostNs
 * @param {number} selectedOutput
 * @returns {SVGElement}
 */
function drawNode(node, stats, totalCostNs, selectedOutput) {
  const isOutput = node.outputIndex !== undefined;
  // The minimum of 0.1 ns keeps an idle node from showing "0 s".
  const cost = !isOutput && stats.packets > 0 && formatDuration(Math.max(1e-10, node.costNs / stats.packets / 1e9));
  const barWidth = ((NODE_WIDTH - 2 * NODE_PADDING) * node.costNs) / totalCostNs || 0;
  const box = svg(
    "g",
    {
      class: `node ${node.outputIndex === selectedOutput ? "selected" : ""}`,
      transform: `translate(${node.x} ${node.y})`,
    },
    svg("title", {}, `${node.title}: ${node.description}`),
    svg("rect", { class: "box", width: NODE_WIDTH, height: NODE_HEIGHT, rx: 6 }),
    svg("text", { class: "title", x: NODE_PADDING, y: 18 }, truncate(node.title, MAX_TITLE_LENGTH)),
    svg("text", { x: NODE_PADDING, y: 34 }, truncate(node.description, MAX_DESCRIPTION_LENGTH)),
    svg("text", { x: NODE_PADDING, y: 49 }, describeThroughput(node, stats)),
    svg("text", { x: NODE_WIDTH - NODE_PADDING, y: 49, "text-anchor": "end" }, cost),
    svg("rect", { class: "cost-bar", x: NODE_PADDING, y: NODE_HEIGHT - 6, height: 2.5, width: barWidth }),
  );
  return isOutput ? svg("a", { href: linkTo("queries", node.title) }, box) : box;
}

/**
 * Draws the labelled zones behind the nodes, and the dashed line for the rings between the two levels.
 * @param {number} outputX The left edge of the output nodes.
 * @param {number} width
 * @param {number} height
 * @returns {SVGElement[]}
 */
function drawBackground(outputX, width, height) {
  /** @type {(left: number, right: number, label: string) => SVGElement[]} */
  const zone = (left, right, label) => [
    svg("rect", { class: "zone", x: left, width: right - left, height, rx: 6 }),
    svg("text", { x: left + MARGIN, y: HEADER_BASELINE }, label),
  ];
  const ringsX = MARGIN + FIRST_STAGE_COLUMN * COLUMN_PITCH - COLUMN_GAP / 2;
  return [
    ...zone(0, ringsX - 18, "Low level, in each pinned worker"),
    svg("line", { class: "rings", x1: ringsX, x2: ringsX, y1: 26, y2: height }),
    ...zone(ringsX + 18, outputX - COLUMN_GAP + MARGIN, "High level, in each shard"),
    ...zone(outputX - MARGIN, width, "Output"),
    svg("text", { x: ringsX, y: HEADER_BASELINE, "text-anchor": "middle" }, "Rings"),
  ];
}

/**
 * @param {Plan} plan
 * @param {PlanStats} stats
 * @param {number} selectedOutput The index of the output to highlight.
 * @returns {SVGElement}
 */
export function drawPlan(plan, stats, selectedOutput) {
  const nodes = buildNodes(plan, stats);
  layOut(nodes);
  const outputX = Math.max(...nodes.map((node) => node.x));
  const width = outputX + NODE_WIDTH + MARGIN;
  const height = Math.max(...nodes.map((node) => node.y)) + LEVEL_PITCH;
  const totalCostNs = nodes.reduce((sum, node) => sum + node.costNs, 0);
  const boxes = nodes.map((node) => drawNode(node, stats, totalCostNs, selectedOutput));
  // The diagram scales with the page only within these limits, so that its text stays legible.
  const style = { minWidth: `${0.8 * width}px`, maxWidth: `${1.15 * width}px` };
  return svg(
    "svg",
    { viewBox: `0 0 ${width} ${height}`, style },
    drawBackground(outputX, width, height),
    nodes.map(drawLinks),
    boxes,
  );
}
