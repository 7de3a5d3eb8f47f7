// The agents page: the connected MCP clients and their latest tool calls.

import { fetchJson } from "./api.js";
import { renderCard, renderEmptyState, renderHeading, renderStatus, renderTable } from "./components.js";
import { h } from "./dom.js";
import { formatCount, formatDuration } from "./numbers.js";

const formatTimeAgo = (time) => `${formatDuration(Math.max(1, Math.round(Date.now() / 1000 - time)))} ago`;

function renderAgent({ client, task, seen: lastRequestTime, count: callCount, calls }) {
  const rows = calls.map((call) => [
    renderStatus(!call.ended ? "calling" : call.failed ? "failed" : "ok"),
    h("code", call.tool),
    h("span.truncate", call.subject),
    call.ended ? formatDuration(call.ended - call.started) : "–",
    formatTimeAgo(call.started),
  ]);
  const name = task ? `Worker on ${task}` : client || "Unnamed agent";
  return renderCard(
    [name, h("span.aside", `${formatCount(callCount, "call")} · last seen ${formatTimeAgo(lastRequestTime)}`)],
    rows.length ? renderTable(["State", "Tool", "Query", ">Duration", ">Started"], rows) : renderEmptyState("This agent has not called a tool yet."),
  );
}

export async function renderPage() {
  const { agents } = await fetchJson("agents");
  return [
    renderHeading("Agents", h("span.aside", "connected over MCP")),
    agents.length ? agents.map(renderAgent) : h(".card", renderEmptyState("No agent is connected. Agents that use `loomwork mcp` in this repository appear here.")),
  ];
}
