// A goal's Runs tab: all of its runs, and the timeline and notices of one.

import { buildCurrentUrl, fetchVersionedJson, getPageCount } from "./api.js";
import { renderCard, renderMoreLink, renderStatus, renderTable, renderText } from "./components.js";
import { h } from "./dom.js";
import { formatCompact, formatCost, formatDate, formatDuration, formatInteger, getDurationSeconds } from "./numbers.js";
import { renderBaseFailure } from "./tasks.js";
import { renderTimeline } from "./timeline.js";

const PAGE_SIZE = 10;

const renderRunLink = (run, isCurrent = false) => h("a", { href: buildCurrentUrl({ run: run.id }), "aria-current": isCurrent && "true" }, `Run ${run.id}`);

export async function renderRuns(goal, query) {
  const { id } = goal.runs.find((run) => run.id === Number(query.run)) ?? goal.runs.at(-1);
  const run = await fetchVersionedJson("run", { goal: goal.name, run: id }, goal.version);
  const rows = goal.runs.map((listedRun, index) => renderRunRow(goal, listedRun, goal.runs[index + 1], listedRun.id === id)).reverse();
  const displayedRows = rows.slice(0, getPageCount(query) * PAGE_SIZE);
  const notices = [renderBaseFailure(goal, run), ...run.notices.map((text) => h("li", renderText(text)))].filter(Boolean);
  return [
    h(
      ".card",
      renderTable(["State", "Run", ">Started", ">Duration", ">Attempts", ">Tokens", ">Cost"], displayedRows),
      rows.length > displayedRows.length && renderMoreLink(query, `Show more of the ${formatInteger(rows.length)}`),
    ),
    renderTimeline(goal, run, query),
    notices.length > 0 && renderCard(`Notices of run ${id}`, h("ul.plain-list", notices)),
  ];
}

function renderRunRow(goal, run, nextRun, isCurrent) {
  const isResumed = run.status === "killed" && nextRun;
  const details = [!run.has_workers && "grading only, with no agent", run.reason].filter(Boolean).join(" · ");
  return [
    renderStatus(run.status),
    [renderRunLink(run, isCurrent), h("small", isResumed ? [renderRunLink(nextRun), " resumed its work"] : renderText(details))],
    formatDate(run.started),
    formatDuration(getDurationSeconds(run, goal.now)),
    run.attempt_count || "–",
    formatCompact(run.tokens),
    formatCost(run.cost_usd),
  ];
}
