// How roads are drawn.

import { ROOT } from "./page.js";

export const QUIET = "#cfd2d1";

// Teal and amber differ on the blue-yellow axis, and from amber on each is darker and wider, so
// no step rests on telling red from green.
export const BANDS = [
  { colour: QUIET, height: 2, label: "Never driven" },
  { colour: "#3fa7bf", height: 3, label: "Flowing", note: "over 75%" },
  { colour: "#f5b02e", height: 4, label: "Busy", note: "50–75%" },
  { colour: "#e4572e", height: 5, label: "Slow", note: "25–50%" },
  { colour: "#6e0f3c", height: 7, label: "Jammed", note: "under 25%" },
];

export const pick = (property, values) => [
  "match",
  ["get", property],
  ...values.flatMap((value, index) => [index, value]),
  values[0],
];

export const tiles = (path) => ({ type: "vector", tiles: [ROOT + path], maxzoom: 15 });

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

export function arrowImage() {
  const context = new OffscreenCanvas(20, 20).getContext("2d");
  Object.assign(context, { strokeStyle: "#17313b", lineWidth: 4, lineCap: "round" });
  context.stroke(new Path2D("M6 3L14 10L6 17"));
  return context.getImageData(0, 0, 20, 20);
}
