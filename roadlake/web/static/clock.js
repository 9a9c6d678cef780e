// Times as the place on the map has them, whatever the browser's zone.

export const MINUTE = 60_000;
export const QUARTER = 15 * MINUTE;
export const HOUR = 60 * MINUTE;
export const DAY = 24 * HOUR;

export function clockOf(timeZone) {
  const format = (locale, options) =>
    new Intl.DateTimeFormat(locale, { timeZone, ...options }).format;
  const time = format("en-GB", { timeStyle: "short" });
  return {
    time,
    date: format("en-GB", { weekday: "short", day: "numeric", month: "short", year: "numeric" }),
    isoDay: format("sv-SE", { dateStyle: "short" }),
    // At most `most` round hours between two times.
    ticks(since, until, most) {
      const first = Math.ceil(since / QUARTER) * QUARTER;
      const length = (until - since) / QUARTER;
      const quarters = Array.from({ length }, (_, index) => first + index * QUARTER);
      const hours = Math.ceil((until - since) / HOUR / most);
      return quarters.filter((ms) => time(ms).endsWith(":00") && parseInt(time(ms)) % hours === 0);
    },
  };
}
