// Aggregates and formats numbers, dates and durations.

const COMPACT_FORMAT = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 });
const DATE_FORMAT = new Intl.DateTimeFormat(undefined, { dateStyle: "medium", timeStyle: "short" });

export const sumBy = (items, getValue) => items.reduce((total, item) => total + getValue(item), 0);
export const findMax = (items, getValue) => items.reduce((maximum, item) => Math.max(maximum, getValue(item)), 0);

/** Return the duration of a run, an attempt or a check. One that has not ended is measured up to `now`. */
export const getDurationSeconds = (item, now) => (item.ended ?? now) - item.started;

export const formatCompact = (number) => (number ? COMPACT_FORMAT.format(number) : "–");
export const formatInteger = (number) => number.toLocaleString("en");
export const formatCount = (count, noun) => `${formatInteger(count)} ${noun}${count === 1 ? "" : "s"}`;
export const formatCost = (usd) => (!usd ? "–" : usd < 0.005 ? "<$0.01" : `$${usd.toFixed(2)}`);
export const formatPercent = (value, total) => `${total ? (100 * value) / total : 0}%`;

/** `time` is Unix seconds or an ISO 8601 string. */
export const formatDate = (time) => DATE_FORMAT.format(typeof time === "number" ? time * 1000 : new Date(time));

export function formatDuration(seconds) {
  if (seconds < 1) return seconds > 0 ? `${Math.round(seconds * 1000)} ms` : "0s";
  if (seconds < 10) return `${Number(seconds.toFixed(1))}s`;
  const rounded = Math.round(seconds);
  const parts = [[Math.floor(rounded / 3600), "h"], [Math.floor(rounded / 60) % 60, "m"], [rounded < 3600 ? rounded % 60 : 0, "s"]];
  return parts.filter(([count]) => count).map((part) => part.join("")).join(" ");
}
