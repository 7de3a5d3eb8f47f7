// The chart of a goal's metric over time, with the attempts that were kept and discarded.

import { buildTaskUrl } from "./api.js";
import { renderCard } from "./components.js";
import { h, svg } from "./dom.js";
import { formatCount, formatDuration, sumBy } from "./numbers.js";

const VALUE_FORMAT = new Intl.NumberFormat("en", { maximumSignificantDigits: 6 });
const TICK_COUNT = 4;
const MAX_FOCUSABLE_POINTS = 50;

export function renderMetricChart(goal) {
  const { metric } = goal;
  const formatValue = (value) => VALUE_FORMAT.format(value) + (metric.unit === "%" ? "%" : ` ${metric.unit}`.trimEnd());
  const keptValues = [...metric.steps.map((step) => step.value), metric.target ?? metric.base];
  const ticks = computeTicks(computeRange(keptValues, metric.points.map((point) => point.after)));
  const [minimum, maximum] = [ticks[0], ticks.at(-1)];
  const totalSeconds = Math.max(metric.seconds, 0.1);
  const getX = (seconds) => (100 * seconds) / totalSeconds;
  const getY = (value) => 100 * Math.min(1, Math.max(0, (maximum - value) / (maximum - minimum)));

  function renderPoint(point) {
    const title = `${goal.getHandle(point.task)}, attempt ${point.attempt}: ${formatValue(point.before)} to ${formatValue(point.after)}, ${point.kept ? "kept" : "discarded"}`;
    const href = goal.tasksById.has(point.task) && buildTaskUrl(goal.name, point.task, { attempt: point.attempt || null });
    const style = { left: `${getX(point.seconds)}%`, top: `${getY(point.after)}%` };
    return h(`a.point.${point.kept ? "kept.success" : "discarded.danger"}`, { href, title, "aria-label": title, style, tabindex: metric.points.length > MAX_FOCUSABLE_POINTS && -1 });
  }

  const renderLevel = (className, value, label) => h(`.${className}`, { style: { top: `${getY(value)}%` } }, h("span", label));
  const path = `M0 ${getY(metric.steps[0].value)}${metric.steps.map((step) => `H${getX(step.seconds)}V${getY(step.value)}`).join("")}H100`;
  const keptCount = sumBy(metric.points, (point) => point.kept);
  return renderCard(
    ["Metric", h("span.aside", metric.summary)],
    h(
      ".metric-chart",
      { role: "group", "aria-label": `The metric over time: ${metric.summary}` },
      h("div", ticks.map((value) => renderLevel("grid-line", value, formatValue(value))), metric.target !== null && renderLevel("target-line", metric.target, `target ${formatValue(metric.target)}`)),
      svg("svg", { viewBox: "0 0 100 100", preserveAspectRatio: "none", "aria-hidden": "true" }, svg("path", { d: path })),
      h("div", metric.points.map(renderPoint)),
      h(".time-axis", [0, 0.25, 0.5, 0.75, 1].map((fraction) => h("span", formatDuration(fraction * totalSeconds)))),
    ),
    h(
      "p.legend",
      h("span", h("i.point.kept.success"), `${formatCount(keptCount, "attempt")} kept`),
      h("span", h("i.point.discarded.danger"), `${metric.points.length - keptCount} discarded`),
      h("span.aside", `${metric.direction} `, h("code", metric.command)),
    ),
  );
}

/** A discarded value may be far worse than the others. It is then drawn at the edge, so that it does not flatten the line. */
function computeRange(keptValues, otherValues) {
  const [low, high] = [Math.min(...keptValues), Math.max(...keptValues)];
  const margin = high - low || Math.abs(high) || 1;
  const values = [low, high, ...otherValues.map((value) => Math.min(high + margin, Math.max(low - margin, value)))];
  return [Math.min(...values), Math.max(...values)];
}

/** Return round values that span the range. */
function computeTicks([low, high]) {
  const roughStep = (high - low || Math.abs(high) || TICK_COUNT) / TICK_COUNT;
  const magnitude = 10 ** Math.floor(Math.log10(roughStep));
  const step = magnitude * [1, 2, 5, 10].find((factor) => factor * magnitude >= roughStep);
  const firstIndex = Math.floor(low / step);
  return Array.from({ length: Math.max(1, Math.ceil(high / step) - firstIndex) + 1 }, (_, index) => (firstIndex + index) * step);
}
