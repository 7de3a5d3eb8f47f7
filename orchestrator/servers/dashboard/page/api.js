// Requests to the server's API, and the page's hash-based URLs.

/** An expected failure, whose message is shown to the user. */
export class ApiError extends Error {}

export const OFFLINE_MESSAGE = "The dashboard's server is not responding.";

async function parseResponse(response) {
  if (response.ok) return response.json();
  if (response.status === 401) throw new ApiError("This URL has expired. Open the URL that `loomwork dashboard` printed last.");
  const body = await response.json().catch(() => ({}));
  throw new ApiError(body.error ?? `The server returned status ${response.status}. See the server's terminal for the cause.`);
}

function buildQueryString(query) {
  const entries = Object.entries(query).filter(([, value]) => value || value === 0);
  return entries.length ? `?${new URLSearchParams(entries)}` : "";
}

export const fetchJson = (path, query = {}) => fetch(`api/${path}${buildQueryString(query)}`).then(parseResponse);
export const postJson = (path, body) => fetch(`api/${path}`, { method: "POST", body: JSON.stringify(body) }).then(parseResponse);
export const callTool = (name, toolArguments = {}) => postJson(`tools/${name}`, toolArguments);
export const describeError = (error) => (error instanceof ApiError ? error.message : OFFLINE_MESSAGE);

/** Resolve to `{ error: message }` if the server refuses `request`, so that the rest of a page can still be shown. */
export const catchApiError = (request) =>
  request.catch((error) => {
    if (error instanceof ApiError) return { error: error.message };
    throw error;
  });

const MAX_CACHED_RESPONSES = 16;
const cachedResponses = new Map();

/** Like `fetchJson`, but reuse the last response to the same request while `version` is unchanged. */
export async function fetchVersionedJson(path, query, version) {
  const key = path + buildQueryString(query);
  const entry = cachedResponses.get(key)?.version === version ? cachedResponses.get(key) : { version, response: await fetchJson(path, query) };
  cachedResponses.delete(key);
  cachedResponses.set(key, entry);
  if (cachedResponses.size > MAX_CACHED_RESPONSES) cachedResponses.delete(cachedResponses.keys().next().value);
  return entry.response;
}

export const buildUrl = (path, query = {}) => `#/${path}${buildQueryString(query)}`;
export const buildGoalUrl = (goal, query = {}) => buildUrl("goals", { goal, ...query });
export const buildTaskUrl = (goal, task, query = {}) => buildGoalUrl(goal, { task, ...query });
export const buildCheckUrl = (goal, run, check) => buildGoalUrl(goal, { run, check });

export function getCurrentRoute() {
  const url = new URL(location.hash.replace(/^#?\/*/, "/"), location.origin);
  return { path: url.pathname.slice(1), query: Object.fromEntries(url.searchParams) };
}

/** Return the current page's URL, with `queryChanges` merged into its query. */
export function buildCurrentUrl(queryChanges) {
  const { path, query } = getCurrentRoute();
  return buildUrl(path, { ...query, ...queryChanges });
}

/** Return the URL's `pages` parameter: how many pages of a long list or log to show. */
export const getPageCount = (query) => Math.min(1000, Math.max(1, Number.parseInt(query.pages) || 1));

export const requestRefresh = () => dispatchEvent(new Event("hashchange"));
