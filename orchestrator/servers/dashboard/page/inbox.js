// The inbox: the tasks that wait for the user's approval, answer or confirmation.

import { renderTaskActions } from "./actions.js";
import { buildCurrentUrl, buildTaskUrl } from "./api.js";
import { renderBadge, renderCommand, renderExplanation, renderQuote, renderStatus, renderText } from "./components.js";
import { createPlaceholder, h } from "./dom.js";
import { formatCount, formatInteger } from "./numbers.js";

const MAX_DISPLAYED_ITEMS = 5;

/** Each of `items` is `[goal, task]`. Return null if there are none. */
export function renderInbox(items, query) {
  if (!items.length) return null;
  const displayedItems = query.inbox === "all" ? items : items.slice(0, MAX_DISPLAYED_ITEMS);
  return h(
    "section.card.inbox",
    { "aria-label": "Inbox" },
    h(".heading", h("h2", "Inbox"), h("span.aside", `${formatCount(items.length, "task")} waiting for you`)),
    displayedItems.map(([goal, task]) => renderInboxItem(goal, task, !query.goal)),
    items.length > displayedItems.length && h("p.more", h("a", { href: buildCurrentUrl({ inbox: "all" }) }, `Show all ${formatInteger(items.length)}`)),
  );
}

function renderInboxItem(goal, task, shouldNameGoal) {
  return h(
    ".inbox-item",
    { role: "group", "aria-label": task.id, "data-key": `${goal.name} ${task.id}` },
    h(
      ".heading",
      renderStatus(task.request.kind),
      h(".inbox-title", h("a", { href: buildTaskUrl(goal.name, task.id) }, renderText(task.title)), h("small", shouldNameGoal && `${goal.path} · `, task.handle)),
      renderTaskActions(goal, task),
    ),
    renderRequest(task.request),
    task.request.kind === "approval" && renderExplanation(task.request.explanation),
  );
}

/** A team's own agent could open a dashboard, so a team's work is approved only in the user's terminal. */
export function renderTeamRequests(requests) {
  const renderItem = (request) =>
    h(
      ".inbox-item",
      h(".heading", renderStatus(request.kind), h(".inbox-title", renderText(request.title), h("small", `team ${request.task}`))),
      renderRequest(request),
      h("p", "To approve it, run this in your checkout: ", renderCommand(request.command)),
    );
  return requests.length ? h("section.card.inbox", h(".heading", h("h2", "Team worktrees")), requests.map(renderItem)) : createPlaceholder();
}

/** Render what a task needs from the user. */
export function renderRequest({ kind, text }) {
  return kind === "question" ? renderQuote("The agent asks", text) : h("p", renderText(text.charAt(0).toUpperCase() + text.slice(1)));
}

/** Render the commands for `task` that no run has applied yet. */
export function renderQueuedCommands(goal, task) {
  return task.queued_commands.map(({ action, note }) =>
    h("p.outcome.pending", renderBadge("queued", "pending"), ` Your ${action}${note ? ` (“${note}”)` : ""} takes effect in the next run: `, renderCommand(goal.run_command)),
  );
}
