// A goal's dependency graph. Each task is in a column to the right of all its dependencies.

import { getVariant, renderCard, renderEmptyState } from "./components.js";
import { h, svg } from "./dom.js";
import { findMax, formatCount, sumBy } from "./numbers.js";

// In pixels.
const NODE_WIDTH = 190;
const NODE_HEIGHT = 44;
const COLUMN_WIDTH = 246;
const ROW_HEIGHT = 56;
const MARGIN = 8;

const truncateText = (text, maxLength) => (text.length > maxLength ? `${text.slice(0, maxLength - 1)}…` : text);

/** Return a node for each task, with its `dependencies` and its coordinates `x` and `y`. */
function layOutNodes(tasks) {
  const nodes = tasks.map((task) => ({ task, column: 0, dependants: [] }));
  const nodesById = new Map(nodes.map((node) => [node.task.id, node]));
  for (const node of nodes) {
    node.dependencies = node.task.after.map((id) => nodesById.get(id)).filter(Boolean);
    node.inDegree = node.dependencies.length;
    for (const dependency of node.dependencies) dependency.dependants.push(node);
  }
  // Kahn's topological sort. The loop also visits the nodes that it appends.
  const queue = nodes.filter((node) => !node.inDegree);
  for (const node of queue) {
    for (const dependant of node.dependants) {
      dependant.column = Math.max(dependant.column, node.column + 1);
      if (!--dependant.inDegree) queue.push(dependant);
    }
  }
  const columns = [];
  for (const node of nodes) (columns[node.column] ??= []).push(node);
  columns.forEach((column) => {
    // The mean row of a node's dependencies keeps edges short, with few crossings.
    for (const node of column) node.preferredRow = sumBy(node.dependencies, (dependency) => dependency.row ?? 0) / (node.dependencies.length || 1);
    const nodesByPreferredRow = Map.groupBy(column, (node) => node.preferredRow);
    let nextFreeRow = 0;
    for (const node of column.sort((left, right) => left.preferredRow - right.preferredRow)) {
      const tieCount = nodesByPreferredRow.get(node.preferredRow).length;
      node.row = Math.max(nextFreeRow, node.preferredRow - (tieCount - 1) / 2);
      nextFreeRow = node.row + 1;
      [node.x, node.y] = [MARGIN + node.column * COLUMN_WIDTH, MARGIN + node.row * ROW_HEIGHT];
    }
  });
  return nodes;
}

function renderGraph(nodes) {
  const size = { width: findMax(nodes, (node) => node.x) + NODE_WIDTH + MARGIN, height: findMax(nodes, (node) => node.y) + NODE_HEIGHT + MARGIN };
  const edges = nodes.map((node) => node.dependencies.map((dependency) => renderEdge(dependency, node)));
  return h(".scroll.graph", svg("svg", size, svg("g", edges), nodes.map(renderNode)));
}

function renderEdge(source, target) {
  const [startX, startY, endY] = [source.x + NODE_WIDTH, source.y + NODE_HEIGHT / 2, target.y + NODE_HEIGHT / 2];
  const controlOffset = (COLUMN_WIDTH - NODE_WIDTH) * 0.6;
  const curve = `M${startX} ${startY}C${startX + controlOffset} ${startY} ${target.x - controlOffset} ${endY} ${target.x - 2} ${endY}`;
  const arrowhead = "m-5 -4l5 4l-5 4";
  return svg("path.edge", { d: curve + arrowhead });
}

function renderNode({ x, y, task }) {
  const note = task.attempt_count > 1 ? `${task.phase} · ${formatCount(task.attempt_count, "attempt")}` : task.phase;
  return svg(
    `a.node.${getVariant(task.phase)}`,
    { href: task.href },
    svg("title", task.title),
    svg("rect", { x, y, width: NODE_WIDTH, height: NODE_HEIGHT, rx: 7 }),
    svg("text", { x: x + 11, y: y + 19 }, truncateText(task.handle, 23)),
    svg("text.note", { x: x + 11, y: y + 35 }, truncateText(note, 28)),
  );
}

export function renderTaskGraph(goal) {
  const dependencyIds = new Set(goal.tasks.flatMap((task) => task.after));
  const hasEdge = (task) => task.after.length > 0 || dependencyIds.has(task.id);
  const nodes = layOutNodes(goal.tasks.filter(hasEdge));
  const independentTasks = goal.tasks.filter((task) => !hasEdge(task));
  const renderChip = (task) => h(`a.badge.${getVariant(task.phase)}`, { href: task.href, title: task.title }, `${task.handle} · ${task.phase}`);
  return [
    renderCard("Dependencies", nodes.length ? renderGraph(nodes) : renderEmptyState("No task has an `after:` line, so all can start at once.")),
    independentTasks.length > 0 && renderCard("Independent tasks", h(".tag-list", independentTasks.map(renderChip))),
  ];
}
