// Numbers as people say them.

const AGES = [
  ["year", 365.25 * 86_400_000],
  ["day", 86_400_000],
  ["hour", 3_600_000],
  ["minute", 60_000],
];

export const number = (value, digits = 0) =>
  value.toLocaleString("en", { maximumFractionDigits: digits });
export const count = (n, noun, plural = `${noun}s`) => `${number(n)} ${n === 1 ? noun : plural}`;
export const capital = (text) => text[0].toUpperCase() + text.slice(1).replaceAll("_", " ");
export const distance = (m) => (m < 1000 ? `${number(m)} m` : `${number(m / 1000, 1)} km`);

export function duration(seconds) {
  const minutes = Math.round(seconds / 60);
  if (seconds < 59.5) return `${number(seconds)} s`;
  if (seconds < 600) return `${number(seconds / 60, 1)} min`;
  return minutes < 60 ? `${minutes} min` : `${Math.floor(minutes / 60)} h ${minutes % 60} min`;
}

export function age(ms) {
  const [unit, length] = AGES.find(([, length]) => ms >= 2 * length) ?? AGES.at(-1);
  return ms < length ? "under a minute" : count(Math.floor(ms / length), unit);
}

export function size(bytes) {
  const power = Math.min(4, Math.floor(Math.log10(Math.max(bytes, 1)) / 3));
  return `${number(bytes / 1000 ** power, 1)} ${["bytes", "kB", "MB", "GB", "TB"][power]}`;
}
