// A vehicle's day in words: its trips and stops, and why fixes were not matched.

import { chosen } from "../address.js";
import { once } from "../answers.js";
import { element } from "../page.js";
import { choice, facts, heading, hint, legend, row } from "../parts.js";
import { AMBER, BLUE, GREY, INK, RED } from "../styles.js";
import { capital, count, distance, duration } from "../words.js";

const METRES_A_DEGREE = 111_320;

/** Trips and stops in order. Stops have the `number` that the map shows. */
export const eventsOf = once(({ trips, stops }) => {
  const numbered = stops.map((stop, index) => ({ ...stop, number: index + 1 }));
  return [...trips, ...numbered].sort((a, b) => a.start - b.start);
});

const unmatchedOf = once(({ fixes }) => {
  const byReason = Map.groupBy(fixes.time, (_, index) => fixes.reason[index]);
  byReason.delete(null);
  return [...byReason].sort(([, a], [, b]) => b.length - a.length);
});

export function titleOf(id) {
  const back = choice("All vehicles", { vehicle: null, event: null, fix: null, at: null });
  return element("div", { className: "title" }, heading(id), back);
}

export function describeDay(found, { clock, day }) {
  const { trips, stops, fixes, reasons } = found;
  const begun = trips.filter((trip) => trip.start >= day.since);
  const metres = begun.reduce((sum, trip) => sum + trip.distance_m, 0);
  const when = (ms) => (ms >= day.since && ms < day.until ? clock.time(ms) : clock.moment(ms));
  const eventRow = (event) => {
    const what = event.number
      ? `Stop ${event.number}${event.zone ? `, ${event.zone}` : ""}`
      : `Trip, ${distance(event.distance_m)}`;
    const changes = {
      event: event.start,
      fix: null,
      at: null,
      time: Math.max(event.start, day.since),
    };
    return row(
      what,
      `${when(event.start)} to ${when(event.end)}`,
      changes,
      event.start === chosen.event,
    );
  };
  const reasonRow = ([reason, times]) => {
    const next = times.find((ms) => ms > chosen.fix) ?? times[0];
    const changes = { fix: next, event: null, at: null, time: next };
    return row(reasons[reason] ?? reason, count(times.length, "fix", "fixes"), changes);
  };
  const unmatched = unmatchedOf(found).map(reasonRow);
  const totals = [distance(metres), count(begun.length, "trip"), count(stops.length, "stop")];
  return [
    hint(`${totals.join(", ")}, ${count(fixes.time.length, "fix", "fixes")}`),
    eventsOf(found).map(eventRow),
    unmatched.length > 0 && [heading("Not matched"), unmatched],
    heading("On the map"),
    legend([
      { colour: BLUE, height: 3, label: "Matched path" },
      { colour: INK, height: 6, width: 6, label: "Raw fix" },
      { colour: GREY, height: 6, width: 6, label: "Fix that waits to be matched" },
      { colour: RED, height: 8, width: 8, label: "Fix that was not matched" },
      {
        colour: AMBER,
        height: 14,
        width: 14,
        label: chosen.fix ? "The chosen fix" : "Its place at the chosen time, if known",
      },
    ]),
  ];
}

export function describeEvent(event, clock) {
  const times = {
    From: clock.moment(event.start),
    To: clock.moment(event.end),
    Lasted: duration(event.duration_s),
  };
  if (event.number) return [heading(`Stop ${event.number}`), facts({ Zone: event.zone, ...times })];
  return [
    heading(`Trip at ${clock.time(event.start)}`),
    facts({
      ...times,
      Distance: distance(event.distance_m),
      "On the map's roads": distance(event.matched_m),
      "From the zone": event.start_zone,
      "To the zone": event.end_zone,
    }),
  ];
}

export function describeFix({ fixes, reasons }, index, clock) {
  const fix = Object.fromEntries(
    Object.entries(fixes).map(([name, values]) => [name, values[index]]),
  );
  const east = (fix.snapped_lon - fix.lon) * Math.cos((fix.lat * Math.PI) / 180);
  const metres = METRES_A_DEGREE * Math.hypot(east, fix.snapped_lat - fix.lat);
  return [
    heading(`Fix at ${clock.exact(fix.time)}`),
    element(
      "p",
      {},
      fix.reason
        ? `Not matched. ${reasons[fix.reason] ?? capital(fix.reason)}`
        : `Matched, ${distance(metres)} from where it lies.`,
    ),
    facts({ Longitude: fix.lon?.toFixed(6), Latitude: fix.lat?.toFixed(6), Reason: fix.reason }),
  ];
}
