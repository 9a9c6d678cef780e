// Times and days as the place on the map has them, whatever the browser's zone.

export const MINUTE = 60_000;
export const QUARTER = 15 * MINUTE;
const HOUR = 60 * MINUTE;
const DAY = 24 * HOUR;

const clocks = new Map();

/** Days are named as in 2025-06-03. */
export const dayAfter = (name, days) =>
  new Date(Date.parse(name) + days * DAY).toISOString().slice(0, 10);

export function clockOf(zone) {
  if (!clocks.has(zone)) clocks.set(zone, newClock(zone));
  return clocks.get(zone);
}

function newClock(timeZone) {
  const format = (options, locale = "en-GB") =>
    new Intl.DateTimeFormat(locale, { timeZone, ...options }).format;
  const time = format({ timeStyle: "short" });
  const dayName = format({ dateStyle: "short" }, "sv-SE");
  const date = format({ day: "numeric", month: "short", year: "numeric" });

  // Every zone differs from UTC by whole quarter-hours, and a day has 92 to 100 of them.
  function quartersOf(name) {
    const earliest = Date.parse(name) - 15 * HOUR;
    const around = Array.from({ length: 4 * 54 }, (_, index) => earliest + index * QUARTER);
    return around.filter((ms) => dayName(ms) === name);
  }

  return {
    time,
    date,
    dayName,
    exact: format({ timeStyle: "medium" }),
    weekday: format({ weekday: "long" }),
    moment: (ms) => `${date(ms)}, ${time(ms)}`,
    dayAround(ms) {
      const quarters = quartersOf(dayName(ms));
      return { since: quarters[0], until: quarters.at(-1) + QUARTER };
    },
    /** The same time on the clock, or the next that this day has. */
    onDay(name, ms) {
      const [quarters, over] = [quartersOf(name), ms % QUARTER];
      return (quarters.find((start) => time(start) >= time(ms - over)) ?? quarters.at(-1)) + over;
    },
    /** The day's whole hours that are a multiple of `hours`. */
    ticks: ({ since }, hours) =>
      quartersOf(dayName(since)).filter((ms) => {
        const [hour, minute] = time(ms).split(":").map(Number);
        return minute === 0 && hour % hours === 0;
      }),
  };
}
