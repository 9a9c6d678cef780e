// How roads, places and the background are drawn.

import { element } from "./page.js";
import { ROOT } from "./service.js";

export const INK = "#17313b";
export const QUIET = "#cfd2d1";
export const GREY = "#8b979d";
export const BLUE = "#1668b3";
export const AMBER = "#f5b02e";
export const RED = "#e4572e";
export const WINE = "#6e0f3c";
const ROUND = { "line-cap": "round", "line-join": "round" };

export const pick = (property, values) => [
  "match",
  ["get", property],
  ...values.flatMap((value, index) => [index, value]),
  values[0],
];

export const tiles = (path) => ({ type: "vector", tiles: [ROOT + path], maxzoom: 15 });
export const feature = (geometry, properties = {}) => ({ type: "Feature", geometry, properties });
export const point = (coordinates, properties) =>
  feature({ type: "Point", coordinates }, properties);
export const collection = (...features) => ({
  type: "FeatureCollection",
  features: features.flat().filter(Boolean),
});
export const shapes = (data) => ({ type: "geojson", data: data ?? collection() });

export function boundsOf(places) {
  const ends = (choose) =>
    [0, 1].map((axis) => places.reduce((end, place) => choose(end, place[axis]), places[0][axis]));
  return places.length ? [...ends(Math.min), ...ends(Math.max)] : undefined;
}

export function width(factor) {
  const scaled = (pixels) => ["*", pixels, pick("size", [1, 1.3, 1.7]), factor];
  return [
    "interpolate",
    ["exponential", 1.4],
    ["zoom"],
    10,
    scaled(0.7),
    13,
    scaled(1.5),
    18,
    scaled(7),
  ];
}

export const line = (id, colour, pixels, paint = {}) => ({
  id,
  type: "line",
  source: id,
  layout: ROUND,
  paint: { "line-color": colour, "line-width": pixels, ...paint },
});

export const dots = (id, colour, radius, rim = 2) => ({
  id,
  type: "circle",
  source: id,
  paint: {
    "circle-color": colour,
    "circle-radius": radius,
    "circle-stroke-color": "white",
    "circle-stroke-width": rim,
  },
});

/** Dots with their `label` on them. */
export const pins = (id, colour) => [
  dots(id, colour, 10),
  {
    id: `${id}-labels`,
    type: "symbol",
    source: id,
    layout: { "text-field": ["get", "label"], "text-font": ["sans-serif"], "text-size": 12 },
    paint: { "text-color": "white" },
  },
];

// With no `glyphs` in the style, MapLibre draws text with the browser's own fonts.
export const names = (source) => ({
  id: `${source}-names`,
  type: "symbol",
  source,
  "source-layer": "names",
  minzoom: 13,
  filter: [">=", ["+", ["zoom"], ["get", "size"]], 15],
  layout: {
    "symbol-placement": "line",
    "symbol-spacing": 400,
    "text-field": ["get", "name"],
    "text-font": ["sans-serif"],
    "text-size": 11,
    "text-offset": [0, -1.2],
  },
  paint: { "text-color": "#34474f", "text-halo-color": "#f5f4f0", "text-halo-width": 1.5 },
});

export const speedTiles = ({ profile, time, project }) =>
  tiles(`map/speeds/{z}/{x}/{y}?${new URLSearchParams({ profile, time, v: project.version })}`);

/** The roads of `speedTiles` in one colour, behind what a view is about. */
export const plainRoads = (colour = QUIET) => ({
  id: "plain-roads",
  type: "line",
  source: "speeds",
  "source-layer": "roads",
  filter: ["!=", ["get", "side"], 2],
  paint: { "line-color": colour, "line-width": width(0.8) },
});

export const backgroundTiles = ({ tiles, attribution, max_zoom }) => ({
  type: "raster",
  tiles: [tiles],
  tileSize: 256,
  maxzoom: max_zoom,
  // MapLibre takes HTML here.
  attribution: element("span", {}, attribution).outerHTML,
});

export const BACKGROUND = {
  id: "background",
  type: "raster",
  source: "background",
  paint: { "raster-saturation": -0.8, "raster-opacity": 0.6 },
};

export function arrowImage() {
  const context = new OffscreenCanvas(20, 20).getContext("2d");
  Object.assign(context, { strokeStyle: INK, lineWidth: 4, lineCap: "round" });
  context.stroke(new Path2D("M6 3L14 10L6 17"));
  return context.getImageData(0, 0, 20, 20);
}
