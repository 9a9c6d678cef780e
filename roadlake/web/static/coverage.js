// The second view: how many records the archive holds for each tile.

import { byId, element, facts, get, notify, number, showDetails, showLegend } from "./page.js";
import { width } from "./styles.js";

const SHADES = ["#e0f0f3", "#b9dfe8", "#8cc7d8", "#5fa9c4", "#3a87ac"];
const utc = (ms) => `${new Date(ms).toISOString().slice(0, 16).replace("T", " ")} UTC`;

export function coverageView(map, state) {
  const choice = byId("layer");
  choice.replaceChildren(...state.layers.map((name) => element("option", {}, name)));
  map.addSource("coverage", { type: "geojson", data: { type: "FeatureCollection", features: [] } });
  const layers = [
    { id: "coverage", type: "fill", source: "coverage" },
    {
      id: "coverage-edges",
      type: "line",
      source: "coverage",
      paint: { "line-color": "white", "line-width": 1.5 },
    },
  ];
  if (state.map) {
    const paint = { "line-color": "#17313b", "line-opacity": 0.5, "line-width": width(0.5) };
    const filter = ["!=", ["get", "side"], 2];
    layers.push({
      id: "coverage-roads",
      type: "line",
      source: "speeds",
      "source-layer": "roads",
      filter,
      paint,
    });
  }
  layers.forEach((layer) => map.addLayer(layer));

  async function show() {
    const found = await get("map/coverage", { layer: choice.value }).catch((error) => ({
      error,
      features: [],
    }));
    const { features } = found;
    map.getSource("coverage").setData({ type: "FeatureCollection", features });
    notify(found.error?.message ?? (features.length ? "" : "This layer holds no records yet."));
    if (!features.length) return showLegend("coverage-legend", []);

    const digits = String(Math.max(...features.map((tile) => tile.properties.records))).length;
    const floors = SHADES.map((_, index) => 10 ** (Math.max(digits - SHADES.length, 0) + index));
    const steps = SHADES.flatMap((colour, index) => (index ? [floors[index], colour] : [colour]));
    map.setPaintProperty("coverage", "fill-color", ["step", ["get", "records"], ...steps]);
    const label = (index) =>
      index ? `${number(floors[index])} or more` : `under ${number(floors[1])}`;
    showLegend(
      "coverage-legend",
      SHADES.map((colour, i) => ({ colour, height: 14, label: label(i) })).reverse(),
    );

    const corners = features.flatMap((tile) => tile.geometry.coordinates[0]);
    const extreme = (choose) =>
      [0, 1].map((axis) => choose(...corners.map((corner) => corner[axis])));
    const clamp = ([lon, lat]) => [lon, Math.max(-85, Math.min(85, lat))];
    map.fitBounds([clamp(extreme(Math.min)), clamp(extreme(Math.max))], {
      padding: 70,
      animate: false,
    });
  }

  choice.onchange = show;
  return {
    layers: layers.map((layer) => layer.id),
    show,
    click({ point }) {
      const tile = map.queryRenderedFeatures(point, { layers: ["coverage"] })[0]?.properties;
      if (!tile) return showDetails();
      showDetails(
        element("h2", {}, `Tile ${tile.tile}`),
        facts({
          Records: number(tile.records),
          Files: `${number(tile.files)} (${number(tile.bytes / 1000)} kB)`,
          "First window": utc(tile.first),
          "Last window": utc(tile.last),
        }),
      );
    },
  };
}
