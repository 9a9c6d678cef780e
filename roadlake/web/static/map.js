// Set the map up, switch between its views, and ask the service for news.

import { changesView } from "./changes.js";
import { coverageView } from "./coverage.js";
import * as maplibre from "./maplibre/maplibre-gl.mjs";
import { byId, get, notify, showDetails } from "./page.js";
import { speedsView } from "./speeds.js";

const POLL_MS = 5000;
const NO_MAP = "The project has no base map. Add one: roadlake map add FILE.osm.pbf";

addEventListener("unhandledrejection", ({ reason }) => notify(reason.message));

const wanted = new URLSearchParams(location.hash.slice(1));
const asking = get("map/state");
const map = new maplibre.Map({
  container: "map",
  style: { version: 8, sources: {}, layers: [] },
  hash: "at",
  maxZoom: 19,
  fadeDuration: 0,
  dragRotate: false,
  attributionControl: {
    compact: false,
    customAttribution: "Map data, unless generated: © OpenStreetMap contributors",
  },
});
map.addControl(new maplibre.NavigationControl({ showCompass: false }), "bottom-right");
map.addControl(new maplibre.ScaleControl(), "bottom-left");
map.on("dataloading", () => (byId("map").ariaBusy = true));
map.on("error", ({ error }) => notify(`A part of the map is missing: ${error.message}`));
const [state] = await Promise.all([asking, map.once("style.load")]);

if (state.map && !wanted.has("at")) {
  const padding = { top: 30, right: 30, bottom: 140, left: 30 };
  map.fitBounds(state.bounds, { padding, maxZoom: 16, animate: false });
}
const unavailable = { layers: [], show: () => notify(NO_MAP) };
const views = {
  speeds: state.map ? speedsView(map, state, wanted) : unavailable,
  coverage: coverageView(map, state),
  changes: changesView(map),
};
let shown;
let roadCamera;

function close() {
  views[shown]?.close?.();
  showDetails();
}

async function show(name) {
  close();
  notify("");
  // Tiles of the archive can be far larger than the roads in them.
  if (shown === "coverage") map.jumpTo(roadCamera);
  roadCamera = { center: map.getCenter(), zoom: map.getZoom() };
  shown = name;
  for (const button of document.querySelectorAll("[data-view]")) {
    button.ariaPressed = button.dataset.view === name;
  }
  for (const part of document.querySelectorAll("[data-in]")) {
    part.hidden = part.dataset.in !== name || views[name] === unavailable;
  }
  showLayers();
  await views[name].show();
  showLayers();
}

function showLayers() {
  for (const [name, view] of Object.entries(views)) {
    for (const id of view.layers)
      map.setLayoutProperty(id, "visibility", name === shown ? "visible" : "none");
  }
}

let hasFailed = false;
async function poll() {
  try {
    const newer = await get("map/state");
    // Segments have other numbers on another map.
    if (newer.map?.id !== state.map?.id) location.reload();
    if (hasFailed) notify("");
    hasFailed = false;
    views.speeds.update?.(newer, shown === "speeds");
  } catch (error) {
    hasFailed = true;
    notify(error.message);
  }
  setTimeout(poll, POLL_MS);
}

for (const button of document.querySelectorAll("[data-view]")) {
  button.onclick = () => show(button.dataset.view);
}
byId("close").onclick = close;
map.on("click", (event) => views[shown].click?.(event));
map.on("idle", () => (byId("map").ariaBusy = false));
setTimeout(poll, POLL_MS);
show(Object.hasOwn(views, wanted.get("view")) ? wanted.get("view") : "speeds");
