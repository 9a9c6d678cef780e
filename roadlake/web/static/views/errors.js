// Where the fleet shows the map to be wrong, and the evidence.

import { choose, chosen } from "../address.js";
import { ask, once } from "../answers.js";
import { element } from "../page.js";
import { facts, heading, hint, legend, row, swatch } from "../parts.js";
import {
  AMBER,
  BLUE,
  boundsOf,
  collection,
  dots,
  INK,
  line,
  names,
  plainRoads,
  point,
  RED,
  shapes,
  speedTiles,
  WINE,
} from "../styles.js";
import { capital, count, number } from "../words.js";

const KINDS = {
  wrong_way: { colour: RED, says: "Vehicles drive against this one-way road." },
  closed_road: { colour: WINE, says: "Vehicles use this road, which the map closes to them." },
  forbidden_turn: { colour: AMBER, says: "Vehicles take a turn that the map forbids." },
  missing_road: { colour: BLUE, says: "Vehicles drive where the map has no road." },
};
const COLOUR = [
  "match",
  ["get", "kind"],
  ...Object.entries(KINDS).flatMap(([kind, { colour }]) => [kind, colour]),
  INK,
];
const OSM = "https://www.openstreetmap.org";
const MOST_LISTED = 100;
// In degrees. With more evidence, an error's place shifts a little.
const SAME_PLACE = 0.001;

const placeOf = ({ lon, lat }) => [lon, lat];
const changesTo = (error) => ({ spot: error ? placeOf(error) : null, kind: error?.kind ?? null });
const marks = once(({ features }) =>
  collection(
    features.map(({ properties }) => point(placeOf(properties), { kind: properties.kind })),
  ),
);

export const errors = {
  title: "Map errors",
  draw(context) {
    const { project, profile, clock } = context;
    const report = ask(
      `errors ${profile}`,
      "map/errors",
      { profile },
      { version: project.version },
    ).value;
    const all = report?.features.map((each) => each.properties) ?? [];
    const [lon, lat] = chosen.spot ?? [];
    const away = (error) => Math.hypot(error.lon - lon, error.lat - lat);
    const near = all.filter((error) => error.kind === chosen.kind && away(error) < SAME_PLACE);
    const [error] = near.sort((a, b) => away(a) - away(b));
    const geometry = error && report.features[all.indexOf(error)].geometry;
    const listed = (each) => {
      const label = [swatch(KINDS[each.kind].colour), each.name ?? capital(each.kind)];
      return row(
        label,
        count(each.vehicles, "vehicle"),
        { ...changesTo(each), at: null },
        each === error,
      );
    };
    const kinds = Object.entries(KINDS).map(([kind, { colour }]) => {
      const note = number(all.filter((each) => each.kind === kind).length);
      return { colour, height: 10, width: 10, label: capital(kind), note };
    });
    return {
      sources: {
        speeds: speedTiles({ ...context, time: project.latest }),
        evidence: shapes(report),
        errors: shapes(report && marks(report)),
        ring: shapes(collection(error && point(placeOf(error)))),
      },
      layers: [
        plainRoads(),
        line("evidence", COLOUR, 4),
        names("speeds"),
        dots("ring", INK, 11, 0),
        dots("errors", COLOUR, 6),
      ],
      bounds: error
        ? boundsOf([placeOf(error), ...geometry.coordinates])
        : report && project.bounds,
      notes: [
        report &&
          !all.length &&
          "No map errors were found. One shows once two vehicles disagree with the map at the same place.",
        report && chosen.spot && !error && "The error that you chose is no longer reported.",
      ],
      details: error && describe(error, report.is_openstreetmap, clock),
      close: changesTo(null),
      overview: report && [
        heading("Where the fleet disagrees with the map"),
        legend(kinds),
        all.slice(0, MOST_LISTED).map(listed),
        all.length > MOST_LISTED && hint(`The list has the ${MOST_LISTED} with most vehicles.`),
      ],
      pick: ({ nearest }) => choose(changesTo(all[nearest(all.map(placeOf))])),
    };
  },
};

function describe(error, isOpenStreetMap, clock) {
  const { way_id, lon, lat } = error;
  const [href, label] = way_id
    ? [`${OSM}/way/${way_id}`, `Way ${way_id} in OpenStreetMap`]
    : [`${OSM}/?mlat=${lat}&mlon=${lon}#map=18/${lat}/${lon}`, "This place in OpenStreetMap"];
  return [
    heading(error.name ?? (way_id ? "Unnamed road" : "Missing road")),
    element("p", {}, KINDS[error.kind].says),
    facts({
      Vehicles: number(error.vehicles),
      Times: number(error.crossings),
      First: clock.moment(error.first),
      Last: clock.moment(error.last),
    }),
    hint("This is evidence, not proof: a fleet may be exempt from a rule, or break it."),
    isOpenStreetMap
      ? element("p", {}, element("a", { href, target: "_blank", rel: "noreferrer" }, label))
      : hint("This map is generated, so OpenStreetMap does not have the place."),
  ];
}
