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
  const wanted = container.cloneNode();
  wanted.append(...given(children));
  if (wanted.isEqualNode(container)) return;
  const focused = [...container.querySelectorAll(FOCUSABLE)].indexOf(document.activeElement);
  container.replaceChildren(...wanted.childNodes);
  container.querySelectorAll(FOCUSABLE)[focused]?.focus({ preventScroll: true });
}
