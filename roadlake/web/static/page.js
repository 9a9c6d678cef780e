// What all views share. Text enters the page as text nodes only, never as HTML.

export const ROOT = new URL("..", import.meta.url).href;
export const byId = (id) => document.getElementById(id);
export const number = (value) => Math.round(value).toLocaleString("en");

export function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

export function svg(tag, attributes, ...children) {
  const made = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) made.setAttribute(name, value);
  made.append(...children);
  return made;
}

export async function get(path, query = {}) {
  const reply = await fetch(`${ROOT}${path}?${new URLSearchParams(query)}`).catch(() => {
    throw new Error("The service does not answer. Is it still running?");
  });
  if (reply.ok) return reply.json();
  const { detail } = await reply.json().catch(() => ({}));
  throw new Error(typeof detail === "string" ? detail : `The service answered ${reply.status}.`);
}

export function notify(text) {
  byId("notice").textContent = text;
}

export function showLegend(id, entries) {
  const items = entries.map(({ colour, height, label, note = "" }) => {
    const swatch = element("i");
    Object.assign(swatch.style, { background: colour, height: `${height}px` });
    return element("li", {}, swatch, element("span", {}, label), element("span", {}, note));
  });
  byId(id).replaceChildren(...items);
}

export function showDetails(...content) {
  byId("details-content").replaceChildren(...content);
  byId("details").hidden = !content.length;
}

export function facts(pairs) {
  const rows = Object.entries(pairs).map(([k, v]) => [element("dt", {}, k), element("dd", {}, v)]);
  return element("dl", {}, ...rows.flat());
}
