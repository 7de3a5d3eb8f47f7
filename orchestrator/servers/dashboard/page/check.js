// A check's command, result and output: as a summary, and as a page.

import { buildCheckUrl, buildGoalUrl, fetchVersionedJson, getPageCount } from "./api.js";
import { getVariant, renderBadge, renderBreadcrumb, renderCommit, renderHeading } from "./components.js";
import { h } from "./dom.js";
import { formatDuration, getDurationSeconds } from "./numbers.js";
import { renderLog } from "./output.js";

/** A check with no end is running only if its run is. */
export function getCheckStatus(check, isRunActive) {
  if (check.is_green === null) return !check.ended && isRunActive ? "running" : "stopped";
  return check.is_green ? "passed" : "failed";
}

/** A control is neither good nor bad news in itself: a new test is expected to fail on the old code. */
export const getCheckVariant = (check, status) => (check.control && status !== "running" ? "neutral" : getVariant(status));
const renderCheckStatus = (check, status) => renderBadge(check.control ? `control ${status}` : status, getCheckVariant(check, status));
const CONTROL_NOTE = "A control has only part of the change, such as the new tests on the old code, where they should fail. ";

const isRunActive = (goal, runId) => goal.runs.some((run) => run.id === runId && run.status === "running");

export function renderCheckSummary(goal, check, isOpen = false) {
  return h(
    "details.check",
    { open: isOpen && "", "data-key": `${check.run} ${check.number}` },
    h(
      "summary",
      renderCheckStatus(check, getCheckStatus(check, isRunActive(goal, check.run))),
      h("code", check.command),
      h("span.aside", check.reused ? "cached" : check.ended && formatDuration(getDurationSeconds(check))),
    ),
    h("pre", { tabindex: 0 }, check.output || h("span.muted", "No output was recorded.")),
    h("small", check.control && CONTROL_NOTE, h("a", { href: buildCheckUrl(goal.name, check.run, check.number) }, "Full output")),
  );
}

export async function renderCheckPage(goal, query) {
  const isActive = isRunActive(goal, Number(query.run));
  const check = await fetchVersionedJson("check", { run: query.run, check: query.check, pages: getPageCount(query) }, isActive ? goal.now : goal.version);
  const status = getCheckStatus(check, isActive);
  const task = goal.tasksById.get(check.task);
  const duration = (check.ended || status === "running") && ` · ${formatDuration(getDurationSeconds(check, goal.now))}`;
  return [
    renderBreadcrumb(`${goal.title}, run ${check.run}`, buildGoalUrl(goal.name, { view: "Runs", run: check.run })),
    renderHeading(`Check ${check.number}`, renderCheckStatus(check, status)),
    h("p.subtitle", task ? ["A candidate of ", h("a", { href: task.href }, task.handle)] : "The branch", " at ", renderCommit(check.commit), check.reused ? " · from the check cache" : duration),
    h(
      "section.card",
      h("pre.command-line", check.command),
      renderLog(check, query, status === "running" ? "No output yet." : "No output."),
      h("small.footnote", check.control && CONTROL_NOTE, check.is_excerpt ? "The log is not on disk, so this is the journal's excerpt." : ["The log is ", h("code", check.log)]),
    ),
  ];
}
