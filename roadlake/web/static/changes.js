// The third view: where two base maps differ.

import { byId, get, notify, showLegend } from "./page.js";
import { QUIET, names, pick, tiles, width } from "./styles.js";

const COLOURS = { added: "#1668b3", changed: "#f5b02e", removed: "#6e0f3c", unchanged: QUIET };

export function changesView(map) {
  const layers = [];

  async function show() {
    notify("Comparing the maps…");
    const { old, new: newer, kilometres } = await get("map/changes");
    notify("");
    byId("changes-title").textContent = `${old.name} → ${newer.name}`;
    const entries = Object.entries(COLOURS).map(([kind, colour]) => ({
      colour:
        kind === "removed"
          ? `repeating-linear-gradient(90deg, ${colour} 0 7px, white 0 10px)`
          : colour,
      height: kind === "unchanged" ? 2 : 4,
      label: kind[0].toUpperCase() + kind.slice(1),
      note: `${kilometres[kind].toLocaleString("en", { maximumFractionDigits: 1 })} km`,
    }));
    showLegend("changes-legend", entries);

    layers.splice(0).forEach((id) => map.removeLayer(id));
    if (map.getSource("changes")) map.removeSource("changes");
    map.addSource("changes", tiles(`map/changes/${old.id}/${newer.id}/{z}/{x}/{y}`));
    const lines = (id) => ({ id, type: "line", source: "changes", "source-layer": id });
    const colours = pick("status", [COLOURS.unchanged, COLOURS.changed, COLOURS.added]);
    const removed = {
      "line-color": COLOURS.removed,
      "line-width": width(1.4),
      "line-dasharray": [2, 1],
    };
    for (const layer of [
      {
        ...lines("new"),
        paint: { "line-color": colours, "line-width": width(pick("status", [0.8, 1.2, 1.6])) },
      },
      { ...lines("old"), filter: ["==", ["get", "status"], 2], paint: removed },
      names("changes"),
    ]) {
      map.addLayer(layer);
      layers.push(layer.id);
    }
  }

  return { layers, show };
}
