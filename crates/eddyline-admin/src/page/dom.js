// Builds elements, and brings the page in line with them without losing a selection, the focus or an open list.

/** @typedef {Node | string | false | null | undefined} Child */

const SVG_TAGS = ["svg", "path"];
/** Each of these is held as a whole while text in it is selected, so that its figures stay of one moment. */
const HELD_WHOLE = "article, tr, li, p";

/** Children are appended as nodes or text, never as markup, so a name cannot become HTML.
 * @param {string} tag @param {Record<string, string | number>} attributes @param {Child[]} children */
export function element(tag, attributes = {}, ...children) {
  const made = SVG_TAGS.includes(tag) ? document.createElementNS("http://www.w3.org/2000/svg", tag) : document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) made.setAttribute(name, String(value));
  made.append(...children.filter(Boolean));
  return made;
}

/** Gives `parent` the `wanted` children by changing those that it has. They are matched by `data-key`, or else by position.
 * @param {Element} parent @param {Child[]} wanted */
export function update(parent, wanted) {
  const keyOf = (/** @type {Node} */ node, /** @type {number} */ index) => `${node.nodeName} ${node.dataset?.key ?? index}`;
  const present = new Map([...parent.childNodes].map((node, index) => [keyOf(node, index), node]));
  const next = wanted.filter(Boolean).map((node, index) => {
    const match = present.get(keyOf(node, index));
    present.delete(keyOf(node, index));
    return match ? change(match, node) : node;
  });
  const kept = new Set(next);
  for (const node of [...parent.childNodes]) if (!kept.has(node)) node.remove();
  next.forEach((node, index) => parent.childNodes[index] === node || parent.insertBefore(node, parent.childNodes[index] ?? null));
}

/** @param {Node} node @param {Node} model */
function change(node, model) {
  if (node instanceof Text) {
    if (node.data !== model.data) node.data = model.data;
  } else if (node.matches(HELD_WHOLE) && isSelected(node)) {
    node.classList.add("held");
  } else {
    for (const { name, value } of model.attributes) if (node.getAttribute(name) !== value) node.setAttribute(name, value);
    for (const name of node.getAttributeNames()) if (name !== "open" && !model.hasAttribute(name)) node.removeAttribute(name);
    update(node, [...model.childNodes]);
  }
  return node;
}

/** @param {Node} node */
function isSelected(node) {
  const selection = getSelection();
  return !selection.isCollapsed && selection.getRangeAt(0).intersectsNode(node);
}
