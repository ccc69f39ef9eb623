// Building the page. Strings only ever become text nodes, so nobody's text is read as markup.

/** @type {(id: string) => any} */
export const byId = (id) => document.getElementById(id);

export const html = (tag, attributes, ...children) =>
  fill(document.createElement(tag), attributes, children);

export const svg = (tag, attributes, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

export const classes = (...names) => names.filter(Boolean).join(" ");

export const remark = (isSevere, ...parts) =>
  html("li", { class: isSevere ? "severe" : "" }, parts);

export const remarks = (items) => html("ul", { class: "remarks" }, items);

export function onSubmit(id, action) {
  byId(id).addEventListener("submit", (event) => {
    event.preventDefault();
    action();
  });
}

function fill(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.append(...children.flat(Infinity).filter((child) => child || child === 0));
  return element;
}

/** Replace what an element holds. Nodes are kept where they can be, and focus with them. */
export function show(element, ...children) {
  patchChildren(element, html("div", {}, children));
}

/** A caret under a line of the message becomes a mark within it, which survives wrapping. */
export function showError(element, message) {
  const found = message?.match(/^(.*\n)([^\n]*)\n( *)\^$(.*)/ms);
  if (!found) return show(element, message);
  const [, before, line, indent, after] = found;
  // The broker counts characters, where JavaScript would count halves of some.
  const letters = [...line];
  const mark = html("mark", {}, letters[indent.length] ?? " ");
  const [left, right] = [letters.slice(0, indent.length), letters.slice(indent.length + 1)];
  return show(element, before, left.join(""), mark, right.join(""), after);
}

function patchChildren(old, fresh) {
  const wanted = [...fresh.childNodes];
  wanted.forEach((child, position) => {
    const present = old.childNodes[position];
    if (!present) old.append(child);
    else if (present.nodeName !== child.nodeName) present.replaceWith(child);
    else if (!present.isEqualNode(child)) patch(present, child);
  });
  while (old.childNodes.length > wanted.length) old.lastChild.remove();
}

/** Make `old` look like `fresh`, which gives up its children. */
export function patch(old, fresh) {
  if (old.nodeType === Node.TEXT_NODE) {
    old.data = fresh.data;
    return;
  }
  for (const name of old.getAttributeNames()) {
    if (!fresh.hasAttribute(name)) old.removeAttribute(name);
  }
  for (const { name, value } of fresh.attributes) old.setAttribute(name, value);
  patchChildren(old, fresh);
}
