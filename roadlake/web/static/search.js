// The search box, and the street or zone that was found with it.

import { chosen } from "./address.js";
import { ask } from "./answers.js";
import { byId, fill } from "./page.js";
import { hint, row } from "./parts.js";
import { boundsOf, collection, feature, line, shapes } from "./styles.js";
import { capital, distance } from "./words.js";

const input = byId("search");
const list = byId("found");
const NOTHING = { street: null, zone: null, road: null, spot: null, kind: null, at: null };
let wantsFirst = false;

export function setUpSearch(redraw) {
  const close = (isTouched) => {
    input.value = "";
    // A phone's keyboard would stay over the map.
    if (isTouched) input.blur();
    else input.focus();
    redraw();
  };
  input.oninput = () => {
    wantsFirst = false;
    redraw();
  };
  list.onclick = (event) => event.target.closest("button") && close(event.pointerType === "touch");
  // The list shows only while the focus is in the search, and Safari gives buttons none.
  list.onmousedown = (event) => event.preventDefault();
  input.parentElement.onkeydown = (event) => {
    const stops = [input, ...list.querySelectorAll("button")];
    const step = { ArrowDown: 1, ArrowUp: -1 }[event.key];
    if (step) stops[stops.indexOf(event.target) + step]?.focus();
    else if (event.key === "Escape" && input.value) close();
    else if (event.key === "Enter" && event.target === input) {
      wantsFirst = true;
      redraw();
    } else return;
    event.preventDefault();
    event.stopPropagation();
  };
}

export function showSearch({ project, profile, day, clock }) {
  const text = input.value.trim();
  if (!text) return fill(list);
  if (!project.map)
    return fill(list, hint("There is nothing to search until the project has a map."));
  const places = ask("places", "map/search", { profile }, { text });
  const fleets = project.profiles.map((each) =>
    ask(`fleet ${each}`, "map/vehicles", { profile: each }, { text }),
  );
  const { streets = [], zones = [] } = places.value ?? {};
  const vehicles = fleets.flatMap(({ value = [] }, index) =>
    value.map((vehicle) => vehicleRow(vehicle, project.profiles[index], day, clock)),
  );
  const rows = [...zones.map(zoneRow), ...streets.map(streetRow), ...vehicles];
  const isExact = (each) => each.firstChild.textContent.toLowerCase() === text.toLowerCase();
  rows.sort((a, b) => isExact(b) - isExact(a));

  const answers = [places, ...fleets];
  const isLoading = answers.some((answer) => answer.isLoading);
  const failure = answers.find((answer) => answer.error)?.error.message;
  const none = isLoading ? "Searching…" : "No street, zone or vehicle has such a name.";
  fill(list, rows, failure ? hint(failure) : !rows.length && hint(none));
  if (wantsFirst && !isLoading) {
    wantsFirst = false;
    // Not amid this drawing, which is of the address as it was.
    queueMicrotask(() => list.querySelector("button")?.click());
  }
}

// While a route is planned, a place that is found becomes its next end.
function going(place, changes) {
  if (chosen.view !== "route") return { ...NOTHING, view: null, ...changes };
  return { [chosen.from ? "to" : "from"]: place, at: null };
}

function streetRow({ name, highway, length_m, place }) {
  const changes = going(place, { street: name, road: place });
  return row(name, `${capital(highway)}, ${distance(length_m)}`, changes);
}

function zoneRow({ name, bounds: [west, south, east, north] }) {
  return row(name, "Zone", going([(west + east) / 2, (south + north) / 2], { zone: name }));
}

/** It leads to the vehicle's last day, unless an earlier one is chosen. */
export function vehicleRow({ vehicle_id, last }, profile, day, clock) {
  const changes = {
    view: "vehicle",
    vehicle: vehicle_id,
    event: null,
    fix: null,
    at: null,
    profile,
  };
  if (last < day.since || (last >= day.until && chosen.time === undefined)) changes.time = last;
  return row(vehicle_id, `${capital(profile)}, seen ${clock.date(last)}`, changes);
}

/** The outline of the street or zone in the address. */
export function outline({ project, profile }) {
  const text = chosen.street ?? chosen.zone;
  const options = { text, version: project.map.id };
  const answer = text ? ask(`outline ${text}`, "map/search", { profile }, options) : {};
  const named = answer.value?.[chosen.street ? "streets" : "zones"] ?? [];
  const [lon, lat] = chosen.road ?? [0, 0];
  const away = ({ place = [0, 0] }) => Math.hypot(place[0] - lon, place[1] - lat);
  const [found] = named.filter(({ name }) => name === text).sort((a, b) => away(a) - away(b));
  return {
    source: shapes(collection(found && feature(found.lines ?? found.outline))),
    layer: line("outline", "#cbbdf0", chosen.street ? 16 : 6),
    bounds: found?.bounds ?? boundsOf(chosen.road ? [chosen.road] : []),
    isLoading: answer.isLoading,
    isMissing: Boolean(answer.value && !found),
  };
}
