// The parts that panels are made of.

import { element } from "./page.js";

export const heading = (text) => element("h2", {}, text);
export const hint = (...text) => element("p", { className: "hint" }, text);
export const big = (text) => element("p", { className: "big" }, text);

/** It makes these changes to the address. */
export function choice(label, changes, properties = {}) {
  const button = element("button", { type: "button", ...properties }, label);
  button.dataset.choose = JSON.stringify(changes);
  return button;
}

/** A line of a list, with a remark at its end. */
export function row(label, remark, changes, isChosen = false) {
  const text = [element("span", {}, label), element("small", {}, remark)];
  return choice(text, changes, { className: "row", ariaCurrent: isChosen });
}

export function swatch(colour, height = 10, width = height) {
  const made = element("i");
  Object.assign(made.style, { background: colour, height: `${height}px`, width: `${width}px` });
  return made;
}

export function legend(entries) {
  const items = entries.map(({ colour, height, width = 30, label, note }) => {
    const sample = element("b", {}, swatch(colour, height, width));
    return element("li", {}, sample, element("span", {}, label), element("small", {}, note));
  });
  return element("ul", { className: "legend" }, items);
}

/** Those with no value are left out. */
export function facts(pairs) {
  const known = Object.entries(pairs).filter(([, value]) => value);
  const rows = known.map(([name, value]) => [element("dt", {}, name), element("dd", {}, value)]);
  return element("dl", {}, rows);
}
