// One road's panel: its speed, what that rests on, and its day against its profile.

import { QUARTER } from "./clock.js";
import { element, facts, number, svg } from "./page.js";

const COMPASS = ["north", "east", "south", "west"];
const count = (n, noun) => `${number(n)} ${noun}${n === 1 ? "" : "s"}`;

export function describeRoad(road, clock, times, turnRound) {
  const kind = `${road.highway.replaceAll("_", " ")}, ${number(road.length_m)} m`;
  const parts = [
    element("h2", {}, road.name ?? "Unnamed road"),
    element(
      "p",
      { className: "hint" },
      `${kind}, ${heading(road.geometry)}bound, way ${road.way_id}`,
    ),
  ];
  if (road.vehicles) {
    const source = road.source === "observed" ? "Observed" : "Predicted";
    parts.push(
      element("p", { className: "big" }, `${number(road.speed_kmh)} km/h`),
      element("p", { className: "hint" }, `${source} for ${clock.time(times.time)}`),
      chart(road, clock, times),
      element("p", { className: "hint" }, "Dots are measured; the line is the profile."),
      facts({
        "Typical then": `${number(road.typical_kmh)} km/h`,
        "Free flow": `${number(road.free_flow_kmh)} km/h`,
        "In the 90 minutes before": count(road.recent_traversals, "traversal"),
        "In the profile": count(road.profile_traversals, "traversal"),
      }),
    );
  } else {
    parts.push(element("p", {}, "No vehicle has driven here in this direction."));
  }
  if (road.opposite >= 0)
    parts.push(element("button", { onclick: turnRound }, "⇄ Other direction"));
  return parts;
}

function heading({ coordinates }) {
  const [[lon, lat], [endLon, endLat]] = [coordinates[0], coordinates.at(-1)];
  const angle = Math.atan2((endLon - lon) * Math.cos((lat * Math.PI) / 180), endLat - lat);
  return COMPASS.at(Math.round(angle / (Math.PI / 2)));
}

function chart(road, clock, { since, time, until }) {
  const shown = (points) => points.filter(([ms]) => ms + QUARTER / 2 >= since);
  const [typical, measured] = [shown(road.typical), shown(road.measured)];
  const top = 20 * Math.ceil(Math.max(1, ...[...typical, ...measured].map(([, kmh]) => kmh)) / 20);
  const x = (ms) => 22 + (284 * (ms - since)) / (until - since);
  const y = (kmh) => 112 - (104 * kmh) / top;
  const line = typical.map(([ms, kmh]) => `${x(ms + QUARTER / 2)},${y(kmh)}`).join(" ");
  return svg(
    "svg",
    { class: "chart", viewBox: "0 0 318 130", role: "img", "aria-label": "Speed in km/h by time" },
    ...[0, top / 2, top].flatMap((kmh) => [
      svg("line", { class: "grid", x1: x(since), x2: x(until), y1: y(kmh), y2: y(kmh) }),
      svg("text", { x: 18, y: y(kmh) + 3, "text-anchor": "end" }, kmh),
    ]),
    ...clock
      .ticks(since, until, 4)
      .map((ms) => svg("text", { x: x(ms), y: 126, "text-anchor": "middle" }, clock.time(ms))),
    svg("line", { class: "moment", x1: x(time), x2: x(time), y1: y(0), y2: y(top) }),
    svg("polyline", { class: "typical", points: line }),
    ...measured.map(([ms, kmh]) =>
      svg("circle", { class: "measured", cx: x(ms + QUARTER / 2), cy: y(kmh), r: 2.6 }),
    ),
  );
}
