// The diff viewer: a file list, and each file's patch, which is fetched when it is about to scroll into view.

import { describeError, fetchJson, fetchVersionedJson } from "./api.js";
import { renderBadge, renderCommit, renderEmptyState, renderText } from "./components.js";
import { h } from "./dom.js";
import { formatCount, formatInteger, sumBy } from "./numbers.js";
import { parsePatch, renderPatchTable } from "./patch.js";

const FILES_PER_PAGE = 200;
const LINES_PER_PAGE = 2000; // a file with more changed lines is loaded only on request
const WHOLE_FILE_CONTEXT = 1_000_000;
const LINE_HEIGHT = 20; // in pixels, as in diff.css
const PRELOAD_MARGIN = "1200px";
const LIVE_REFRESH_SECONDS = 3;
const MAX_CACHED_PATCHES = 500;
const MAX_VIEWED_FILES = 5000;
const CHANGE_MARKS = { added: ["A", "success"], deleted: ["D", "danger"], modified: ["M", "warning"], renamed: ["R", "pending"] };

const patchesByKey = new Map();

/** `selector` has the `task` and the `attempt`, or neither for the whole result. The files in `flaggedPaths` come first. */
export async function renderDiffViewer(goal, selector, { flaggedPaths = [], isLive = false, emptyMessage = "There is no diff." } = {}) {
  const version = isLive ? Math.floor(Date.now() / 1000 / LIVE_REFRESH_SECONDS) : goal.version;
  const diff = await fetchVersionedJson("diff", { goal: goal.name, ...selector }, version);
  if (!diff.files?.length) return h(".card", renderEmptyState(diff.files ? "No file has changed." : emptyMessage));
  const viewer = h("diff-viewer", { "data-key": JSON.stringify([diff.base, diff.target, diff.note, flaggedPaths]) });
  return Object.assign(viewer, { diff, flaggedPaths: new Set(flaggedPaths) });
}

const renderLineCounts = (added, removed) =>
  h("span.line-counts", added === null ? "binary" : [h("b.success", `+${formatInteger(added)}`), " ", h("b.danger", `−${formatInteger(removed)}`)]);

// A file stays marked as viewed until its content changes.
const getViewedKey = (file) => `${file.blob.slice(0, 12)} ${file.id}`;
const readViewedKeys = () => new Set(JSON.parse(localStorage.viewedFiles ?? "[]"));

function saveViewedState(file, isViewed) {
  const keys = readViewedKeys();
  keys[isViewed ? "add" : "delete"](getViewedKey(file));
  localStorage.viewedFiles = JSON.stringify([...keys].slice(-MAX_VIEWED_FILES));
}

class DiffViewer extends HTMLElement {
  #filterText = "";
  #pageCount = 1;
  #fileList = h("nav.file-list", { "aria-label": "Changed files" });
  #sections = h(".file-sections");
  #viewedCount = h("span");
  #observer = new IntersectionObserver((entries) => entries.forEach(({ isIntersecting, target }) => isIntersecting && target.loadPatch()), {
    rootMargin: PRELOAD_MARGIN,
    scrollMargin: PRELOAD_MARGIN,
  });

  connectedCallback() {
    const { files, note, source, base, target } = this.diff;
    const setLayout = ({ target: checkbox }) => {
      localStorage.diffLayout = checkbox.checked ? "split" : "unified";
      this.#renderFiles();
    };
    const filterFiles = ({ target: input }) => {
      [this.#filterText, this.#pageCount] = [input.value.trim().toLowerCase(), 1];
      this.#renderFiles();
    };
    const toolbar = h(
      ".diff-toolbar",
      h("strong", formatCount(files.length, "file")),
      renderLineCounts(sumBy(files, (file) => file.added_lines), sumBy(files, (file) => file.removed_lines)),
      h("span.muted", source === "result" ? [renderCommit(base), " → ", renderCommit(target)] : source === "commit" && ["commit ", renderCommit(target)]),
      h("span.aside", this.#viewedCount),
      h("label.layout-toggle", h("input", { type: "checkbox", checked: localStorage.diffLayout === "split" && "", onchange: setLayout }), "Side by side"),
      h("button.icon", { title: "Previous file (k)", "aria-label": "Previous file", "aria-keyshortcuts": "k", onclick: () => this.#moveToFile(-1) }, "↑"),
      h("button.icon", { title: "Next file (j)", "aria-label": "Next file", "aria-keyshortcuts": "j", onclick: () => this.#moveToFile(1) }, "↓"),
    );
    const filterBox = h("input", { type: "search", placeholder: "Filter files", "aria-label": "Filter files", "aria-keyshortcuts": "/", oninput: filterFiles });
    filterBox.addEventListener("keydown", (event) => event.key === "Enter" && event.preventDefault()); // it would submit a dialog
    this.replaceChildren(h("p.outcome.pending", renderText(note)), toolbar, h(".diff-layout", h("aside.card", filterBox, this.#fileList), this.#sections));
    for (const button of toolbar.querySelectorAll("button")) button.type = "button";
    this.#renderFiles();
  }

  disconnectedCallback() {
    this.#observer.disconnect();
  }

  #renderFiles() {
    const matches = this.diff.files
      .filter((file) => file.path.toLowerCase().includes(this.#filterText))
      .sort((left, right) => this.flaggedPaths.has(right.path) - this.flaggedPaths.has(left.path));
    const viewedKeys = readViewedKeys();
    const parts = matches.slice(0, this.#pageCount * FILES_PER_PAGE).map((file) => this.#renderFile(file, viewedKeys.has(getViewedKey(file))));
    const renderMoreButton = () => {
      const onclick = () => (this.#pageCount++, this.#renderFiles());
      return matches.length > parts.length ? [h("button", { type: "button", onclick }, `Show more of the ${formatInteger(matches.length)} files`)] : [];
    };
    this.#observer.disconnect();
    this.#fileList.replaceChildren(...parts.map(({ listItem }) => listItem), ...renderMoreButton());
    this.#sections.replaceChildren(...(parts.length ? parts.map(({ section }) => section) : [renderEmptyState("No file matches.")]), ...renderMoreButton());
    for (const { body } of parts) if (body.loadPatch) this.#observer.observe(body);
    this.#updateViewedCount();
  }

  #updateViewedCount() {
    const viewedKeys = readViewedKeys();
    const { files } = this.diff;
    this.#viewedCount.textContent = `${formatInteger(sumBy(files, (file) => viewedKeys.has(getViewedKey(file))))} of ${formatInteger(files.length)} viewed`;
  }

  #renderFile(file, isViewed) {
    const [mark, variant] = CHANGE_MARKS[file.change];
    const renderMark = () => h(`span.change-mark.${variant}`, { title: file.change }, mark);
    const body = this.#createBody(file);
    const setViewed = (isChecked) => {
      body.hidden = isChecked;
      listItem.classList.toggle("viewed", isChecked);
    };
    const onchange = ({ target: { checked } }) => {
      setViewed(checked);
      saveViewedState(file, checked);
      this.#updateViewedCount();
      if (section.getBoundingClientRect().top < 0) section.scrollIntoView();
    };
    const toggleWholeFile = ({ target: button }) => {
      button.ariaPressed = button.ariaPressed !== "true";
      this.#loadPatch(file, body, button.ariaPressed === "true" ? WHOLE_FILE_CONTEXT : undefined);
    };
    const section = h(
      "section.file",
      { tabindex: -1, "aria-label": file.path },
      h(
        ".file-title",
        renderMark(),
        h("code", file.old_path && `${file.old_path} → `, file.path),
        this.flaggedPaths.has(file.path) && renderBadge("needs approval", "warning"),
        renderLineCounts(file.added_lines, file.removed_lines),
        file.change === "modified" && file.added_lines !== null && h("button.link", { type: "button", "aria-pressed": "false", onclick: toggleWholeFile }, "Whole file"),
        h("label", h("input", { type: "checkbox", checked: isViewed && "", onchange }), "Viewed"),
      ),
      body,
    );
    const nameStart = file.path.lastIndexOf("/") + 1;
    const listItem = h(
      "button",
      { type: "button", title: file.path, onclick: () => focusSection(section) },
      renderMark(),
      h("span.file-name", file.path.slice(nameStart), " ", h("span.muted", file.path.slice(0, Math.max(0, nameStart - 1)))),
      renderLineCounts(file.added_lines, file.removed_lines),
    );
    setViewed(isViewed);
    return { section, listItem, body };
  }

  #createBody(file) {
    const body = h(".file-body");
    const changedLineCount = file.added_lines + file.removed_lines;
    const loadPatch = () => {
      this.#observer.unobserve(body);
      this.#loadPatch(file, body);
    };
    if (patchesByKey.has(this.#getPatchKey(file))) loadPatch();
    else if (changedLineCount > LINES_PER_PAGE) body.append(h("p.more", h("button", { type: "button", onclick: loadPatch }, `Show the ${formatInteger(changedLineCount)} changed lines`)));
    else {
      // The estimated height keeps the scroll position steady, and the files below it unloaded.
      body.style.minHeight = `${(changedLineCount + 1) * LINE_HEIGHT}px`;
      body.loadPatch = loadPatch;
    }
    return body;
  }

  #getPatchKey(file, context) {
    return `${this.diff.base} ${file.blob} ${file.id} ${context}`;
  }

  async #loadPatch(file, body, context) {
    const key = this.#getPatchKey(file, context);
    try {
      const patch = patchesByKey.get(key) ?? (await fetchJson("patch", { base: this.diff.base, target: this.diff.target, file: file.id, context }));
      if (patchesByKey.size >= MAX_CACHED_PATCHES) patchesByKey.clear();
      if (file.added_lines + file.removed_lines <= LINES_PER_PAGE) patchesByKey.set(key, patch);
      const lines = parsePatch(patch.text);
      if (patch.is_truncated) lines.push({ type: "note", text: "The patch is too long to show. `loomwork diff` prints all of it." });
      body.replaceChildren();
      appendLines(body, lines.length ? lines : [{ type: "note", text: file.change === "renamed" ? "The content has not changed." : "The file is empty." }], this);
    } catch (error) {
      const retryButton = h("button", { type: "button", onclick: () => this.#loadPatch(file, body, context) }, "Try again");
      body.replaceChildren(h("p.more", { role: "alert" }, describeError(error), " ", retryButton));
    }
    body.style.minHeight = "";
  }

  /** Focus the file that is `step` files away from the focused one or, if that is off screen, from the first visible one. */
  #moveToFile(step) {
    const sections = [...this.#sections.querySelectorAll(".file")];
    const isVisible = (section) => section.getBoundingClientRect().bottom > 0 && section.getBoundingClientRect().top < innerHeight;
    const focusedIndex = sections.findIndex((section) => section.contains(document.activeElement) && isVisible(section));
    const visibleIndex = Math.max(0, sections.findIndex(isVisible));
    const isAtStart = sections[0]?.getBoundingClientRect().top > 0;
    const section = sections[focusedIndex >= 0 ? focusedIndex + step : isAtStart ? 0 : visibleIndex + step];
    if (section) focusSection(section);
  }
}

function focusSection(section) {
  section.focus({ preventScroll: true });
  section.scrollIntoView();
}

function appendLines(body, lines, viewer) {
  const isSplit = localStorage.diffLayout === "split" && getComputedStyle(viewer.querySelector(".layout-toggle")).display !== "none";
  body.append(renderPatchTable(lines.slice(0, LINES_PER_PAGE), isSplit));
  if (lines.length <= LINES_PER_PAGE) return;
  const onclick = () => (more.remove(), appendLines(body, lines.slice(LINES_PER_PAGE), viewer));
  const more = body.appendChild(h("p.more", h("button", { type: "button", onclick }, `Show more (${formatCount(lines.length - LINES_PER_PAGE, "line")} left)`)));
}

customElements.define("diff-viewer", DiffViewer);
