// A vehicle's day on the map: its raw fixes beside the matched path, its trips and its stops.

import { choose, chosen } from "../address.js";
import { ask, once } from "../answers.js";
import { MINUTE } from "../clock.js";
import { choice, heading, hint } from "../parts.js";
import { vehicleRow } from "../search.js";
import {
  AMBER,
  BLUE,
  boundsOf,
  collection,
  dots,
  feature,
  GREY,
  INK,
  line,
  names,
  pins,
  plainRoads,
  point,
  RED,
  shapes,
  speedTiles,
} from "../styles.js";
import { describeDay, describeEvent, describeFix, eventsOf, titleOf } from "./vehicle_panel.js";

const NOTHING = { event: null, fix: null };
const LAYERS = [
  plainRoads(),
  line("event", AMBER, 12),
  line("paths", BLUE, 3),
  { ...line("snaps", INK, 1), minzoom: 16 },
  dots("matched", INK, ["interpolate", ["linear"], ["zoom"], 12, 0.6, 17, 3], 0),
  dots("waiting", GREY, 3, 1),
  dots("unmatched", RED, 4, 1),
  names("speeds"),
  ...pins("stops", INK),
  dots("marked", AMBER, 7),
];

const drawn = once(({ fixes, paths, stops }) => {
  const raw = fixes.lon.map((lon, index) => [lon, fixes.lat[index]]);
  const placed = (fits) =>
    raw.filter((place, index) => place.some(Boolean) && fits(fixes.reason[index]));
  const snaps = raw.map((place, index) => [
    place,
    [fixes.snapped_lon[index], fixes.snapped_lat[index]],
  ]);
  const many = (type, coordinates) => feature({ type, coordinates });
  return {
    raw,
    matched: many(
      "MultiPoint",
      placed((reason) => !reason),
    ),
    waiting: many(
      "MultiPoint",
      placed((reason) => reason === "waiting"),
    ),
    unmatched: many(
      "MultiPoint",
      placed((reason) => reason && reason !== "waiting"),
    ),
    snaps: many(
      "MultiLineString",
      snaps.filter(([, [lon]]) => lon !== null),
    ),
    paths: many(
      "MultiLineString",
      paths.map((path) => path.coordinates),
    ),
    stops: collection(stops.map(({ lon, lat }, index) => point([lon, lat], { label: index + 1 }))),
  };
});

export const vehicle = {
  title: "Vehicle",
  hasTime: true,
  leavesRoads: true,
  draw(context) {
    const { project, profile, day, clock, time } = context;
    const version = JSON.stringify([project.version, project.archived]);
    const plain = {
      sources: { speeds: speedTiles(context) },
      layers: [plainRoads(), names("speeds")],
    };
    if (!chosen.vehicle) return { ...plain, ...someVehicles(context, version) };

    const subject = `vehicle ${profile} ${day.since} ${chosen.vehicle}`;
    const found = ask(
      subject,
      "map/vehicles/day",
      { ...day, profile },
      { text: chosen.vehicle, version },
    ).value;
    const title = titleOf(chosen.vehicle);
    if (!found) return { ...plain, close: { vehicle: null }, overview: title };

    const { raw, ...data } = drawn(found);
    const event = eventsOf(found).find(({ start }) => start === chosen.event);
    const fix = found.fixes.time.indexOf(chosen.fix);
    const lines = event && !event.number ? linesOf(event, found.paths) : [];
    const places = event ? [...endsOf(event), ...lines.flat()] : [];
    const place = raw[fix < 0 ? nearestIn(found.fixes.time, time) : fix];
    const marked = place?.some(Boolean) && place;
    data.event = feature({ type: "MultiLineString", coordinates: lines });
    data.marked = collection(marked && point(marked));
    const sources = Object.fromEntries(
      Object.entries(data).map(([id, each]) => [id, shapes(each)]),
    );
    const isEmpty = !raw.length && !found.paths.length && !eventsOf(found).length;
    return {
      sources: { ...plain.sources, ...sources },
      layers: LAYERS,
      bounds: boundsOf(fix >= 0 && marked ? [marked] : places) ?? found.bounds ?? project.bounds,
      notes: [isEmpty && `Nothing is known of this vehicle on ${clock.date(time)}.`],
      details: fix < 0 ? event && describeEvent(event, clock) : describeFix(found, fix, clock),
      close: event || fix >= 0 ? NOTHING : { vehicle: null },
      overview: [title, isEmpty ? lastSeen(context, version) : describeDay(found, context)],
      pick({ nearest }) {
        const stop = found.stops[nearest(found.stops.map(({ lon, lat }) => [lon, lat]))];
        choose({
          event: stop?.start ?? null,
          fix: stop ? null : (found.fixes.time[nearest(raw)] ?? null),
        });
      },
    };
  },
};

function lastSeen({ profile, clock }, version) {
  const options = { text: chosen.vehicle, version };
  const [best] = ask(`last ${chosen.vehicle}`, "map/vehicles", { profile }, options).value ?? [];
  const isKnown = best?.vehicle_id === chosen.vehicle;
  return isKnown && choice(`Last seen ${clock.moment(best.last)}`, { time: best.last, at: null });
}

function someVehicles({ project, profile, day, clock }, version) {
  const some = ask(`some ${profile}`, "map/vehicles", { profile }, { text: "", version }).value;
  return {
    bounds: project.bounds,
    notes: [some?.length === 0 && "No vehicle has been seen yet."],
    overview: [
      heading("Where was it?"),
      hint("Search for a vehicle's id", some?.length ? ", or choose one of these." : "."),
      some?.map((each) => vehicleRow(each, profile, day, clock)),
    ],
  };
}

/** The matched paths of a trip, without what was driven before and after it. */
function linesOf(trip, paths) {
  const overlapping = paths.filter((path) => path.end > trip.start && path.start < trip.end);
  return overlapping.map(({ start, end, coordinates }) => {
    const nearest = (lon, lat) => {
      const apart = coordinates.map(([x, y]) => Math.hypot(x - lon, y - lat));
      return apart.indexOf(Math.min(...apart));
    };
    const first = start < trip.start ? nearest(trip.start_lon, trip.start_lat) : 0;
    const last = end > trip.end ? nearest(trip.end_lon, trip.end_lat) : coordinates.length;
    return coordinates.slice(first, last + 1);
  });
}

function endsOf(event) {
  const ends = event.number ? [""] : ["start_", "end_"];
  return ends.map((end) => [event[`${end}lon`], event[`${end}lat`]]);
}

/** The index of the fix that says where the vehicle was at that time, or -1. */
function nearestIn(times, time) {
  const index = times.findLastIndex((ms) => ms <= time);
  return time - times[index] < 5 * MINUTE ? index : -1;
}
