// Roads by their speed against free flow, at a time.

import { choose, chosen } from "../address.js";
import { ask } from "../answers.js";
import { heading, hint, legend } from "../parts.js";
import { outline } from "../search.js";
import { get } from "../service.js";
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
    const { project, profile, clock, time, day, activity } = context;
    const [lon, lat, bearing] = chosen.road ?? [];
    const query = { lon, lat, bearing, time, ...day, profile };
    const answer =
      chosen.road && ask(`road ${lon} ${lat}`, "map/road", query, { version: project.version });
    const [road, found] = [answer?.value, outline(context)];
    const marked = road && feature(road.geometry, { size: 1, side: Number(road.is_two_way) });
    const isEmpty = activity?.quarters.length === 0;
    const isPale = isEmpty && day.until <= project.now;
    const typical = `colours are those of a typical ${clock.weekday(time)}.`;
    const empty = isPale
      ? `Nothing was measured on ${clock.date(time)}. The pale ${typical}`
      : `Nothing has been measured on this day yet. The ${typical}`;
    return {
      sources: {
        speeds: speedTiles(context),
        chosen: shapes(collection(marked)),
        outline: found.source,
      },
      layers: [found.layer, CHOSEN, colouredRoads(isPale), ARROWS, names("speeds")],
      bounds: found.isLoading ? undefined : (found.bounds ?? project.bounds),
      notes: [
        project.newest ? isEmpty && empty : "No speeds yet. They appear once fixes are matched.",
        activity?.problem && `On this day, ${activity.problem.replaceAll("`", "")}`,
        road === null && "The map of this time has no road at the place that you chose.",
        found.isMissing && `Nothing is called ${chosen.street ?? chosen.zone} any more.`,
      ],
      details: road
        ? describeRoad(road, context)
        : chosen.zone && [heading(chosen.zone), hint("Zone")],
      close: { road: null, street: null, zone: null },
      overview: [
        heading("Speed against free flow"),
        legend([...BANDS.slice(1), BANDS[0]]),
        hint(
          "Thick lines are observed, thin ones predicted. Each direction is drawn on its right. Choose a road to see its day.",
        ),
      ],
      pick: (click) => pickRoad(click, context),
    };
  },
};

async function pickRoad({ place, zoom, drawnThere }, { time, profile }) {
  // Slower roads are wider and lie on top, so the nearest road need not be the one that is seen.
  const bands = drawnThere("speeds").map((each) => each.properties.band);
  const band = bands.length ? Math.max(...bands) : undefined;
  const query = { lon: place[0], lat: place[1], zoom, time, band, profile };
  // If that fails, the place stands for the road until the service is back.
  const road = await get("map/nearest", query).then(
    (spot) => spot && [spot.lon, spot.lat, spot.bearing],
    () => place,
  );
  choose({ road, street: null, zone: null });
}
