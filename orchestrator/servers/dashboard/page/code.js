// The code graph page: an overview, search results, or one file's imports, dependants and tests.

import { buildUrl, callTool, catchApiError, getCurrentRoute, getPageCount } from "./api.js";
import { renderCard, renderEmptyState, renderHeading, renderMeter, renderMoreLink, renderSearchBox, renderStat, renderTable } from "./components.js";
import { h } from "./dom.js";
import { formatInteger } from "./numbers.js";

const PAGE_SIZE = 20;
const MAX_DECLARATIONS = 2000;

const renderFileLink = (file) => h("a", { href: buildUrl("code", { file }) }, file);

function renderFileList(title, files, emptyMessage, totalCount = files.length) {
  const list = files.length ? h("ul.plain-list", files.map((file) => h("li", renderFileLink(file)))) : renderEmptyState(emptyMessage);
  return renderCard([title, h("span.aside", formatInteger(totalCount))], list, totalCount > files.length && renderMoreLink(getCurrentRoute().query, "Show more"));
}

export async function renderPage({ query }) {
  const searchText = query.q?.trim();
  const limit = getPageCount(query) * PAGE_SIZE;
  const heading = renderHeading(query.file ?? "Code", renderSearchBox("Find files by name or task", query.q, { file: null }));
  if (query.file) return [heading, await renderFileDetails(query.file, limit)];
  if (!searchText) return [heading, await renderOverview(limit)];
  const [matches, { files, tests }] = await Promise.all([callTool("code_search", { text: searchText, limit }), callTool("code_relevant", { text: searchText, limit: PAGE_SIZE })]);
  return [
    heading,
    h(
      ".columns",
      renderFileList("Matching paths and names", matches.files, "No path or declared name matches.", matches.total),
      renderFileList("Relevant files", files, "No file is relevant to these words."),
      renderFileList("Relevant tests", tests, "No test is relevant to these words."),
    ),
  ];
}

async function renderOverview(limit) {
  const [summary, fanout, untested] = await Promise.all([callTool("code_summary"), callTool("code_fanout"), callTool("code_untested", { limit })]);
  const rows = fanout.files.map((file) => [renderFileLink(file.path), renderMeter(file.dependants, fanout.files[0].dependants), file.dependants]);
  return [
    h(
      ".stats",
      renderStat("Files", formatInteger(summary.files), Object.keys(summary.languages).join(", ")),
      renderStat("Imports", formatInteger(summary.imports), "between the project's files"),
      renderStat("Test files", formatInteger(summary.tests), "in all languages"),
      renderStat("Untested", formatInteger(summary.untested), "files that no test reaches"),
    ),
    h(
      ".columns",
      renderCard("Files with the most dependants", rows.length ? renderTable(["File", "", ">Dependants"], rows) : renderEmptyState("No file imports another.")),
      renderFileList("Untested", untested.files, "A test reaches every file.", untested.total),
    ),
  ];
}

async function renderFileDetails(file, limit) {
  // A file that is not source code has no imports or exports, but may have dependants and tests.
  const limitsByTool = { imports: MAX_DECLARATIONS, dependants: limit, tests: limit, exports: MAX_DECLARATIONS };
  const [imports, dependants, tests, { exports = [], error }] = await Promise.all(
    Object.entries(limitsByTool).map(([name, toolLimit]) => catchApiError(callTool(`code_${name}`, { file, limit: toolLimit }))),
  );
  if (dependants.error) return h(".card", renderEmptyState(dependants.error));
  const rows = exports.map((symbol) => [h("code", symbol.name), symbol.kind, symbol.line]);
  return [
    h(
      ".columns",
      renderFileList("Imported by", dependants.files, "No file imports this file.", dependants.total),
      renderFileList("Imports", imports.files ?? [], "This file imports no project file."),
      renderFileList("Tests", tests.tests.map((test) => test.path), "No test reaches this file.", tests.total),
    ),
    renderCard("Exports", rows.length ? renderTable(["Name", "Kind", ">Line"], rows) : renderEmptyState(error ?? "This file exports nothing.")),
  ];
}
