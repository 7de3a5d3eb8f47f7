// Creates DOM elements and patches them in place. A string always becomes a text node, never HTML.

const EVENT_HANDLERS = ["onclick", "onsubmit", "oninput", "onchange"];

function populateElement(element, properties, children) {
  for (const [name, value] of Object.entries(properties)) {
    if (value === null || value === undefined || value === false) continue;
    if (EVENT_HANDLERS.includes(name)) element[name] = value;
    else if (name === "style") Object.assign(element.style, value);
    else element.setAttribute(name, value);
  }
  for (const child of children.flat(Infinity)) {
    if (child || child === 0) element.append(child);
  }
  return element;
}

function parseArguments(selector, rest) {
  const [tag, ...classes] = selector.split(".");
  const [properties, ...children] = rest[0]?.constructor === Object ? rest : [{}, ...rest];
  return [tag || "div", { ...properties, class: [...classes, properties.class].join(" ").trim() || null }, children];
}

/** Create an HTML element, in hyperscript style: `h("a.muted", { href }, "text")`. The properties are optional. */
export function h(selector, ...rest) {
  const [tag, properties, children] = parseArguments(selector, rest);
  return populateElement(document.createElement(tag), properties, children);
}

/** Create an SVG element, with the same arguments as `h`. */
export function svg(selector, ...rest) {
  const [tag, properties, children] = parseArguments(selector, rest);
  return populateElement(document.createElementNS("http://www.w3.org/2000/svg", tag), properties, children);
}

/**
 * Make the children of `oldParent` match those of `newParent`, preserving focus, selection and scroll position.
 * An element is replaced, not patched, if its `data-key` changes. A custom element manages its own children.
 */
export function patchChildren(oldParent, newParent) {
  const oldNodes = [...oldParent.childNodes];
  const newNodes = [...newParent.childNodes];
  newNodes.forEach((newNode, index) => {
    const oldNode = oldNodes[index];
    if (!oldNode) oldParent.append(newNode);
    else if (oldNode.nodeName !== newNode.nodeName || oldNode.dataset?.key !== newNode.dataset?.key) oldNode.replaceWith(newNode);
    else if (newNode.nodeType === Node.TEXT_NODE) {
      if (oldNode.data !== newNode.data) oldNode.data = newNode.data;
    } else if (!newNode.nodeName.includes("-")) patchElement(oldNode, newNode);
  });
  for (const oldNode of oldNodes.slice(newNodes.length)) oldNode.remove();
}

function patchElement(oldElement, newElement) {
  for (const name of oldElement.getAttributeNames()) {
    if (name !== "open" && !newElement.hasAttribute(name)) oldElement.removeAttribute(name);
  }
  for (const { name, value } of newElement.attributes) {
    if (name === "open" || oldElement.getAttribute(name) === value) continue;
    if (name === "style") oldElement.style.cssText = value;
    else oldElement.setAttribute(name, value);
    if (name === "value" && oldElement !== document.activeElement) oldElement.value = value;
  }
  for (const name of EVENT_HANDLERS) oldElement[name] = newElement[name];
  const isLogAtEnd = oldElement.classList.contains("log") && oldElement.scrollTop + oldElement.clientHeight >= oldElement.scrollHeight - 4;
  patchChildren(oldElement, newElement);
  if (isLogAtEnd) oldElement.scrollTop = oldElement.scrollHeight;
}

/** Return an invisible element. `patchChildren` matches nodes by index, so omitting a node would make later ones lose their focus. */
export const createPlaceholder = () => h("section", { hidden: "" });

export const isTextInput = (element) => element.matches("textarea, input:not([type=checkbox])");
