// Messages in a corner of the window, which stay visible while the page changes.

import { renderText } from "./components.js";
import { h, patchChildren } from "./dom.js";

const MAX_TOASTS = 3;
const SUCCESS_TIMEOUT_MS = 20_000;
const toastsById = new Map();

/** Show or update the toast `id`. An error stays until the user dismisses it, or newer toasts push it out. */
export function showToast(id, variant, title, message) {
  const container = document.querySelector("#toasts");
  if (!toastsById.has(id)) toastsById.set(id, container.appendChild(h("div")));
  const toast = toastsById.get(id);
  toast.className = `toast ${variant}`;
  toast.role = variant === "danger" ? "alert" : "status";
  const dismissButton = h("button.icon", { "aria-label": "Dismiss", onclick: () => toast.remove() }, "×");
  patchChildren(toast, h("div", h("strong", renderText(title)), dismissButton, h("p", renderText(message))));
  if (!toast.isConnected && variant !== "active") container.append(toast); // a result, after its progress was dismissed
  if (variant === "success") setTimeout(() => toast.matches(":hover, :focus-within") || toast.remove(), SUCCESS_TIMEOUT_MS);
  if (container.children.length > MAX_TOASTS) container.firstElementChild.remove();
}
