// Keep the map's place and the address in step, and lead back to the roads.

import { choose, chosen } from "./address.js";
import { element } from "./page.js";

// Roads that take up fewer pixels are as good as out of sight.
const LEAST_PIXELS = 20;
const BUTTONS_PIXELS = 55;

export function cameraOf(map) {
  let shownAt;
  let looksFor;
  let home;
  let hasFollowed = false;

  function fit([west, south, east, north], isMeant) {
    map.resize(); // The bar under it may just have come or gone.
    const within = (lat) => Math.max(-85, Math.min(85, lat));
    const edge = Math.min(50, map.getCanvas().clientHeight / 8);
    const padding = { top: edge, bottom: edge, left: edge, right: BUTTONS_PIXELS };
    const options = { padding, maxZoom: 16.5, animate: false };
    map.fitBounds([west, within(south), east, within(north)], options, { isMeant });
  }

  function misses([west, south, east, north]) {
    const [low, high] = [map.project([west, south]), map.project([east, north])];
    const { clientWidth, clientHeight } = map.getCanvas();
    const isBeside = high.x < 0 || low.x > clientWidth || low.y < 0 || high.y > clientHeight;
    return (
      isBeside || (Math.max(high.x - low.x, low.y - high.y) < LEAST_PIXELS && map.getZoom() < 9)
    );
  }

  map.on("moveend", ({ originalEvent, isMeant }) => {
    // A change of the window's size moves the map too, maybe before there is anything to see.
    if (!((chosen.at && hasFollowed) || originalEvent || isMeant)) return;
    const { lng, lat } = map.getCenter().wrap();
    const at = [map.getZoom().toFixed(2), lat.toFixed(6), lng.toFixed(6)].map(Number);
    shownAt = String(at);
    choose({ at }, { minor: true });
  });
  const label = "Show all roads";
  const onclick = () => home && fit(home, true);
  const button = element(
    "button",
    { type: "button", title: label, ariaLabel: label, onclick },
    "⌂",
  );
  const control = element("div", { className: "maplibregl-ctrl maplibregl-ctrl-group" }, button);
  map.addControl({ onAdd: () => control }, "top-right");

  /** With no place in the address, it goes to `bounds`, as soon as those are known. */
  return function follow({ bounds, leavesRoads }, { extent, bounds: roads }) {
    [home, hasFollowed] = [roads ?? bounds, true];
    if (!chosen.at) {
      if (bounds) fit(bounds, true);
      else if (roads && !looksFor) fit(roads, false);
    } else if (String(chosen.at) !== shownAt) {
      const [zoom, lat, lon] = chosen.at;
      map.jumpTo({ zoom, center: [lon, lat] });
    }
    // The address may be from another project or another view.
    const wanted = extent && String([extent, chosen.view]);
    if (wanted && wanted !== looksFor && !leavesRoads && misses(extent)) fit(roads, true);
    looksFor = wanted;
  };
}
