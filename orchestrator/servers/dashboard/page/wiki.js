// The wiki page: a list of pages, and one page with its links.

import { buildUrl, callTool, catchApiError, describeError, fetchJson, getPageCount } from "./api.js";
import { renderCard, renderEmptyState, renderHeading, renderMoreLink, renderSearchBox, renderStatus } from "./components.js";
import { h } from "./dom.js";
import { formatCount } from "./numbers.js";
import { showToast } from "./toasts.js";

const ALLOWED_TAGS = new Set("p h1 h2 h3 h4 h5 h6 ul ol li blockquote hr br em strong s table thead tbody tr th td".split(" "));
const WIKI_LINK_PATTERN = /\[\[([^\][|\n]+)(?:\|([^\][\n]*))?\]\]/;
const LIST_PAGE_SIZE = 200;
const SEARCH_PAGE_SIZE = 30;

/** A link to a page that does not exist leaves the current page open. */
function renderPageLink(name, label = name) {
  async function followLink(event) {
    if (event.ctrlKey || event.metaKey || event.shiftKey) return;
    const link = event.currentTarget;
    event.preventDefault();
    try {
      await callTool("wiki_read", { name, limit: 1 });
      location.hash = link.hash;
    } catch (error) {
      showToast("wiki link", "danger", "The link cannot be opened", describeError(error));
    }
  }
  return h("a", { href: buildUrl("wiki", { name }), onclick: followLink }, label);
}

export async function renderPage({ query }) {
  const searchText = query.q?.trim();
  const limit = getPageCount(query) * (searchText ? SEARCH_PAGE_SIZE : LIST_PAGE_SIZE);
  const { pages, total } = await (searchText ? callTool("wiki_query", { question: searchText, limit }) : callTool("wiki_list", { limit }));
  const name = query.name ?? pages[0]?.name;
  const currentPage = name && (await catchApiError(fetchJson("wiki", { name, pages: getPageCount(query) })));
  const menuItems = pages.map((page) =>
    h(
      "a",
      { href: buildUrl("wiki", { name: page.name, q: query.q, pages: query.pages }), "aria-current": page.name === currentPage.name && "page" },
      page.title,
      page.kind !== "note" && [" ", renderStatus(page.kind)],
      h("small.truncate", page.summary ?? page.excerpt),
    ),
  );
  const menu = h("nav.card.menu", { "aria-label": "Pages" }, menuItems, total > pages.length && renderMoreLink(query, "Show more"));
  const countLabel = total > pages.length ? `${pages.length} of ${formatCount(total, "page")}` : formatCount(total, "page");
  return [
    renderHeading("Wiki", h("span.aside", countLabel), renderSearchBox("Search the wiki", query.q, { name: null })),
    currentPage
      ? h(".sidebar-layout", menu, h("div", currentPage.error ? renderMissingPage(name, currentPage.error) : [renderArticle(currentPage, query), renderLinkCards(currentPage)]))
      : h(".card", renderEmptyState(searchText ? "No page matches." : "The wiki has no pages. Add one with `loomwork wiki ingest`.")),
  ];
}

function renderMissingPage(name, message) {
  return h(".card", renderEmptyState(message), h("p.more", h("a", { href: buildUrl("wiki", { q: name }) }, `Search for “${name}”`)));
}

function renderArticle(page, query) {
  const isTruncated = page.total_lines > page.text.split("\n").length;
  return h("article.card", page.tree.map((node) => renderNode(node, page)), isTruncated && renderMoreLink(query, "Show the rest"), h("small.footnote", h("code", page.path)));
}

function renderLinkCards(page) {
  const renderLinks = (names) => (names.length ? h(".tag-list", names.map((name) => renderPageLink(name))) : h("p.muted", "None"));
  return h(".columns", renderCard("Links to", renderLinks(page.links)), renderCard("Linked from", renderLinks(page.linked_from)));
}

function renderNode(node, page) {
  const children = node.children.map((child) => renderNode(child, page));
  switch (node.type) {
    case "text":
      return renderWikiLinks(node.text);
    case "softbreak":
      return " ";
    case "code_inline":
      return h("code", node.text);
    case "fence":
    case "code_block":
      return h("pre", node.text);
    case "link":
    case "image": // rendered as a link: loading it would tell its server that the page was read
      return renderMarkdownLink(node.href ?? "", children, page);
    default:
      return ALLOWED_TAGS.has(node.tag) ? h(node.tag === "h1" ? "h2.title" : node.tag, children) : children;
  }
}

function renderWikiLinks(text) {
  const parts = text.split(WIKI_LINK_PATTERN); // repeats: plain text, link target, link label
  return parts.map((part, index) => {
    if (index % 3 === 0) return part;
    return index % 3 === 1 && renderPageLink(part.replace(/#.+/, ""), parts[index + 1] || part);
  });
}

/** Link to an HTTP(S) URL or a relative Markdown file. For any other `href`, return only `label`. */
function renderMarkdownLink(href, label, page) {
  if (/^https?:\/\//i.test(href)) return h("a", { href, rel: "noreferrer noopener", target: "_blank" }, label);
  if (!/^[^:/][^:]*\.md(#|$)/.test(href)) return label;
  const path = new URL(href, `file:///${page.name.split("/").map(encodeURIComponent).join("/")}`).pathname;
  // Unlike decodeURIComponent, URLSearchParams accepts a stray percent sign.
  return renderPageLink(new URLSearchParams(`name=${path.slice(1, -3).replace(/[+&]/g, encodeURIComponent)}`).get("name"), label);
}
