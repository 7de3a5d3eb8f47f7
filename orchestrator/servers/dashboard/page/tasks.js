// The cards of a goal's overview: findings, running attempts, and the table of all tasks.

import { buildCheckUrl, buildCurrentUrl, getPageCount } from "./api.js";
import { renderBadge, renderCard, renderCommit, renderEmptyState, renderMoreLink, renderReview, renderSearchBox, renderStatus, renderTable, renderTabs, renderText } from "./components.js";
import { createPlaceholder, h } from "./dom.js";
import { formatCompact, formatCost, formatDuration, formatInteger, getDurationSeconds, sumBy } from "./numbers.js";

const PAGE_SIZE = 100;
const MAX_DISPLAYED_FAILURES = 5;
const MAX_DISPLAYED_QUEUE_ITEMS = 12;
const IDLE_WARNING_SECONDS = 120;

const renderTaskLink = (task) => h("a", { href: task.href }, task.handle);

/** Describe how the verify command failed before `run` changed anything. Return null if it did not fail. */
export function renderBaseFailure(goal, run) {
  if (!run.base || run.base.is_green) return null;
  const outputLink = run.base_check && [" ", h("a", { href: buildCheckUrl(goal.name, run.id, run.base_check) }, "See the output")];
  return h("li", renderBadge("failing base", "warning"), h("span", `Run ${run.id} started from `, renderCommit(run.base.commit), ", where verify ", renderText(run.base.summary), ".", outputLink));
}

export function renderFindings(goal) {
  const failedTasks = goal.tasks.filter((task) => ["failed", "blocked"].includes(task.phase));
  const pauses = Object.entries(goal.resume_times_by_agent).filter(([, resumeTime]) => resumeTime > goal.now);
  const lastGradedRun = goal.runs.findLast((run) => run.base && run.has_workers);
  const baseFailure = goal.status !== "met" && lastGradedRun && renderBaseFailure(goal, lastGradedRun);
  const problems = [
    baseFailure,
    ...pauses.map(([agent, resumeTime]) =>
      h("li", renderBadge("paused", "warning"), h("span", h("code", agent), ` is rate limited, and resumes in ${formatDuration(resumeTime - goal.now)}`)),
    ),
    ...failedTasks.slice(0, MAX_DISPLAYED_FAILURES).map((task) => h("li", renderStatus(task.state), renderTaskLink(task), h("span.truncate", renderText(task.reason)))),
  ].filter(Boolean);
  const failureCount = failedTasks.length > MAX_DISPLAYED_FAILURES && h("span.aside", `${MAX_DISPLAYED_FAILURES} of ${formatInteger(failedTasks.length)}`);
  return [
    problems.length ? renderCard(["Problems", failureCount], h("ul.plain-list", problems)) : createPlaceholder(),
    goal.review ? renderCard("Review of the whole result", renderReview(goal.review)) : createPlaceholder(),
  ];
}

export function renderRunningAttempts(goal) {
  if (goal.status !== "running" || goal.startup_phase) return createPlaceholder();
  const rows = goal.running_attempts
    .filter((attempt) => goal.tasksById.has(attempt.task))
    .sort((left, right) => left.slot - right.slot)
    .map((attempt) => {
      const task = goal.tasksById.get(attempt.task);
      const idleSeconds = attempt.acted && goal.now - attempt.acted;
      const idleWarning = idleSeconds > IDLE_WARNING_SECONDS && [renderBadge(`idle ${formatDuration(idleSeconds)}`, "warning"), " "];
      return [
        h("span.muted", attempt.slot),
        renderTaskLink(task),
        h("span.truncate", idleWarning, attempt.action || h("span.muted", task.title)),
        attempt.number,
        formatDuration(getDurationSeconds(attempt, goal.now)),
        formatCompact(task.tokens),
        formatCost(task.cost_usd),
      ];
    });
  const queueItems = [...new Set(goal.queued_task_ids)]
    .slice(0, MAX_DISPLAYED_QUEUE_ITEMS)
    .map((id) => renderBadge(goal.verifying_task_ids.includes(id) ? `${goal.getHandle(id)} · verifying` : goal.getHandle(id), "pending"));
  return renderCard(
    ["Running", h("span.aside.merge-train", queueItems.length ? ["Merge train", queueItems] : "The merge train is empty")],
    rows.length ? renderTable(["Slot", "Task", "Last action", ">Attempt", ">Time", ">Tokens", ">Cost"], rows) : renderEmptyState("No agent is running."),
  );
}

function renderTaskRow(task) {
  const queuedBadges = task.queued_commands.map(({ action }) => [" ", renderBadge(`${action} queued`, "pending")]);
  const detail = task.reason ?? (task.proof_tests.join(", ") || task.proofs.join("; "));
  return [
    renderStatus(task.phase),
    [h("a", { href: task.href }, renderText(task.title)), queuedBadges, h("small.truncate", task.handle, detail && " · ", renderText(detail))],
    task.proof_level ? renderStatus(task.proof_level) : "–",
    task.attempt_count || "–",
    task.attempt_count ? formatDuration(task.seconds) : "–",
    formatCompact(task.tokens),
    formatCost(task.cost_usd),
    task.commit ? renderCommit(task.commit) : "–",
  ];
}

export function renderTaskTable(goal, query) {
  const searchText = (query.q ?? "").toLowerCase();
  const matches = goal.tasks.filter(
    (task) => (!query.phase || [task.phase, task.proof_level].includes(query.phase)) && `${task.id} ${task.handle} ${task.title}`.toLowerCase().includes(searchText),
  );
  const rows = matches.slice(0, getPageCount(query) * PAGE_SIZE).map(renderTaskRow);
  const filters = [["", goal.tasks.length], ...goal.phaseCounts, ["unproved", sumBy(goal.tasks, (task) => task.proof_level === "unproved")]]
    .filter(([phase, count]) => count || !phase)
    .map(([phase, count]) => [`${phase || "all"} ${formatInteger(count)}`, buildCurrentUrl({ phase, pages: null }), phase === (query.phase ?? "")]);
  const columns = ["State", "Task", "Proof", ">Attempts", ">Time", ">Tokens", ">Cost", ">Commit"];
  return renderCard(
    ["Tasks", renderTabs("States", filters, "chips"), renderSearchBox("Find a task", query.q)],
    rows.length ? h(".task-table", renderTable(columns, rows)) : renderEmptyState(goal.tasks.length ? "No task matches." : "The goal has no tasks yet."),
    matches.length > rows.length && renderMoreLink(query, `Show more of the ${formatInteger(matches.length)}`),
  );
}
