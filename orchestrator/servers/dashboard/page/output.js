// An agent's transcript, and the end of a plain log.

import { renderBadge, renderEmptyState, renderMoreLink, renderText } from "./components.js";
import { h } from "./dom.js";
import { formatInteger } from "./numbers.js";

export function renderLog({ text, omitted_bytes: omittedBytes }, query, emptyMessage) {
  return [
    omittedBytes > 0 && renderMoreLink(query, `Show earlier output (${formatInteger(Math.ceil(omittedBytes / 1000))} kB)`),
    text ? h("pre.log", { tabindex: 0, "aria-label": "Output" }, text) : renderEmptyState(emptyMessage),
  ];
}

export function renderTranscript({ entries, first_index: firstIndex }, query) {
  return [
    firstIndex > 0 && renderMoreLink(query, `Show earlier steps (${formatInteger(firstIndex)})`),
    h("ol.transcript.log", { tabindex: 0, "aria-label": "Transcript" }, entries.map((entry, index) => h("li", { "data-key": firstIndex + index }, renderEntry(entry)))),
  ];
}

function renderEntry({ kind, text, tool, arguments: toolArguments, result, is_error: isError }) {
  switch (kind) {
    case "message":
      return h("p.message", renderText(text.trim()));
    case "error":
      return h("p.outcome.danger", text);
    case "reasoning":
      return h("details", h("summary", h("b", "Reasoning"), h("span.truncate.muted", text)), h("pre", text));
    case "tool_call":
      return h(
        "details",
        h("summary", h("b", tool), h("code.truncate", text), isError && renderBadge("failed", "danger")),
        h("pre.command-line", toolArguments || text || tool),
        result !== null && h("pre", { tabindex: 0 }, result || h("span.muted", "No output.")),
      );
    default:
      return h("code.muted", text);
  }
}
