// The bar under the map: the time, the day, and the age of the newest data.

import { choose, chosen } from "./address.js";
import { dayAfter, MINUTE, QUARTER } from "./clock.js";
import { byId, element, fill, svg } from "./page.js";
import { age } from "./words.js";

const STEP = 5 * MINUTE;
const slider = byId("slider");
let sliding;
let gesture = 1;

/** The changes that lead to the same time on another day. A vehicle was elsewhere then. */
export function toDay({ clock, time }, name) {
  const ofVehicle = chosen.vehicle && { event: null, fix: null, at: null };
  return { time: clock.onDay(name, time), ...ofVehicle };
}

function showTime(clock, ms) {
  byId("time").value = clock.time(ms);
  slider.ariaValueText = clock.time(ms);
}

export function showTimebar({ project, clock, time, day, activity, isCutOff }) {
  Object.assign(slider, { min: day.since, max: day.until - STEP, step: STEP });
  if (!sliding) {
    slider.value = time;
    showTime(clock, time);
  }
  slider.oninput = () => {
    showTime(clock, slider.valueAsNumber);
    // A slider that is dragged passes many times that nobody wants to see.
    clearTimeout(sliding);
    sliding = setTimeout(() => {
      sliding = undefined;
      choose({ time: slider.valueAsNumber }, { gesture });
    }, 80);
  };
  slider.onpointerdown = () => {
    gesture += 1;
  };
  const move = (days) => choose(toDay({ clock, time }, dayAfter(clock.dayName(time), days)));
  byId("earlier").onclick = () => move(-1);
  byId("later").onclick = () => move(1);
  byId("latest").onclick = () => choose({ time: null });
  fill(byId("date"), `${clock.weekday(time).slice(0, 3)} ${clock.date(time)}`);
  fill(byId("zone"), time > project.now ? `Forecast, ${project.timezone}` : project.timezone);

  fill(byId("latest"), project.is_live && !isCutOff ? "● Live" : "Newest data");
  byId("latest").ariaPressed = chosen.time === undefined;
  const newest = project.newest && `Newest speeds: ${age(project.now - project.newest)} old`;
  fill(byId("age"), isCutOff ? "No connection" : newest || "No speeds yet");

  const share = (ms) => (ms - day.since) / (day.until - day.since);
  const quarters = activity?.quarters ?? [];
  const most = Math.max(1, ...quarters.map((quarter) => quarter.distance_m));
  const bars = quarters.map(({ start, distance_m }) => {
    const height = 0.1 + (0.9 * distance_m) / most;
    const width = 0.9 * share(day.since + QUARTER);
    return svg("rect", { x: share(start), y: 1 - height, width, height });
  });
  fill(byId("activity"), bars);
  const hours = clock.ticks(day, 3).map((ms) => {
    const label = element("span", {}, clock.time(ms));
    label.style.left = `${100 * share(ms)}%`;
    return label;
  });
  fill(byId("hours"), hours);
}
