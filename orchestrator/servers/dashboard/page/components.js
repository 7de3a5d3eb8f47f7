// The UI components that the pages share.

import { buildCurrentUrl, getPageCount, requestRefresh } from "./api.js";
import { h } from "./dom.js";
import { formatPercent } from "./numbers.js";

// The stored values of `RejectionKind` that do not explain themselves.
const CHECK_FAILED_VERDICT = "red";
const INVALID_CONTENT_VERDICT = "unfit";
export const SUPERSEDED_VERDICT = "outdone";

// A variant is the CSS class that sets a component's colours.
const STATUSES_BY_VARIANT = {
  success: ["done", "met", "passed", "active", "ok", "tested", "merged", "approved"],
  danger: ["failed", "blocked", "not met", CHECK_FAILED_VERDICT, "protected", INVALID_CONTENT_VERDICT, "review", "killed", "rejected", "lost", "suspect", "no value"],
  warning: ["conflict", "no change", "no gain", "unreviewed", "timed out", "stalled", "rate limited", "refused", "stale", "disputed", "unproved", "waiting", "approval", "question", "manual"],
  active: ["running", "calling"],
  pending: ["in the merge train", "verifying", "landed", "reviewed"],
};
const STATUS_LABELS = new Map([[CHECK_FAILED_VERDICT, "check failed"], [INVALID_CONTENT_VERDICT, "invalid content"], [SUPERSEDED_VERDICT, "superseded"], ["review", "rejected in review"]]);
const SEARCH_DEBOUNCE_MS = 200;

export const getVariant = (status) => Object.keys(STATUSES_BY_VARIANT).find((variant) => STATUSES_BY_VARIANT[variant].includes(status)) ?? "neutral";
export const formatStatus = (status) => STATUS_LABELS.get(status) ?? status;

/** Render `text`, with each span in backticks as a `code` element. */
export const renderText = (text) => (text ?? "").split(/`([^`]+)`/).map((part, index) => (index % 2 ? h("code", part) : part));

export const renderBadge = (label, variant) => h(`span.badge.${variant}`, label);
export const renderStatus = (status) => renderBadge(formatStatus(status), getVariant(status));
export const renderEmptyState = (message) => h("p.empty", renderText(message));
export const renderHeading = (title, ...extras) => h(".heading.page-heading", h("h1", title), ...extras);
export const renderStat = (label, value, note) => h(".stat", h("span", label), h("strong", value), h("small", note));
export const renderMeter = (value, total, variant = "active") => h(".meter", h(`i.${variant}`, { style: { width: formatPercent(value, total) } }));

/** `heading` is a title, or an array of a title and the elements beside it. */
export function renderCard(heading, ...content) {
  const [title, ...extras] = [heading].flat();
  return h("section.card", h(".heading", h("h2", title), extras), content);
}

/** A column whose name starts with ">" is right-aligned, for numbers. */
export function renderTable(columns, rows) {
  const classes = columns.map((name) => (name.startsWith(">") ? ".number" : ""));
  const head = columns.map((name, index) => h(`th${classes[index]}`, { scope: "col" }, name.replace(">", "")));
  const body = rows.map((cells) => h("tr", cells.map((cell, index) => h(`td${classes[index]}`, cell))));
  return h(".scroll", h("table", h("thead", h("tr", head)), h("tbody", body)));
}

/** Each item of `tabs` is `[name, href, isCurrent]`. */
export const renderTabs = (label, tabs, className = "tabs") =>
  h(`nav.${className}`, { "aria-label": label }, tabs.map(([name, href, isCurrent]) => h("a", { href, "aria-current": isCurrent && "page" }, name)));

/** Render an input that stores its text in the URL's `q` parameter, and also applies `queryChanges`. */
export function renderSearchBox(label, value, queryChanges = {}) {
  const oninput = ({ target }) => {
    clearTimeout(target.timer);
    target.timer = setTimeout(() => {
      if (!target.isConnected) return;
      history.replaceState(history.state, "", buildCurrentUrl({ q: target.value, pages: null, ...queryChanges }));
      requestRefresh();
    }, SEARCH_DEBOUNCE_MS);
  };
  return h("input", { type: "search", placeholder: label, "aria-label": label, "aria-keyshortcuts": "/", value: value ?? "", oninput });
}

export const renderBreadcrumb = (label, href, ...extras) => h("nav.breadcrumb", { "aria-label": "Breadcrumb" }, h("a", { href }, "← ", renderText(label)), extras);
export const renderCommand = (command) => h("code.command", command);
export const renderCommit = (commit) => h("code", { title: commit }, commit.slice(0, 7));

/** Render words that an agent or a reviewer wrote, marked with who wrote them. */
export const renderQuote = (label, text) => h("figure.quote", h("figcaption", label), text && h("blockquote", { tabindex: 0 }, renderText(text.trim())));
export const renderExplanation = (text) => text && renderQuote("In the agent's own words", text);

export function renderReview({ approves, remarks }, label = "Reviewer") {
  return renderQuote([label, " ", renderStatus(approves === null ? "unreviewed" : approves ? "approved" : "rejected")], remarks);
}

/** Render a link that multiplies the URL's `pages` parameter. */
export const renderMoreLink = (query, label) => h("p.more", h("a", { href: buildCurrentUrl({ pages: getPageCount(query) * 4 }) }, label));
