// Make and place elements. Text enters the page as text nodes only, never as HTML.

const FOCUSABLE = "a, button, select";

export const byId = (id) => document.getElementById(id);
const given = (children) => children.flat(Infinity).filter((child) => child || child === 0);

/** Children may be lists, and those that are false or missing are left out. */
export function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...given(children));
  return made;
}

export function svg(tag, attributes, ...children) {
  const made = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) made.setAttribute(name, value);
  made.append(...given(children));
  return made;
}

/** Leaves alone what is the same already, so that focus and selected text outlast news. */
export function fill(container, ...children) {
  const holder = document.createDocumentFragment();
  holder.append(...given(children));
  const [old, wanted] = [[...container.childNodes], [...holder.childNodes]];
  const focused = document.activeElement;
  const place = [...container.querySelectorAll(FOCUSABLE)].indexOf(focused);
  for (const [index, node] of wanted.entries()) {
    if (!old[index]) container.append(node);
    else if (!node.isEqualNode(old[index])) old[index].replaceWith(node);
  }
  for (const node of old.slice(wanted.length)) node.remove();
  if (place < 0 || focused.isConnected) return;
  const heir = container.querySelectorAll(FOCUSABLE)[place] ?? container.closest("[tabindex]");
  heir?.focus({ preventScroll: true });
}
