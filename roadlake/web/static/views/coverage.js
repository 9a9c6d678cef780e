// Where a layer's records lie.

import { choose, chosen } from "../address.js";
import { ask } from "../answers.js";
import { element } from "../page.js";
import { facts, heading, hint, legend } from "../parts.js";
import { collection, INK, line, plainRoads, shapes, speedTiles } from "../styles.js";
import { number, size } from "../words.js";

const SHADES = ["#e0f0f3", "#b9dfe8", "#8cc7d8", "#5fa9c4", "#3a87ac"];

export const coverage = {
  title: "Coverage",
  needsNoMap: true,
  leavesRoads: true,
  draw(context) {
    const { project, clock } = context;
    const layer = chosen.layer ?? project.layers[0];
    if (!layer) return { notes: ["The project has no layers."] };
    const version = JSON.stringify(project.archived);
    const found = ask(`coverage ${layer}`, "map/coverage", { layer }, { version }).value;
    const tiles = found?.features ?? [];
    const tile = chosen.spot && tiles.find((each) => holds(each, chosen.spot));

    const most = tiles.reduce((most, each) => Math.max(most, each.properties.records), 1);
    const lowest = Math.max(Math.floor(Math.log10(most)) + 1 - SHADES.length, 0);
    const floors = SHADES.map((_, index) => 10 ** (lowest + index));
    const steps = SHADES.flatMap((colour, index) => (index ? [floors[index], colour] : [colour]));
    const label = (index) =>
      index ? `${number(floors[index])} or more` : `under ${number(floors[1])}`;
    const entries = SHADES.map((colour, index) => ({ colour, height: 14, label: label(index) }));
    const paint = {
      "fill-color": ["step", ["get", "records"], ...steps],
      "fill-outline-color": "white",
    };
    const roads = project.map && { speeds: speedTiles({ ...context, time: project.latest }) };
    return {
      sources: { coverage: shapes(found), tile: shapes(collection(tile)), ...roads },
      layers: [
        { id: "coverage", type: "fill", source: "coverage", paint },
        ...(roads ? [plainRoads("#17313b55")] : []),
        line("tile", INK, 2),
      ],
      bounds: found && (found.bounds ?? project.bounds),
      notes: [
        found &&
          !tiles.length &&
          (found.total.records
            ? "This layer's records have no place."
            : "This layer holds no records yet."),
      ],
      details: tile && [
        heading(`Tile ${tile.properties.tile}`),
        describe(tile.properties, clock, found.is_estimate),
      ],
      close: { spot: null },
      overview: [
        element("h2", {}, element("label", {}, "Records in ", layerChoice(project.layers, layer))),
        found && describe(found.total, clock),
        tiles.length > 0 && [
          heading(found.is_estimate ? "In each tile, estimated from a sample" : "In each tile"),
          legend(entries.reverse()),
          hint("Choose a tile for its figures."),
        ],
      ],
      pick: ({ place }) => choose({ spot: place }),
    };
  },
};

function layerChoice(layers, current) {
  const options = layers.map((name) =>
    element("option", { value: name, defaultSelected: name === current }, name),
  );
  const onchange = ({ target }) => choose({ layer: target.value, spot: null, at: null });
  return element("select", { onchange }, options);
}

function holds({ geometry }, place) {
  const between = (axis) => {
    const values = geometry.coordinates[0].map((corner) => corner[axis]);
    return Math.min(...values) <= place[axis] && place[axis] < Math.max(...values);
  };
  return between(0) && between(1);
}

function describe({ records, files, bytes, first, last }, clock, isEstimate = false) {
  return facts({
    Records: `${isEstimate ? "about " : ""}${number(records)}`,
    Files: files && `${number(files)} (${size(bytes)})`,
    "First window": first && clock.moment(first),
    "Last window": last && clock.moment(last),
  });
}
