// A value over one day, with the chosen time marked.

import { svg } from "./page.js";

/** `line` and `dots` are pairs of a time and a value. */
export function dayChart({ clock, day, time }, label, line, dots = []) {
  const most = Math.max(1, ...[...line, ...dots].map(([, value]) => value));
  const step = [1, 2, 5, 10, 20, 30].find((each) => most <= 6 * each) ?? 60;
  const top = 2 * step * Math.ceil(most / step / 2);
  const x = (ms) => 26 + (284 * (ms - day.since)) / (day.until - day.since);
  const y = (value) => 112 - (104 * value) / top;
  const tick = (ms) => svg("text", { x: x(ms), y: 126, "text-anchor": "middle" }, clock.time(ms));
  return svg(
    "svg",
    { class: "chart", viewBox: "0 0 318 130", role: "img", "aria-label": label },
    [0, top / 2, top].map((value) => [
      svg("line", {
        class: "grid",
        x1: x(day.since),
        x2: x(day.until),
        y1: y(value),
        y2: y(value),
      }),
      svg("text", { x: 22, y: y(value) + 3, "text-anchor": "end" }, value),
    ]),
    clock.ticks(day, 6).map(tick),
    svg("line", { class: "moment", x1: x(time), x2: x(time), y1: y(0), y2: y(top) }),
    svg("polyline", { class: "typical", points: line.map(([ms, v]) => [x(ms), y(v)]).join(" ") }),
    dots.map(([ms, value]) =>
      svg("circle", { class: "measured", cx: x(ms), cy: y(value), r: 2.6 }),
    ),
  );
}
