// A month's days, shaded by how much was driven on each.

import { choose } from "./address.js";
import { ask } from "./answers.js";
import { dayAfter } from "./clock.js";
import { byId, element, fill } from "./page.js";
import { choice, hint } from "./parts.js";
import { toDay } from "./timebar.js";
import { count, distance } from "./words.js";

const WEEK = ["Mo", "Tu", "We", "Th", "Fr", "Sa", "Su"];
const MONTH = new Intl.DateTimeFormat("en-GB", { month: "long", year: "numeric", timeZone: "UTC" });
const dialog = byId("calendar");
let month;

export function showCalendar(context, redraw) {
  const { clock, time, profile, project } = context;
  const turnTo = (name) => {
    month = name.slice(0, 7);
    redraw();
  };
  byId("date").onclick = () => {
    byId("typed-day").value = clock.dayName(time);
    dialog.showModal();
    turnTo(clock.dayName(time));
  };
  if (!dialog.open) return;

  dialog.onclick = ({ target }) => {
    const { turn, choose: changes } = target.closest("button")?.dataset ?? {};
    if (turn) turnTo(turn);
    else if (changes || target.id === "leave-calendar") dialog.close();
  };
  byId("typed-day").onchange = ({ target }) => {
    if (!target.value || !target.validity.valid) return;
    choose(toDay(context, target.value), { gesture: "type a day" });
    turnTo(target.value);
  };
  const { version } = project;
  const { value, error } = ask(`month ${month}`, "map/calendar", { month, profile }, { version });
  const first = `${month}-01`;
  const turn = (label, name, ariaLabel) => {
    const button = element("button", { type: "button", ariaLabel }, label);
    button.dataset.turn = name;
    return button;
  };
  const ends = value?.first && [value.first, project.newest - 1];
  const [oldest, newest] = (ends || []).map((ms) =>
    choice(clock.date(ms), toDay(context, clock.dayName(ms))),
  );
  const missing = value && !Object.keys(value.days).length && "This month has no data. ";
  fill(
    byId("month"),
    element(
      "h2",
      {},
      turn("‹", dayAfter(first, -1), "The month before"),
      MONTH.format(Date.parse(first)),
      turn("›", dayAfter(first, 31), "The month after"),
    ),
    element("div", { className: "month" }, grid(context, first, value?.days ?? {})),
    hint(value ? missing || "Darker days have more driving." : (error?.message ?? "Loading…")),
    ends && hint("Speeds from ", oldest, " to ", newest),
  );
}

function grid({ clock, time }, first, days) {
  const most = Math.max(1, ...Object.values(days).map((day) => day.measured_m ?? 0));
  const names = Array.from({ length: 31 }, (_, index) => dayAfter(first, index));
  const cell = (name) => {
    const { measured_m: metres, fixes } = days[name] ?? {};
    const unmatched = fixes ? `${count(fixes, "fix", "fixes")}, no speeds` : "no data";
    const title = `${name}: ${metres ? `${distance(metres)} driven` : unmatched}`;
    const className = metres
      ? `driven-${Math.ceil((3 * metres) / most)}`
      : fixes
        ? "unmatched"
        : "";
    const ariaCurrent = name === clock.dayName(time) && "date";
    const properties = { className, title, ariaLabel: title, ariaCurrent };
    return choice(Number(name.slice(8)), toDay({ clock, time }, name), properties);
  };
  return [
    WEEK.map((name) => element("small", {}, name)),
    Array.from({ length: (new Date(first).getUTCDay() + 6) % 7 }, () => element("span")),
    names.filter((name) => name.startsWith(month)).map(cell),
  ];
}
