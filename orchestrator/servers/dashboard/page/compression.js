// The compression page: token savings by output format and by agent.

import { callTool } from "./api.js";
import { renderCard, renderEmptyState, renderHeading, renderMeter, renderStat, renderTable } from "./components.js";
import { h } from "./dom.js";
import { findMax, formatCompact, formatCount, formatInteger } from "./numbers.js";

// Renames the published keys of a savings group.
const parseSavings = ({ unaided_tokens: baselineTokens, outputs: outputCount, ...fields }) => ({ ...fields, baselineTokens, outputCount });

function renderSavingsTable(groupLabel, groups) {
  const maxSavedTokens = findMax(groups, (group) => Math.abs(group.saved_tokens));
  const rows = groups.map((group) => [
    group.name,
    renderMeter(Math.abs(group.saved_tokens), maxSavedTokens, group.saved_tokens < 0 ? "danger" : "success"),
    formatInteger(group.outputCount),
    ...[group.baselineTokens, group.shown_tokens, group.recalled_tokens, group.saved_tokens].map(formatCompact),
  ]);
  return renderCard(`By ${groupLabel.toLowerCase()}`, renderTable([groupLabel, "", ">Outputs", ">Baseline", ">Shown", ">Recalled", ">Saved"], rows));
}

export async function renderPage() {
  const { total: totalFields, by_agent: agentGroups, by_shape: formatGroups } = await callTool("output_meter");
  const total = parseSavings(totalFields);
  const heading = renderHeading("Compression", h("span.aside", "in all projects, over 30 days"));
  if (!total.outputCount) {
    return [heading, h(".card", renderEmptyState("No output has been compressed yet. Runs compress output, and so does your own agent after `loomwork setup`."))];
  }
  return [
    heading,
    h(
      ".stats",
      renderStat("Tokens saved", formatCompact(total.saved_tokens), `on ${formatCount(total.outputCount, "output")}`),
      renderStat("Baseline", formatCompact(total.baselineTokens), "after the agents' own truncation"),
      renderStat("Shown", formatCompact(total.shown_tokens), "to the models"),
      renderStat("Recalled", formatCompact(total.recalled_tokens), "deducted from the savings"),
    ),
    renderSavingsTable("Format", formatGroups.map(parseSavings)),
    renderSavingsTable("Agent", agentGroups.map(parseSavings)),
  ];
}
