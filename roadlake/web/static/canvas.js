// The drawn map: its sources and layers, and clicks on it by pointer or keyboard.

import * as maplibre from "./maplibre/maplibre-gl.mjs";
import { byId, element } from "./page.js";
import { arrowImage } from "./styles.js";

const CREDIT = "Map data, unless generated: © OpenStreetMap contributors";
const KEYS =
  "Map. Arrow keys move it, plus and minus zoom, and Enter chooses what is at its centre.";
// An arrow key moves the map by 100 pixels, so Enter has to reach further than a click.
const REACH = { click: 12, enter: 60 };

export async function openCanvas({ onPick, onChange }) {
  const map = new maplibre.Map({
    container: "map",
    style: { version: 8, sources: {}, layers: [] },
    maxZoom: 19,
    fadeDuration: 0,
    dragRotate: false,
    touchPitch: false,
    renderWorldCopies: false,
    attributionControl: { compact: false, customAttribution: CREDIT },
    locale: { "Map.Title": KEYS },
  });
  map.keyboard.disableRotation();
  map.touchZoomRotate.disableRotation();
  map.addControl(new maplibre.NavigationControl({ showCompass: false }), "top-right");
  map.addControl(new maplibre.ScaleControl(), "top-left");
  await map.once("style.load");
  map.addImage("arrow", arrowImage(), { pixelRatio: 16 });

  const shown = new Map();
  const failed = new Set();
  let shownLayers = [];
  let isIdle = false;
  let triesAgain = false;

  function pick({ x, y }, pixels) {
    const { lng, lat } = map.unproject([x, y]).wrap();
    const away = (place) => Math.hypot(map.project(place).x - x, map.project(place).y - y);
    const pixel = [-1, 1].map((side) => [x + side, y + side]);
    onPick({
      place: [lng, lat].map((degrees) => Number(degrees.toFixed(7))),
      // The service reaches as far as a click does at this zoom.
      zoom: Number((map.getZoom() - Math.log2(pixels / REACH.click)).toFixed(1)),
      drawnThere: (layer) => map.queryRenderedFeatures(pixel, { layers: [layer] }),
      /** The index of the nearest of these places that is within reach, or -1. */
      nearest(places) {
        const apart = places.map(away);
        return apart.indexOf(apart.reduce((least, each) => Math.min(least, each), pixels));
      },
    });
  }

  map.on("click", ({ point }) => pick(point, REACH.click));
  map.getCanvas().addEventListener("keydown", ({ key }) => {
    if (key === "Enter") pick(map.project(map.getCenter()), REACH.enter);
  });
  map.getCanvasContainer().append(element("div", { id: "crosshair" }));
  map.on("error", ({ sourceId, error }) => {
    if (!sourceId) throw error;
    if (shown.has(sourceId)) failed.add(sourceId);
    onChange();
  });
  map.on("dataloading", () => {
    byId("map").ariaBusy = true;
    isIdle = false;
  });
  map.on("idle", () => {
    if (isIdle) return;
    isIdle = true;
    onChange();
  });

  // Large data is the same object from one drawing to the next.
  const differ = (a, b) =>
    !(a.data && a.data === b.data) && JSON.stringify(a) !== JSON.stringify(b);

  function showSource(id, source) {
    const before = shown.get(id);
    shown.set(id, source);
    if (!before) map.addSource(id, source);
    else if (!differ(source, before)) return;
    else if (source.data) map.getSource(id).setData(source.data);
    else map.getSource(id).setTiles(source.tiles);
  }

  return {
    map,
    failed,
    isIdle: () => isIdle && map.loaded(),
    show(sources, layers) {
      // MapLibre never asks again for a tile that has failed, so its source is made anew.
      const goes = (id) =>
        !(id in sources) || (failed.has(id) && (triesAgain || differ(sources[id], shown.get(id))));
      const going = [...shown.keys()].filter(goes);
      const isSame = !going.length && JSON.stringify(layers) === JSON.stringify(shownLayers);
      for (const { id } of isSame ? [] : shownLayers) map.removeLayer(id);
      for (const id of going) {
        map.removeSource(id);
        shown.delete(id);
        failed.delete(id);
      }
      triesAgain = false;
      for (const [id, source] of Object.entries(sources)) showSource(id, source);
      for (const layer of isSame ? [] : layers) map.addLayer(layer);
      shownLayers = layers;
    },
    tryAgain() {
      triesAgain = true;
    },
  };
}
