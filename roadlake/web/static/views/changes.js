// Where two base maps differ, and how.

import { choose, chosen } from "../address.js";
import { ask } from "../answers.js";
import { element } from "../page.js";
import { facts, heading, hint, legend } from "../parts.js";
import {
  AMBER,
  BLUE,
  collection,
  feature,
  INK,
  line,
  names,
  pick,
  plainRoads,
  QUIET,
  shapes,
  speedTiles,
  tiles,
  WINE,
  width,
} from "../styles.js";
import { capital, number } from "../words.js";

const DASHES = `repeating-linear-gradient(90deg, ${WINE} 0 7px, white 0 10px)`;
const COLOURS = { added: BLUE, changed: AMBER, removed: DASHES, unchanged: QUIET };
const lines = (id) => ({ id, type: "line", source: "changes", "source-layer": id });
const LAYERS = [
  line("chosen", INK, width(6), { "line-opacity": 0.3 }),
  {
    ...lines("new"),
    paint: {
      "line-color": pick("status", [QUIET, AMBER, BLUE]),
      "line-width": width(pick("status", [0.8, 1.4, 1.8])),
    },
  },
  {
    ...lines("old"),
    filter: ["==", ["get", "status"], 2],
    paint: { "line-color": WINE, "line-width": width(1.4), "line-dasharray": [2, 1] },
  },
  names("changes"),
];

export const changes = {
  title: "Map change",
  draw(context) {
    const { project, profile } = context;
    const pair = ask("maps", "map/changes", { profile }, { version: project.version }).value;
    if (!pair?.old) {
      return {
        sources: { speeds: speedTiles({ ...context, time: project.latest }) },
        layers: [plainRoads(), names("speeds")],
        bounds: project.bounds,
        notes: [pair && "The project has one map only. To compare another: roadlake map add FILE"],
      };
    }
    const path = `map/changes/${pair.old.id}/${pair.new.id}`;
    const [lon, lat, zoom = 16] = chosen.spot ?? [];
    const query = { lon, lat, zoom, profile };
    const road = chosen.spot && ask(`change ${path} ${chosen.spot}`, `${path}/at`, query).value;
    const entries = Object.entries(COLOURS).map(([kind, colour]) => ({
      colour,
      height: kind === "unchanged" ? 2 : 4,
      label: capital(kind),
      note: `${number(pair.kilometres[kind], 1)} km`,
    }));
    return {
      sources: {
        changes: tiles(`${path}/{z}/{x}/{y}?profile=${profile}`),
        chosen: shapes(collection(road && feature(road.geometry, { size: 1 }))),
      },
      layers: LAYERS,
      bounds: project.bounds,
      details: road && describe(road),
      close: { spot: null },
      overview: [
        heading(`${pair.old.name} → ${pair.new.name}`),
        legend(entries),
        hint("Choose a road to see what differs."),
      ],
      pick: ({ place, zoom }) => choose({ spot: [...place, zoom] }),
    };
  },
};

function describe({ name, highway, status, differences, old_way_id, new_way_id }) {
  return [
    heading(name ?? "Unnamed road"),
    hint(`${capital(highway)}, ${status}`),
    element(
      "ul",
      {},
      differences.map((words) => element("li", {}, words)),
    ),
    facts({ "Way on the old map": old_way_id, "Way on the new map": new_way_id }),
  ];
}
