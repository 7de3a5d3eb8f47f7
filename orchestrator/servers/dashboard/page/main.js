// The router: renders the page for the current URL, and polls for updates.

import { resumeRunningJobs } from "./actions.js";
import { ApiError, buildGoalUrl, buildUrl, describeError, fetchJson, getCurrentRoute } from "./api.js";
import { renderBreadcrumb, renderEmptyState } from "./components.js";
import { h, isTextInput, patchChildren } from "./dom.js";

// By the first path segment. Each module exports `renderPage`, which returns null if nothing has changed.
// A change of one of `viewParameters` opens another view, which starts at the top of the page.
const SECTIONS = {
  goals: { label: "Goals", module: "./goals.js", pollSeconds: 1, viewParameters: ["goal", "task", "check"] },
  agents: { label: "Agents", module: "./agents.js", pollSeconds: 1 },
  memory: { label: "Memory", module: "./memory.js", pollSeconds: 5 },
  wiki: { label: "Wiki", module: "./wiki.js", pollSeconds: 10, viewParameters: ["name"], hasSidebar: true },
  code: { label: "Code", module: "./code.js", pollSeconds: 30, viewParameters: ["file"] },
  compression: { label: "Compression", module: "./compression.js", pollSeconds: 5 },
  skills: { label: "Skills", module: "./skills.js", pollSeconds: 5, viewParameters: ["name"], hasSidebar: true },
};

const main = document.querySelector("main");
const offlineBanner = document.querySelector("#offline");
const scrollPositionsByEntry = new Map(); // by the id of a history entry
let latestRefreshId = 0;
let pollTimer;
let displayed = {};

async function refreshPage({ isPoll = false } = {}) {
  const refreshId = ++latestRefreshId;
  clearTimeout(pollTimer);
  const { path, query } = getCurrentRoute();
  const section = Object.hasOwn(SECTIONS, path) ? path : "goals";
  const { module, pollSeconds, viewParameters = [] } = SECTIONS[section];
  const view = JSON.stringify([section, ...viewParameters.map((name) => query[name])]);
  const canSkip = isPoll && displayed.url === location.hash;
  const links = Object.entries(SECTIONS).map(([key, { label }]) => h("a", { href: buildUrl(key), "aria-current": key === section && "page" }, label));
  patchChildren(document.querySelector("header nav"), h("nav", links));
  main.ariaBusy = !isPoll;
  let content;
  let url = location.hash;
  try {
    content = await (await import(module)).renderPage({ query, isPoll: canSkip });
    offlineBanner.hidden = true;
  } catch (error) {
    // After a failed poll, the content stays. A later poll replaces an error, since `displayed.url` is unset.
    if (canSkip || !(error instanceof ApiError)) {
      offlineBanner.textContent = `${describeError(error)} This page may be out of date.`;
      offlineBanner.hidden = false;
    } else content = [renderBreadcrumb(SECTIONS[section].label, buildUrl(section)), h(".card", renderEmptyState(error.message))];
    url = undefined;
    if (!(error instanceof ApiError)) console.error(error);
  }
  if (refreshId !== latestRefreshId) return;
  main.ariaBusy = false;
  if (content) displayContent(content, { section, view, url });
  pollTimer = setTimeout(() => document.hidden || refreshPage({ isPoll: true }), pollSeconds * 1000);
}

function displayContent(content, { section, view, url }) {
  if (!history.state) history.replaceState({ id: Math.random() }, "");
  const oldElements = new Set(main.querySelectorAll(".log, .reveal"));
  const isTyping = section === displayed.section && isTextInput(document.activeElement);
  if (view === displayed.view || isTyping || (section === displayed.section && SECTIONS[section].hasSidebar)) patchChildren(main, h("main", content));
  else {
    main.replaceChildren(...h("main", content).childNodes);
    if (displayed.view) main.focus({ preventScroll: true });
  }
  for (const log of main.querySelectorAll(".log")) if (!oldElements.has(log)) log.scrollTop = log.scrollHeight;
  if (view !== displayed.view) scrollTo(0, scrollPositionsByEntry.get(history.state.id) ?? 0);
  for (const element of main.querySelectorAll(".reveal")) if (!oldElements.has(element)) element.scrollIntoView({ block: "nearest" });
  displayed = { section, view, url, entryId: history.state.id };
  scrollPositionsByEntry.set(displayed.entryId, scrollY);
  document.title = `${main.querySelector("h1")?.textContent ?? SECTIONS[section].label} · Loomwork`;
}

/** `theme` is "dark", "light", or undefined for the system's. */
function setTheme(theme) {
  document.documentElement.style.colorScheme = theme ?? "light dark";
  document.querySelector("#theme").textContent = `Theme: ${theme ?? "system"}`;
  if (theme) localStorage.theme = theme;
  else localStorage.removeItem("theme");
}

document.querySelector("#theme").onclick = () => setTheme({ undefined: "dark", dark: "light" }[localStorage.theme]);
document.querySelector("#skip").onclick = () => main.focus();
addEventListener("hashchange", () => refreshPage());
document.addEventListener("visibilitychange", () => document.hidden || refreshPage());
addEventListener("scroll", () => scrollPositionsByEntry.set(displayed.entryId, scrollY));
// An element that has `aria-keyshortcuts` gets the focus (an input) or a click when that key is pressed.
addEventListener("keydown", (event) => {
  if (event.ctrlKey || event.metaKey || event.altKey || isTextInput(event.target)) return;
  const scope = document.querySelector("dialog[open]") ?? main;
  const target = [...scope.querySelectorAll("[aria-keyshortcuts]")].find((element) => element.ariaKeyShortcuts === event.key);
  if (!target) return;
  event.preventDefault();
  if (isTextInput(target)) target.focus();
  else target.click();
});

history.scrollRestoration = "manual";
setTheme(localStorage.theme);
// Only the default page depends on the list of goals, which is slow to load if there are many.
const hasRoute = Boolean(location.hash);
if (hasRoute) refreshPage();
const { project, goals, team_requests: teamRequests } = await fetchJson("goals").catch(() => ({ project: "", goals: [] }));
document.querySelector("#project").textContent = project;
if (!location.hash && goals.length === 1 && !teamRequests.length) history.replaceState(null, "", buildGoalUrl(goals[0].name));
if (!hasRoute) refreshPage();
resumeRunningJobs();
