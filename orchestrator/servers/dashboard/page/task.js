// One task's page: its proof and its change, and each attempt's verdict, output, checks and prompt.

import { renderTaskActions } from "./actions.js";
import { buildCurrentUrl, buildGoalUrl, fetchVersionedJson, getPageCount } from "./api.js";
import { renderCheckSummary } from "./check.js";
import {
  renderBadge, renderBreadcrumb, renderCard, renderCommand, renderCommit, renderEmptyState, renderExplanation, renderHeading, renderReview, renderStatus,
  renderTabs, renderText,
} from "./components.js";
import { renderDiffViewer } from "./diff.js";
import { h } from "./dom.js";
import { renderQueuedCommands, renderRequest } from "./inbox.js";
import { formatCompact, formatCost, formatCount, formatDuration, getDurationSeconds } from "./numbers.js";
import { renderLog, renderTranscript } from "./output.js";

const PROOF_DESCRIPTIONS = {
  tested: "A test or the task's own check fails without this change, and passes with it.",
  reviewed: "No test shows that the task is done. A reviewer or you approved it.",
  unproved: "Nothing that passed before fails, but no test or review shows that the task is done. Read the change.",
};
const METRIC_PROOF_DESCRIPTION = "The goal's metric measurably improved, or a check fails without this change and passes with it.";
const MAX_DISPLAYED_TESTS = 5;

const joinElements = (elements, separator) => elements.flatMap((element, index) => (index ? [separator, element] : [element]));

export async function renderTaskPage(goal, query) {
  const details = await fetchVersionedJson("task", { goal: goal.name, task: query.task }, goal.version);
  const task = { ...goal.tasksById.get(query.task), ...details };
  const hasSummary = task.phase !== "running" && Boolean(task.commit || task.request || task.state === "rejected" || !task.attempts.length);
  const currentAttempt = task.attempts.findLast(({ number }) => number === Number(query.attempt)) ?? (hasSummary ? null : task.attempts.at(-1));
  const resetQuery = { part: null, pages: null, raw: null };
  const tabs = task.attempts.map((attempt) => [
    [`Attempt ${attempt.number} `, attempt.verdict === "landed" ? renderBadge("landed", "success") : renderStatus(attempt.verdict ?? attempt.ending)],
    buildCurrentUrl({ attempt: attempt.number, ...resetQuery }),
    attempt === currentAttempt,
  ]);
  if (hasSummary) tabs.unshift(["Summary", buildCurrentUrl({ attempt: null, ...resetQuery }), !currentAttempt]);
  return [
    renderBreadcrumb(goal.title, buildGoalUrl(goal.name), renderPager(goal, task)),
    renderHeading(renderText(task.title), renderStatus(task.phase), renderTaskActions(goal, task)),
    renderSubtitle(goal, task),
    h(".notices", renderState(task), renderQueuedCommands(goal, task)),
    renderTabs("Attempts", tabs),
    currentAttempt ? await renderAttempt(goal, task, currentAttempt, query) : await renderSummary(goal, task),
  ];
}

function renderPager(goal, task) {
  const index = goal.tasks.findIndex(({ id }) => id === task.id);
  const renderLink = (other, label, key) => (other ? h("a", { href: other.href, title: `${other.title} (${key})`, "aria-keyshortcuts": key }, label) : h("span.muted", label));
  return h("span.pager", renderLink(goal.tasks[index - 1], "Previous", "["), h("span.muted", `${index + 1} of ${goal.tasks.length}`), renderLink(goal.tasks[index + 1], "Next", "]"));
}

function renderSubtitle(goal, task) {
  const renderLinks = (label, tasks) => tasks.length > 0 && [label, joinElements(tasks.map(({ href, handle }) => h("a", { href }, handle)), ", ")];
  const parts = [
    task.handle,
    task.commit && renderCommit(task.commit),
    task.cost_usd ? formatCost(task.cost_usd) : task.tokens && `${formatCompact(task.tokens)} tokens`,
    renderLinks("depends on ", task.after.map((id) => goal.tasksById.get(id)).filter(Boolean)),
    renderLinks("needed by ", goal.tasks.filter((other) => other.after.includes(task.id))),
  ];
  return h("p.subtitle", joinElements(parts.filter(Boolean), " · "));
}

function renderState(task) {
  if (task.request) return h("section.card.inbox", h(".heading", h("h2", "Waiting for you"), renderStatus(task.request.kind)), renderRequest(task.request));
  if (!task.reason) return null;
  const canRetry = ["failed", "blocked", "rejected"].includes(task.phase) && !task.queued_commands.length;
  return h(`p.outcome.${canRetry ? "danger" : "pending"}`, h("b", `${task.state}: `), renderText(task.reason), canRetry && [". To retry in a terminal: ", renderCommand(task.retry_command)]);
}

async function renderSummary(goal, task) {
  if (!task.commit && !task.attempts.length) {
    const message = task.state === "done" ? "This task's box was ticked outside a run, so it has no commit or attempt." : "No agent has worked on this task.";
    return h(".card", renderEmptyState(message));
  }
  const quotes = [renderExplanation(task.explanation), task.review && renderReview(task.review)].filter(Boolean);
  return [
    h(".columns.evidence", task.proof_level && renderProof(goal, task), quotes.length > 0 && h("section.card", quotes)),
    await renderDiffViewer(goal, { task: task.id }, { flaggedPaths: task.request?.paths, emptyMessage: "The task has no saved work." }),
  ];
}

function renderProof(goal, task) {
  const renderTests = (names) => h("ul.plain-list.tests", names.map((name) => h("li", h("code", name))));
  const hiddenTests = task.proof_tests.slice(MAX_DISPLAYED_TESTS);
  return renderCard(
    ["Proof", renderStatus(task.proof_level)],
    h("p", goal.metric && task.proof_level === "tested" ? METRIC_PROOF_DESCRIPTION : PROOF_DESCRIPTIONS[task.proof_level]),
    task.proof_tests.length > 0 && renderTests(task.proof_tests.slice(0, MAX_DISPLAYED_TESTS)),
    hiddenTests.length > 0 && h("details", h("summary.muted", `${formatCount(hiddenTests.length, "more test")}`), renderTests(hiddenTests)),
    task.proof_checks.map((check) => renderCheckSummary(goal, check, task.proof_checks.length === 1)),
    h("small.footnote", renderText(task.proofs.join("; "))),
  );
}

async function renderAttempt(goal, task, attempt, query) {
  const selector = { task: task.id, attempt: attempt.number };
  const isRunning = attempt.ending === "running";
  const lastFailedCheck = attempt.checks.findLast((check) => check.is_green === false && !check.control);
  const parts = {
    Evidence: attempt.evidence && (() => h(".card", h("pre", { tabindex: 0, "aria-label": "Evidence" }, attempt.evidence))),
    Output: () => renderOutput(goal, attempt, query),
    Diff: () => renderDiffViewer(goal, selector, { isLive: isRunning, emptyMessage: isRunning ? "The attempt's files are not on this machine yet." : "`loomwork clean` has removed this snapshot." }),
    Checks: attempt.checks.length + attempt.reviews.length > 0 &&
      (() => h(".card", attempt.checks.map((check) => renderCheckSummary(goal, check, check === lastFailedCheck)), attempt.reviews.map((review) => renderReview(review)))),
    Prompt: async () => {
      const { text } = await fetchVersionedJson("prompt", { goal: goal.name, ...selector }, isRunning ? goal.now : goal.version);
      return h(".card", text ? h("pre", { tabindex: 0, "aria-label": "Prompt" }, text) : renderEmptyState(describeMissingFile("prompt", isRunning)));
    },
  };
  const partNames = Object.keys(parts).filter((name) => parts[name]);
  const currentPart = partNames.includes(query.part) ? query.part : partNames[0];
  const partTabs = partNames.map((name) => [name, buildCurrentUrl({ attempt: attempt.number, part: name, pages: null }), name === currentPart]);
  const summary = [
    h("a", { href: buildGoalUrl(goal.name, { view: "Runs", run: attempt.run }) }, `run ${attempt.run}`),
    attempt.ending,
    formatDuration(getDurationSeconds(attempt, goal.now)),
    attempt.tokens && `${formatCompact(attempt.tokens)} tokens`,
    attempt.cost_usd && formatCost(attempt.cost_usd),
  ];
  return [
    h(".heading", renderTabs("Parts", partTabs, "chips"), h("span.aside", joinElements(summary.filter(Boolean), " · "))),
    h("p.outcome.danger", attempt.reason !== task.reason && renderText(attempt.reason)),
    h("div.part", { "data-key": `${attempt.number} ${currentPart}` }, await parts[currentPart]()),
    h("small.footnote", "Agent ", h("code", attempt.agent), " · files in ", h("code", attempt.folder)),
  ];
}

const describeMissingFile = (name, isRunning) => (isRunning ? `No ${name} yet.` : `There is no ${name}, or \`loomwork clean\` has removed it.`);

async function renderOutput(goal, attempt, query) {
  const isRunning = attempt.ending === "running";
  const request = { goal: goal.name, task: attempt.task, attempt: attempt.number, pages: getPageCount(query), raw: query.raw };
  const output = await fetchVersionedJson("output", request, isRunning ? goal.now : attempt.ended);
  const formatLink = (output.entries || query.raw) && h("small.footnote", h("a", { href: buildCurrentUrl({ raw: query.raw ? null : 1, pages: null }) }, query.raw ? "Show the transcript" : "Show the raw log"));
  const isEmpty = !output.entries && !output.text;
  return h(".card", output.entries ? renderTranscript(output, query) : renderLog(output, query, describeMissingFile("output", isRunning)), isEmpty && renderExplanation(attempt.explanation), formatLink);
}
