// Roads by their speed against free flow, at a time.

import { choose, chosen } from "../address.js";
import { ask } from "../answers.js";
import { MINUTE } from "../clock.js";
import { heading, hint, legend } from "../parts.js";
import { outline } from "../search.js";
import {
  AMBER,
  collection,
  feature,
  INK,
  line,
  names,
  pick,
  QUIET,
  RED,
  shapes,
  speedTiles,
  WINE,
  width,
} from "../styles.js";
import { describeRoad } from "./road.js";

// Teal and amber differ on the blue-yellow axis, and from amber on each is darker and wider, so
// no step rests on telling red from green.
const BANDS = [
  { colour: QUIET, height: 2, label: "No speed known" },
  { colour: "#3fa7bf", height: 3, label: "Flowing", note: "over 75%" },
  { colour: AMBER, height: 4, label: "Busy", note: "50–75%" },
  { colour: RED, height: 5, label: "Slow", note: "25–50%" },
  { colour: WINE, height: 7, label: "Jammed", note: "under 25%" },
];
const NOTHING = { road: null, street: null, zone: null, spot: null, kind: null };
const REMEMBERED_MS = 105 * MINUTE;
const ROADS = { source: "speeds", "source-layer": "roads" };
const THICKNESS = ["*", pick("band", [1, 1, 1.15, 1.4, 1.9]), pick("observed", [0.6, 1.1])];
const CHOSEN = line("chosen", INK, width(6), {
  "line-opacity": 0.3,
  "line-offset": width(["get", "side"]),
});
const ARROWS = {
  id: "arrows",
  type: "symbol",
  ...ROADS,
  minzoom: 15,
  filter: ["all", [">", ["get", "band"], 0], ["!=", ["get", "side"], 1]],
  layout: {
    "symbol-placement": "line",
    "symbol-spacing": 70,
    "icon-image": "arrow",
    "icon-allow-overlap": true,
    "icon-ignore-placement": true,
    "icon-rotate": pick("side", [0, 0, 180, 0]),
    // The image is about a pixel wide, so that it is scaled and shifted as the line is.
    "icon-size": width(THICKNESS),
    "icon-offset": ["match", ["get", "side"], 3, ["literal", [0, 0]], ["literal", [0, 0.6]]],
  },
};

const colouredRoads = (isPale) => ({
  id: "speeds",
  type: "line",
  ...ROADS,
  paint: {
    "line-color": pick(
      "band",
      BANDS.map((band) => band.colour),
    ),
    "line-opacity": isPale ? pick("band", [1, 0.3, 0.3, 0.3, 0.3]) : 1,
    "line-width": width(THICKNESS),
    "line-offset": width(["*", pick("side", [0.6, 0, -0.6, 0]), THICKNESS]),
  },
});

export const speeds = {
  title: "Speeds",
  hasTime: true,
  draw(context) {
    const { project, profile, time, day, activity } = context;
    const [lon, lat, bearing] = chosen.road ?? [];
    const query = { lon, lat, bearing, time, ...day, profile };
    const answer =
      chosen.road && ask(`road ${lon} ${lat}`, "map/road", query, { version: project.version });
    const [road, found] = [answer?.value, outline(context)];
    const marked = road && feature(road.geometry, { size: 1, side: Number(road.is_two_way) });
    const isPale = activity?.quarters.length === 0 && day.until <= project.now;
    if (chosen.spot) followClick(context);
    return {
      sources: {
        speeds: speedTiles(context),
        chosen: shapes(collection(marked)),
        outline: found.source,
      },
      layers: [found.layer, CHOSEN, colouredRoads(isPale), ARROWS, names("speeds")],
      bounds: found.isLoading ? undefined : (found.bounds ?? project.bounds),
      notes: [
        lackOfData(context, isPale),
        activity?.problem && `On this day, ${activity.problem.replaceAll("`", "")}`,
        road === null &&
          !chosen.street &&
          "The map of this time has no road at the place that you chose.",
        found.isMissing && `Nothing is called ${chosen.street ?? chosen.zone} any more.`,
      ],
      details: describeChoice(road, context),
      close: NOTHING,
      overview: [
        heading("Speed against free flow"),
        legend([...BANDS.slice(1), BANDS[0]]),
        hint(
          "Thick lines are observed, thin ones predicted. Each direction is drawn on its right. Choose a road to see its day.",
        ),
      ],
      pick: pickRoad,
    };
  },
};

function pickRoad({ place, zoom, drawnThere }) {
  // Slower roads are wider and lie on top, so the nearest road need not be the one that is seen.
  const bands = drawnThere("speeds").map((each) => each.properties.band);
  choose({ spot: [...place, zoom], kind: bands.length ? Math.max(...bands) : null });
}

/** A click stands in the address until the service has said which road it means. */
function followClick({ time, profile }) {
  const [lon, lat, zoom = 16] = chosen.spot;
  const query = { lon, lat, zoom, time, profile, band: chosen.kind };
  const { value: spot } = ask(`click ${chosen.spot}`, "map/nearest", query);
  if (spot === undefined) return;
  const road = spot && [spot.lon, spot.lat, spot.bearing];
  queueMicrotask(() => choose({ ...NOTHING, road }, { minor: true }));
}

function describeChoice(road, context) {
  const { street, zone } = chosen;
  if (zone) return [heading(zone), hint("Zone")];
  if (!street) return road && describeRoad(road, context);
  if (road?.name === street) return describeRoad(road, context, "One piece of it. ");
  const isClosed = road !== undefined;
  return isClosed && [heading(street), hint("The map closes it to this kind of vehicle.")];
}

/** Why the colours rest on the typical week alone, if they do. */
function lackOfData({ project, clock, time, activity }, isPale) {
  if (!project.newest) return "No speeds yet. They appear once fixes are matched.";
  const typical = `colours are those of a typical ${clock.weekday(time)}.`;
  if (isPale) return `Nothing was measured on ${clock.date(time)}. The pale ${typical}`;
  const isNear = ({ start }) => Math.abs(time - start) < REMEMBERED_MS;
  const isLacking =
    activity && !activity.quarters.some(isNear) && Math.abs(time - project.newest) >= REMEMBERED_MS;
  return isLacking && `Nothing has been measured around this time. The ${typical}`;
}
