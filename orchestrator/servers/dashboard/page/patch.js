// Parses one file's patch, and renders it as a unified or side-by-side table.

import { h } from "./dom.js";
import { formatInteger } from "./numbers.js";

const HUNK_HEADER = /^@@ -(\d+)(?:,\d+)? \+(\d+)/;
const FILE_NOTE = /^(old mode|new mode|Binary files|new file mode 1(?:2|6|007))/; // the headers that the file's title lacks
const LINE_TYPES = { "+": "added", "-": "removed", " ": "context" };
const SIGNS = { added: "+", removed: "−" };
const MAX_LINE_LENGTH = 2000;

/** Return the lines of `text`. Each has a `type` and a `text`, and may have `oldNumber`, `newNumber` and a `partner`. */
export function parsePatch(text) {
  const lines = [];
  let oldNumber, newNumber;
  let isInHunk = false;
  for (const rawLine of text.split("\n")) {
    const header = HUNK_HEADER.exec(rawLine);
    const type = LINE_TYPES[rawLine[0]];
    if (header) {
      [oldNumber, newNumber, isInHunk] = [Number(header[1]), Number(header[2]), true];
      lines.push({ type: "hunk", text: rawLine });
    } else if (isInHunk && type) {
      lines.push({ type, text: rawLine.slice(1), oldNumber: type !== "added" && oldNumber++, newNumber: type !== "removed" && newNumber++ });
    } else if (rawLine.startsWith("diff ")) isInHunk = false; // a file that changes its type has two patches
    else if (rawLine.startsWith("\\") || FILE_NOTE.test(rawLine)) lines.push({ type: "note", text: rawLine });
  }
  pairReplacedLines(lines);
  return lines;
}

/** Make the nth removed line and the nth added line of each change `partner`s. */
function pairReplacedLines(lines) {
  let removedLines = [];
  let pairCount = 0;
  for (const line of lines) {
    if (line.type === "removed") removedLines.push(line);
    else if (line.type === "added" && pairCount < removedLines.length) {
      line.partner = removedLines[pairCount++];
      line.partner.partner = line;
    } else if (line.type !== "note") [removedLines, pairCount] = [[], 0];
  }
}

/** Render the text of `line`, and mark the words in which it differs from a similar partner. */
function renderLineText({ text, partner }) {
  if (text.length > MAX_LINE_LENGTH) return [text.slice(0, MAX_LINE_LENGTH), h("span.muted", ` … ${formatInteger(text.length - MAX_LINE_LENGTH)} more characters`)];
  if (!partner || partner.text.length > MAX_LINE_LENGTH) return text;
  const [words, partnerWords] = [text, partner.text].map((lineText) => lineText.match(/[\p{L}\p{N}_]+|./gsu) ?? []);
  const maxSharedCount = Math.min(words.length, partnerWords.length);
  let [prefixCount, suffixCount] = [0, 0];
  while (prefixCount < maxSharedCount && words[prefixCount] === partnerWords[prefixCount]) prefixCount++;
  while (prefixCount + suffixCount < maxSharedCount && words.at(-1 - suffixCount) === partnerWords.at(-1 - suffixCount)) suffixCount++;
  const suffixStart = words.length - suffixCount;
  const [prefix, change, suffix] = [words.slice(0, prefixCount), words.slice(prefixCount, suffixStart), words.slice(suffixStart)].map((part) => part.join(""));
  return (prefix + suffix).trim() ? [prefix, change && h("mark", change), suffix] : text;
}

// Line numbers and signs are generated content, so they are not copied with the code.
const renderNumberCell = (line, number) => h("td.line-number", { class: line?.type, "data-number": number });
const renderCodeCell = (line) => h("td.code", { class: line?.type ?? "filler", "data-sign": SIGNS[line?.type] }, line && renderLineText(line));

function renderRow(line, isSplit) {
  if (line.type === "hunk" || line.type === "note") return h("tr", h(`td.${line.type}`, { colspan: isSplit ? 4 : 3 }, line.text));
  if (!isSplit) return h("tr", renderNumberCell(line, line.oldNumber), renderNumberCell(line, line.newNumber), renderCodeCell(line));
  if (line.type === "added" && line.partner) return null; // it is in its partner's row
  const [left, right] = line.type === "added" ? [null, line] : line.type === "removed" ? [line, line.partner] : [line, line];
  return h("tr", renderNumberCell(left, left?.oldNumber), renderCodeCell(left), renderNumberCell(right, right?.newNumber), renderCodeCell(right));
}

export function renderPatchTable(lines, isSplit) {
  const columns = isSplit ? ["col.line-number", "col", "col.line-number", "col"] : ["col.line-number", "col.line-number", "col"];
  return h("table.patch", h("colgroup", columns.map((selector) => h(selector))), h("tbody", lines.map((line) => renderRow(line, isSplit))));
}
