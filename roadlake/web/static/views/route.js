// From A to B: the fastest way, its time, and that time over the day.

import { choose, chosen } from "../address.js";
import { ask } from "../answers.js";
import { dayChart } from "../chart.js";
import { element } from "../page.js";
import { big, choice, facts, heading, hint } from "../parts.js";
import {
  BLUE,
  boundsOf,
  collection,
  feature,
  INK,
  line,
  names,
  pins,
  plainRoads,
  point,
  shapes,
  speedTiles,
} from "../styles.js";
import { count, distance, duration, number } from "../words.js";

const BASIS = { passages: "passage", similar_trips: "similar trip" };
const MOST_STREETS = 5;

export const route = {
  title: "A to B",
  hasTime: true,
  draw(context) {
    const { project, profile, time, day } = context;
    const { from, to } = chosen;
    const query = { start: from, end: to, time, ...day, profile };
    const answer =
      from && to
        ? ask(`route ${from} ${to}`, "map/route", query, { version: project.version })
        : {};
    const way = answer.value;
    const ends = [from && point(from, { label: "A" }), to && point(to, { label: "B" })];
    const places = [...(way?.geometry.coordinates ?? []), from, to].filter(Boolean);
    const next = from ? (to ? "another end" : "the end, B") : "the start, A";
    return {
      sources: {
        speeds: speedTiles(context),
        way: shapes(collection(way && feature(way.geometry))),
        ends: shapes(collection(ends)),
      },
      layers: [plainRoads(), line("way", BLUE, 5), names("speeds"), ...pins("ends", INK)],
      bounds: answer.isLoading ? undefined : from && to ? boundsOf(places) : project.bounds,
      notes: [
        way?.driven_share === 0 &&
          "The fleet has not driven these roads, so the time is a guess from their kind.",
      ],
      details: way && describe(way, context),
      close: { from: null, to: null },
      overview: [
        !way && heading("How long does it take?"),
        hint(`Choose ${next}: on the map, or by searching for a street or a zone.`),
        element(
          "p",
          { className: "buttons" },
          from && to && choice("⇄ The way back", { from: to, to: from }),
          from && choice("Choose A again", { from: null }),
          to && choice("Choose B again", { to: null }),
        ),
      ],
      pick: ({ place }) => choose({ [from ? "to" : "from"]: place }),
    };
  },
};

function describe(way, context) {
  const { usual } = way;
  const minutes = way.over_day.map(([ms, seconds]) => [ms, seconds / 60]);
  const leaving = context.clock.time(Date.parse(way.departure));
  return [
    heading("From A to B"),
    big(duration(way.duration_s)),
    hint(`${distance(way.distance_m)}, leaving at ${leaving}. ${streetsOf(way)}.`),
    dayChart(context, "Minutes by the time of leaving", minutes),
    hint("Minutes on this way, by the time of leaving."),
    facts({
      "Leaving now": duration(way.now_s),
      [`Typical at ${leaving}`]: duration(way.typical_s),
      "Usual range": usual
        ? `${duration(usual.low_s)} to ${duration(usual.high_s)}`
        : "too few trips",
      "Driven by the fleet": `${number(100 * way.driven_share)}%`,
    }),
    usual &&
      hint(
        `${100 * usual.share}% of trips lie in that range, going by ${count(usual.count, BASIS[usual.basis])}. It includes detours and short halts, such as a bus's calls.`,
      ),
  ];
}

/** The longest ones, in the order in which they are driven. */
function streetsOf({ segments }) {
  const metres = new Map();
  for (const { name, distance_m } of segments) {
    if (name) metres.set(name, (metres.get(name) ?? 0) + distance_m);
  }
  const least = [...metres.values()]
    .sort((a, b) => b - a)
    .slice(0, MOST_STREETS)
    .at(-1);
  const longest = [...metres.keys()].filter((name) => metres.get(name) >= least);
  return longest.length ? `By ${longest.join(", ")}` : "On unnamed roads";
}
