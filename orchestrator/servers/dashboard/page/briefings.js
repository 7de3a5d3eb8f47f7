// The memory page's cards about runs: what was briefed and how those tasks fared, and the recorded lessons.

import { renderCard, renderCommit, renderMoreLink, renderStatus, renderTable, renderText } from "./components.js";
import { createPlaceholder, h } from "./dom.js";
import { formatCount, formatInteger } from "./numbers.js";

const MAX_LISTED_TASKS = 5;

export function renderBriefedItems({ items = [], total }, query) {
  if (!items.length) return createPlaceholder();
  const rows = items.map(({ id, text, outcomes, weight, tasks }) => [
    [renderText(text), h("small", `${id} · ${tasks.slice(0, MAX_LISTED_TASKS).map(({ task, outcome }) => `${task}: ${outcome}`).join(", ")}`)],
    ...[outcomes.landed, outcomes.retried, outcomes.failed].map((count) => formatInteger(count)),
    weight.toFixed(2),
  ]);
  return renderCard(
    ["Briefed to tasks", h("span.aside", formatCount(total, "item"))],
    renderTable(["Fact or lesson", ">Landed", ">Retried", ">Failed", ">Weight"], rows),
    total > items.length && renderMoreLink(query, "Show more"),
    h("small.footnote", "An item's weight in later briefings falls with each task that was rejected in spite of it."),
  );
}

export function renderLessons({ lessons = [], total }, query) {
  if (!lessons.length) return createPlaceholder();
  const rows = lessons.map((lesson) => [
    renderStatus(lesson.kind.replaceAll("_", " ")),
    [
      renderText(lesson.question ? `${lesson.question} ${lesson.text}` : lesson.text),
      lesson.fix_commit && h("small", `Fixed in ${lesson.fix_paths.join(", ")} by `, renderCommit(lesson.fix_commit)),
      h("small", [lesson.id, lesson.title, ...lesson.paths].filter(Boolean).join(" · ")),
    ],
    formatInteger(lesson.occurrence_count),
  ]);
  return renderCard(
    ["Lessons from runs", h("span.aside", formatCount(total, "lesson"))],
    renderTable(["Kind", "Lesson", ">Occurrences"], rows),
    total > lessons.length && renderMoreLink(query, "Show more"),
  );
}
