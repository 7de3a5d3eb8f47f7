// A goal's cost and token usage in all of its runs, by role and by task.

import { renderCard, renderEmptyState, renderMeter, renderTable, renderText } from "./components.js";
import { h } from "./dom.js";
import { formatCompact, formatCost, sumBy } from "./numbers.js";

const MAX_DISPLAYED_TASKS = 30;

export function renderCosts(goal) {
  const usageByRole = Object.entries(goal.usage_by_role);
  if (!usageByRole.length) return h(".card", renderEmptyState("No usage has been reported. An agent reports its usage when its attempt ends."));
  const getAmount = (usage) => (goal.cost_usd ? usage.cost_usd : usage.tokens);
  const renderCells = (usage, maxAmount, variant) => [renderMeter(getAmount(usage), maxAmount, variant), formatCompact(usage.tokens), formatCost(usage.cost_usd)];
  const totalAmount = sumBy(usageByRole, ([, usage]) => getAmount(usage));
  const topTasks = goal.tasks.filter(getAmount).sort((left, right) => getAmount(right) - getAmount(left)).slice(0, MAX_DISPLAYED_TASKS);
  const roleRows = [
    ...usageByRole.map(([role, usage]) => [role, ...renderCells(usage, totalAmount)]),
    [h("span.muted", "of which rejected attempts"), ...renderCells(goal.rejected_usage, totalAmount, "danger")],
  ];
  const taskRows = topTasks.map((task) => [h("a", { href: task.href }, renderText(task.title)), task.attempt_count, ...renderCells(task, getAmount(topTasks[0]))]);
  return [
    renderCard("By role", renderTable(["Role", "Share", ">Tokens", ">Cost"], roleRows)),
    renderCard("Most expensive tasks", renderTable(["Task", ">Attempts", "Relative cost", ">Tokens", ">Cost"], taskRows)),
  ];
}
