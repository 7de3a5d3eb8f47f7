// A run's timeline: attempts by slot, checks by lane, and their utilization.

import { buildCheckUrl, buildCurrentUrl, buildTaskUrl } from "./api.js";
import { getCheckStatus, getCheckVariant } from "./check.js";
import { formatStatus, renderCard, renderTabs, SUPERSEDED_VERDICT } from "./components.js";
import { h } from "./dom.js";
import { findMax, formatDuration, formatPercent, getDurationSeconds, sumBy } from "./numbers.js";

const TICK_INTERVALS_SECONDS = [0.1, 0.2, 0.5, 1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 14400, 43200, 86400];
const ZOOM_LEVELS = [1, 4, 16];
const MIN_LABELLED_BAR_WIDTH = 0.025; // as a fraction of the visible width
const MAX_FOCUSABLE_BARS = 50;
const LEGEND_LABELS = { success: "landed", danger: "rejected", warning: "waiting for you", active: "running", pending: "in the merge train", neutral: "stopped" };

function getAttemptVariant(attempt, task) {
  if (!attempt.ended) return "active";
  if (task?.request && attempt.number === task.attempt_count) return "warning";
  if (attempt.verdict) return { landed: "success", [SUPERSEDED_VERDICT]: "neutral" }[attempt.verdict] ?? "danger";
  return task?.phase === "in the merge train" && attempt.ending === "finished" ? "pending" : "neutral";
}

export function renderTimeline(goal, runFields, query) {
  const run = { ...runFields, now: runFields.ended ?? goal.now };
  const totalSeconds = Math.max(run.now - run.started, 0.1);
  const zoom = ZOOM_LEVELS.find((level) => level === Number(query.zoom)) ?? 1;
  const attempts = run.attempts.map((attempt) => ({ ...attempt, variant: getAttemptVariant(attempt, goal.tasksById.get(attempt.task)) }));

  function renderBar(item, variant, href, label, description) {
    const seconds = getDurationSeconds(item, run.now);
    const style = { left: formatPercent(item.started - run.started, totalSeconds), width: formatPercent(seconds, totalSeconds) };
    // Thousands of bars would fill the tab order. The tasks' pages have the same links.
    const properties = { style, href, tabindex: attempts.length + run.checks.length > MAX_FOCUSABLE_BARS && -1, title: `${label}: ${description}, ${formatDuration(seconds)}` };
    return h(`a.bar.${variant}`, properties, (zoom * seconds) / totalSeconds > MIN_LABELLED_BAR_WIDTH && label);
  }

  const barsBySlot = Array.from({ length: findMax(attempts, (attempt) => attempt.slot) }, () => []);
  for (const attempt of attempts) {
    const href = goal.tasksById.has(attempt.task) && buildTaskUrl(goal.name, attempt.task, { attempt: attempt.number });
    const description = `attempt ${attempt.number}, ${formatStatus(attempt.verdict ?? attempt.ending ?? "running")}`;
    barsBySlot[attempt.slot - 1].push(renderBar(attempt, attempt.variant, href, goal.getHandle(attempt.task), description));
  }
  const barsByLane = Array.from({ length: findMax(run.checks, (check) => check.lane) }, () => []);
  for (const check of run.checks) {
    const status = getCheckStatus(check, run.status === "running");
    barsByLane[check.lane - 1].push(renderBar(check, getCheckVariant(check, status), buildCheckUrl(goal.name, run.id, check.number), goal.getHandle(check.task) ?? "the branch", `${check.control ? "control" : "verify"} ${status}`));
  }
  const tickSeconds = TICK_INTERVALS_SECONDS.find((interval) => totalSeconds / interval <= 9 * zoom) ?? totalSeconds;
  const ticks = Array.from({ length: Math.ceil((totalSeconds * (1 - 0.03 / zoom)) / tickSeconds) }, (_, index) =>
    h("span", { style: { left: formatPercent(index * tickSeconds, totalSeconds) } }, formatDuration(index * tickSeconds)),
  );
  const renderRows = (label, barsByRow) =>
    h("div", barsByRow.map((bars, index) => h(`.row.${label.toLowerCase()}`, h("b", `${label} ${index + 1}`), h(".track", bars))));
  return renderCard(
    [`Timeline of run ${run.id}`, renderTabs("Zoom", ZOOM_LEVELS.map((level) => [`${level}×`, buildCurrentUrl({ zoom: level }), level === zoom]), "chips")],
    h(
      ".scroll",
      { tabindex: 0, role: "group", "aria-label": "Slots and lanes over time" },
      h(".timeline", { style: { width: `${zoom * 100}%` } }, h(".row.axis", h("b"), h(".track", ticks)), renderRows("Slot", barsBySlot), renderRows("Lane", barsByLane)),
    ),
    renderLegend(run, attempts, totalSeconds),
  );
}

function renderLegend(run, attempts, totalSeconds) {
  const sumDurations = (items) => sumBy(items, (item) => getDurationSeconds(item, run.now));
  const entries = Object.entries(LEGEND_LABELS)
    .map(([variant, label]) => [variant, label, sumDurations(attempts.filter((attempt) => attempt.variant === variant))])
    .filter(([, , seconds]) => seconds);
  const formatUtilization = (items, capacity) => `${Math.round((100 * sumDurations(items)) / (totalSeconds * Math.max(1, capacity)))}% busy`;
  const gradedAttempts = attempts.filter((attempt) => attempt.decided && attempt.ended);
  const verdictLatency =
    gradedAttempts.length > 0 && ` · ${formatDuration(sumBy(gradedAttempts, (attempt) => attempt.decided - attempt.ended) / gradedAttempts.length)} to a verdict`;
  return h(
    "p.legend",
    entries.map(([variant, label, seconds]) => h("span", h(`i.${variant}`), `${label} `, h("b", formatDuration(seconds)))),
    h("span.aside", `slots ${formatUtilization(attempts, run.worker_count)} · lanes ${formatUtilization(run.checks, run.lane_count)}`, verdictLatency),
  );
}
