// The skills page: each version's success rates, and the latest runs.

import { buildUrl, callTool, catchApiError, getPageCount } from "./api.js";
import { renderBadge, renderCard, renderEmptyState, renderHeading, renderMoreLink, renderTable, renderText } from "./components.js";
import { h } from "./dom.js";
import { formatCount, formatDate, formatDuration } from "./numbers.js";

const PAGE_SIZE = 200;

const formatSuccessRate = ({ rate, succeeded, failed }) => (rate === null ? "–" : `${Math.round(100 * rate)}% of ${succeeded + failed}`);

export async function renderPage({ query }) {
  const limit = getPageCount(query) * PAGE_SIZE;
  const { skills } = await callTool("skill_list", { kind: "skill", limit });
  const heading = renderHeading("Skills", h("span.aside", formatCount(skills.length, "skill")));
  if (!skills.length) return [heading, h(".card", renderEmptyState("There are no skills. Create one with `loomwork skill create`."))];
  const skill = query.name ?? skills[0].name;
  const requests = [callTool("skill_stats", { skill }), callTool("skill_runs", { skill, limit: 50 })];
  const [{ versions, error }, { runs = [] }] = await Promise.all(requests.map(catchApiError));
  const menuItems = skills.map(({ name, description }) =>
    h("a", { href: buildUrl("skills", { name, pages: query.pages }), "aria-current": name === skill && "page" }, name, h("small.truncate", description)),
  );
  const details = runs.length
    ? [
        renderCard("Success by version", renderTable(["Version", ">Runs", ">Measured", ">Self-reported", ">Median time"], versions.map(renderVersionRow))),
        renderCard("Latest runs", renderTable(["Outcome", "Inputs", ">Version", ">Time"], runs.map(renderRunRow))),
      ]
    : h(".card", renderEmptyState(error ?? "This skill has not been run yet."));
  return [heading, h(".sidebar-layout", h("nav.card.menu", { "aria-label": "Skills" }, menuItems, skills.length === limit && renderMoreLink(query, "Show more")), h("div", details))];
}

function renderVersionRow({ version, runs, measured, reported, median_seconds }) {
  return [version, runs, formatSuccessRate(measured), formatSuccessRate(reported), median_seconds === null ? "–" : formatDuration(median_seconds)];
}

function renderRunRow(run) {
  const result = run.measured ?? run.reported;
  const badge = result ? renderBadge(result.outcome, result.outcome === "failed" ? "danger" : "success") : renderBadge("unmarked", "neutral");
  const details = [run.agent, result && (run.measured ? "measured" : "self-reported"), result?.note].filter(Boolean).join(" · ");
  return [badge, [run.inputs.join(", "), h("small", renderText(details))], run.version, formatDate(run.at)];
}
