// The memory page: fact search, a fact's history, conflict resolution, lessons, and what was briefed.

import { buildCurrentUrl, callTool, catchApiError, describeError, getPageCount, requestRefresh } from "./api.js";
import { renderBriefedItems, renderLessons } from "./briefings.js";
import { renderBadge, renderCard, renderEmptyState, renderHeading, renderMoreLink, renderSearchBox, renderStatus, renderTable, renderTabs, renderText } from "./components.js";
import { createPlaceholder, h } from "./dom.js";
import { formatCount, formatDate, formatInteger } from "./numbers.js";
import { showToast } from "./toasts.js";

const LIST_PAGE_SIZE = 100;
const SEARCH_PAGE_SIZE = 30;
const CONFLICT_PAGE_SIZE = 5;
const BRIEFING_PAGE_SIZE = 10;
const MAX_HISTORY_EVENTS = 200;
const STATUSES = ["active", "superseded", "deprecated", "rejected", "archived"];
const CHOICES = { this: ["Keep the newer", "Kept the newer"], other: ["Keep the older", "Kept the older"], both: ["Keep both", "Kept both"] };

// The conflicts resolved since the page was loaded. Each keeps its row, so that the next conflict does not move under the pointer.
const resolutionsByKey = new Map();
const getConflictKey = ({ newer, older }) => `${newer.id} ${older.id}`;
let isResolving = false;

export async function renderPage({ query }) {
  const searchText = query.q?.trim();
  const status = STATUSES.find((name) => name === query.status);
  const limit = getPageCount(query) * (searchText ? SEARCH_PAGE_SIZE : LIST_PAGE_SIZE);
  const [conflictList, { facts, total, results, keywords_only: keywordFallback }, timeline, briefedList, lessonList] = await Promise.all([
    callTool("memory_conflicts", { limit: getPageCount(query) * CONFLICT_PAGE_SIZE }),
    searchText ? callTool("memory_search", { query: searchText, status, limit }) : callTool("memory_list", { status, limit }),
    query.fact && catchApiError(callTool("memory_timeline", { subject: query.fact, limit: MAX_HISTORY_EVENTS })),
    ...["memory_briefed", "memory_lessons"].map((tool) => !searchText && callTool(tool, { limit: getPageCount(query) * BRIEFING_PAGE_SIZE })),
  ]);
  const rows = (results ?? facts).map((fact) => renderFactRow(fact, fact.id === query.fact && timeline));
  const isHistoryListed = (results ?? facts).some((fact) => fact.id === query.fact);
  const filters = (searchText ? [undefined, ...STATUSES] : STATUSES).map((name) => [
    name ?? "all",
    buildCurrentUrl({ status: name, pages: null, fact: null }),
    name === (searchText ? status : (status ?? "active")),
  ]);
  const emptyMessage = searchText ? "No fact matches." : status && status !== "active" ? `There are no ${status} facts.` : "There are no facts. Save one with `loomwork memory save`.";
  return [
    renderHeading("Memory", h("span.aside", !searchText && formatCount(total, `${status ?? "active"} fact`)), renderSearchBox("Search by text or id", query.q, { fact: null, status: null })),
    renderConflicts(conflictList, query),
    renderBriefedItems(briefedList, query),
    renderLessons(lessonList, query),
    timeline && !isHistoryListed ? h(".card", renderHistory(query.fact, timeline)) : createPlaceholder(),
    renderCard(
      [searchText ? "Best matches" : "Latest facts", renderTabs("Statuses", filters, "chips")],
      rows.length ? h(".fact-table", renderTable(["Type", "Fact", "Checked", ">Saved"], rows)) : renderEmptyState(emptyMessage),
      (searchText ? rows.length === limit : total > rows.length) && renderMoreLink(query, searchText ? "Show more" : `Show more of the ${formatInteger(total)}`),
      keywordFallback && h("small.footnote", renderText(`Search is by keywords only: ${keywordFallback.reason}. ${keywordFallback.next_step}`)),
    ),
  ];
}

/** `timeline` is set for the fact whose history is open. */
function renderFactRow(fact, timeline) {
  const variant = fact.freshness === "verified" ? "success" : "warning";
  return [
    renderStatus(fact.type),
    [
      h("a.plain", { href: buildCurrentUrl({ fact: !timeline && fact.id }), "aria-expanded": String(Boolean(timeline)) }, renderText(fact.text)),
      h("small", fact.status !== "active" && [renderBadge(fact.status, "warning"), " "], [fact.id, fact.scope, ...fact.tags, ...fact.evidence].join(" · ")),
      timeline && renderHistory(fact.id, timeline),
    ],
    fact.unverified ? renderBadge("unverified", "pending") : fact.freshness && renderBadge(fact.freshness, variant),
    formatDate(fact.saved),
  ];
}

function renderHistory(factId, { events = [], error }) {
  const items = events.map((event) => h("li", renderText(event.text), h("small", `${event.id} · ${event.event} · ${formatDate(event.time)}`)));
  return h(
    ".history.reveal",
    { "data-key": factId },
    h(".heading", h("h2", `History of ${factId}`), h("a.aside", { href: buildCurrentUrl({ fact: null }) }, "Close")),
    error ? renderEmptyState(error) : h("ol.plain-list", items),
  );
}

function renderConflicts({ conflicts, total }, query) {
  const rows = conflicts.filter((conflict) => !resolutionsByKey.has(getConflictKey(conflict)));
  for (const { conflict, index } of [...resolutionsByKey.values()].sort((left, right) => left.index - right.index)) rows.splice(index, 0, conflict);
  if (!rows.length) return createPlaceholder();
  return renderCard(
    [total ? "Unresolved conflicts" : "Resolved conflicts", h("span.aside", total > 0 && formatCount(total, "pair"))],
    rows.map(renderConflict),
    total > conflicts.length && renderMoreLink(query, "Show more"),
  );
}

function renderConflict(conflict, index) {
  const { newer, older } = conflict;
  const key = getConflictKey(conflict);
  const resolution = resolutionsByKey.get(key);

  const renderButton = (label, changeMemory) => {
    async function onclick(event) {
      if (isResolving || event.detail > 1) return; // the second click of a double click
      isResolving = true;
      try {
        await changeMemory();
      } catch (error) {
        showToast(`conflict ${key}`, "danger", `${label} failed`, describeError(error));
      }
      isResolving = false;
      requestRefresh();
    }
    return h("button", { onclick }, label);
  };
  async function resolveConflict(keep) {
    await callTool("memory_settle", { id: newer.id, other: older.id, keep });
    resolutionsByKey.set(key, { conflict, index, keep });
  }
  async function undoResolution() {
    if (resolution.keep === "both") await callTool("memory_link", { source: newer.id, kind: "contradicts", target: older.id });
    else await callTool("memory_mark", { id: (resolution.keep === "this" ? older : newer).id, status: "active" });
    resolutionsByKey.delete(key);
  }

  const renderFact = (label, fact, isDropped) => h("div", { class: isDropped && "dropped" }, h("small", `${label} · ${fact.id} · ${formatDate(fact.saved)}`), renderText(fact.text));
  const controls = resolution
    ? [renderButton("Undo", undoResolution), renderBadge(CHOICES[resolution.keep][1], "success")]
    : Object.entries(CHOICES).map(([keep, [label]]) => renderButton(label, () => resolveConflict(keep)));
  return h(".conflict", { "data-key": key }, renderFact("Newer", newer, resolution?.keep === "other"), renderFact("Older", older, resolution?.keep === "this"), h(".chips", controls));
}
