// The list of goals, and one goal's page with its tabs.

import { renderGoalActions } from "./actions.js";
import { buildCurrentUrl, buildGoalUrl, buildTaskUrl, fetchJson } from "./api.js";
import { renderCheckPage } from "./check.js";
import {
  getVariant, renderBadge, renderCard, renderCommand, renderEmptyState, renderHeading, renderMeter, renderStat, renderStatus, renderTable, renderTabs,
  renderText,
} from "./components.js";
import { renderCosts } from "./costs.js";
import { renderDiffViewer } from "./diff.js";
import { createPlaceholder, h } from "./dom.js";
import { renderTaskGraph } from "./graph.js";
import { renderInbox, renderTeamRequests } from "./inbox.js";
import { renderMetricChart } from "./metric.js";
import { formatCompact, formatCost, formatCount, formatDate, formatDuration, formatInteger, formatPercent, getDurationSeconds, sumBy } from "./numbers.js";
import { renderRuns } from "./runs.js";
import { renderTaskPage } from "./task.js";
import { renderFindings, renderRunningAttempts, renderTaskTable } from "./tasks.js";

// A task's phase is its state, or a more specific one while it is open or blocked.
const PHASES = ["done", "landed", "in the merge train", "running", "waiting", "failed", "blocked", "rejected", "skipped", "open"];
let cachedGoal = {};

export async function renderPage({ query, isPoll }) {
  if (!query.goal) return renderGoalList(await fetchJson("goals"), query);
  const previousGoal = cachedGoal.name === query.goal ? cachedGoal : {};
  // The response has only timing fields, and no `tasks`, if the requested `version` is current.
  const response = await fetchJson("goal", { goal: query.goal, version: previousGoal.version });
  const goal = (cachedGoal = response.tasks ? parseGoal(response) : { ...previousGoal, ...response });
  if (isPoll && !response.tasks && goal.status !== "running") return null;
  if (query.check) return renderCheckPage(goal, query);
  if (query.task) return renderTaskPage(goal, query);
  const waitingTasks = goal.tasks.filter((task) => task.request);
  const views = {
    Overview: () => [
      renderOutcome(goal),
      renderInbox(waitingTasks.map((task) => [goal, task]), query) ?? createPlaceholder(),
      renderStats(goal),
      goal.metric ? renderMetricChart(goal) : createPlaceholder(),
      renderFindings(goal),
      renderRunningAttempts(goal),
      renderTaskTable(goal, query),
    ],
    Changes: () => renderDiffViewer(goal, {}, { emptyMessage: goal.result === "empty" ? "Nothing has landed yet." : "The result's commits no longer exist." }),
    Runs: () => renderRuns(goal, query),
    Graph: () => renderTaskGraph(goal),
    Cost: () => renderCosts(goal),
  };
  const currentView = Object.hasOwn(views, query.view) ? query.view : "Overview";
  const renderTabLabel = (name) => [name, name === "Overview" && waitingTasks.length > 0 && [" ", renderBadge(`${waitingTasks.length} waiting`, "warning")]];
  return [
    renderHeading(renderText(goal.title), renderGoalStatus(goal), renderGoalActions(goal)),
    h("p.subtitle", h("code", goal.path), " → ", h("code", goal.branch)),
    renderTabs("Views", Object.keys(views).map((name) => [renderTabLabel(name), buildCurrentUrl({ view: name, pages: null }), name === currentView])),
    await views[currentView](),
  ];
}

const renderGoalStatus = (goal) => h("span.tag-list", renderStatus(goal.status), ["merged", "lost"].includes(goal.result) && renderStatus(goal.result));

function renderGoalList({ goals, team_requests: teamRequests }, query) {
  if (!goals.length) return [renderHeading("Goals"), renderTeamRequests(teamRequests), h(".card", renderEmptyState("No goal has been run here. Start one with `fan goal.md`."))];
  const rows = goals.map((goal) => [
    renderGoalStatus(goal),
    [h("a", { href: buildGoalUrl(goal.name) }, renderText(goal.title)), h("small", goal.path, " · ", renderText(goal.reason ?? goal.branch))],
    [renderMeter(goal.done_count, goal.task_count, "success"), h("span.muted", `${formatInteger(goal.done_count)} of ${formatInteger(goal.task_count)} done`)],
    goal.run_count,
    formatDate(goal.last_run_time),
    formatCompact(goal.tokens),
    formatCost(goal.cost_usd),
  ]);
  const inbox = renderInbox(goals.flatMap((goal) => goal.waiting_tasks.map((task) => [goal, task])), query);
  return [
    renderHeading("Goals"),
    inbox ?? renderCard("Inbox", h("p.muted", "No task is waiting for you.")),
    renderTeamRequests(teamRequests),
    h(".card.goal-table", renderTable(["State", "Goal", "Progress", ">Runs", ">Last run", ">Tokens", ">Cost"], rows)),
  ];
}

/** Set each task's `phase` and `href`, add its running attempts' tokens, and return `goal` with its non-zero `phaseCounts`. */
function parseGoal(goal) {
  const queuedTaskIds = new Set(goal.queued_task_ids);
  const runningTaskIds = new Set(goal.running_attempts.map((attempt) => attempt.task));
  for (const task of goal.tasks) {
    task.phase = runningTaskIds.has(task.id) ? "running" : queuedTaskIds.has(task.id) ? "in the merge train" : task.request ? "waiting" : task.state;
    task.href = buildTaskUrl(goal.name, task.id);
  }
  const tasksById = new Map(goal.tasks.map((task) => [task.id, task]));
  for (const attempt of goal.running_attempts) if (tasksById.has(attempt.task)) tasksById.get(attempt.task).tokens += attempt.tokens;
  const phaseCounts = PHASES.map((phase) => [phase, sumBy(goal.tasks, (task) => task.phase === phase)]);
  return { ...goal, tasksById, getHandle: (id) => tasksById.get(id)?.handle ?? id, phaseCounts: phaseCounts.filter(([, count]) => count) };
}

function renderOutcome(goal) {
  if (goal.status === "running") return h("p.outcome", { hidden: "" });
  const message = [goal.status === "met" ? "The goal is met." : `Not met: ${goal.reason}.`, ...goal.notes].join(" ");
  const variant = goal.status === "met" ? "success" : goal.tasks.some((task) => task.request) ? "warning" : "danger";
  return h(`p.outcome.${variant}`, renderText(message), goal.next_command && [" Next: ", renderCommand(goal.next_command)]);
}

function renderStats(goal) {
  const progress = goal.startup_phase ?? `${formatInteger(goal.done_count)} of ${formatInteger(goal.task_count)} done`;
  const remainingSeconds = goal.remaining_seconds && (goal.remaining_seconds < 60 ? Math.ceil(goal.remaining_seconds / 5) * 5 : Math.round(goal.remaining_seconds / 60) * 60);
  const meterSegments = goal.phaseCounts.map(([phase, count]) => h(`i.${getVariant(phase)}`, { style: { width: formatPercent(count, goal.task_count) } }));
  const proofCounts = ["tested", "reviewed", "unproved"].map((level) => [level, sumBy(goal.tasks, (task) => task.proof_level === level)]);
  const counts = [...proofCounts, ...goal.phaseCounts.filter(([phase]) => phase !== "done")].filter(([, count]) => count);
  const totalSeconds = sumBy(goal.runs, (run) => getDurationSeconds(run, goal.now));
  return h(
    ".stats",
    h(".stat.wide", h("span", "Progress"), h("strong", progress), h(".meter", meterSegments), h("small", counts.map(([label, count]) => `${formatInteger(count)} ${label}`).join(" · "))),
    renderStat("Time", formatDuration(totalSeconds), remainingSeconds ? `about ${formatDuration(remainingSeconds)} left` : `in ${formatCount(goal.runs.length, "run")}`),
    renderStat("Attempts", formatInteger(goal.attempt_count), `${formatInteger(goal.rejected_attempt_count)} rejected`),
    goal.cost_usd
      ? renderStat("Cost", formatCost(goal.cost_usd), `${formatCompact(goal.tokens)} tokens`)
      : renderStat("Tokens", formatCompact(goal.tokens), "no cost reported"),
  );
}
