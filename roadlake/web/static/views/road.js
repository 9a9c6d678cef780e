// One road's panel: its speed, what that rests on, and its day against its profile.

import { dayChart } from "../chart.js";
import { QUARTER } from "../clock.js";
import { element } from "../page.js";
import { big, choice, facts, heading, hint } from "../parts.js";
import { capital, count, distance, number } from "../words.js";

const COMPASS = ["north", "east", "south", "west"];
const kmh = (speed) => `${number(speed)} km/h`;
const midway = (quarters) => quarters.map(([start, speed]) => [start + QUARTER / 2, speed]);

export function describeRoad(road, context, remark) {
  const { lon, lat, bearing } = road.spot;
  const direction = `${COMPASS[Math.round(bearing / 90) % 4]}bound`;
  const [time, isKnown] = [context.clock.time(road.time), road.vehicles > 0];
  const [typical, measured] = [midway(isKnown ? road.typical : []), midway(road.measured)];
  const history = count(context.project.history_days, "day");
  return [
    heading(road.name ?? "Unnamed road"),
    hint(
      remark,
      `${capital(road.highway)}, ${distance(road.length_m)}, ${direction}, way ${road.way_id}`,
    ),
    isKnown
      ? [big(kmh(road.speed_kmh)), hint(`${capital(road.source)} for ${time}`)]
      : [
          element("p", {}, `No speed is known in this direction for ${time}.`),
          hint(
            `It takes a drive in the 90 minutes before, or in the newest ${history} with data. Older drives show at their own time.`,
          ),
        ],
    (isKnown || measured.length > 0) && [
      dayChart(context, "Speed in km/h over the day", typical, measured),
      hint("Dots are measured, in km/h. ", isKnown && "The line is the typical day."),
    ],
    isKnown &&
      facts({
        "Typical then": kmh(road.typical_kmh),
        "Free flow": kmh(road.free_flow_kmh),
        "In the 90 minutes before": count(road.recent_traversals, "traversal"),
        "In the profile": count(road.profile_traversals, "traversal"),
      }),
    road.is_two_way && choice("⇄ Other direction", { road: [lon, lat, (bearing + 180) % 360] }),
  ];
}
