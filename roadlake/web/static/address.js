// All that a person has chosen. It lives in the address, so reload, Back and links keep it.

const text = { read: (given) => given, write: (value) => value };
const instant = {
  read(given) {
    // With no zone, it would mean another time in each browser.
    const ms = /(Z|[+-]\d\d:\d\d)$/.test(given) ? Date.parse(given) : Number.NaN;
    return ms >= Date.UTC(1971, 0) && ms < Date.UTC(2999, 0) ? ms : undefined;
  },
  write: (ms) => new Date(ms).toISOString().replace(/(:00)?\.000Z/, "Z"),
};
const numbers = (separator, least, ...limits) => ({
  read(given) {
    const values = given.split(separator).map(Number.parseFloat);
    const fits = values.every((value, index) => Math.abs(value) <= limits[index]);
    return fits && values.length >= least ? values : undefined;
  },
  write: (values) => values.map((value) => Number(value.toFixed(7))).join(separator),
});
const place = numbers(",", 2, 180, 90);

// What is left out is the default: speeds, the first profile, the newest time, and a place that shows it all.
const KINDS = {
  view: text,
  profile: { ...text, read: (given) => given.match(/^(car|truck|bus|bike)$/)?.[0] },
  time: instant,
  street: text,
  zone: text,
  road: numbers(",", 2, 180, 90, 360), // longitude, latitude, bearing
  from: place,
  to: place,
  vehicle: text,
  event: instant, // the start of a trip or a stop
  fix: instant,
  layer: text,
  kind: text, // what the spot is on: the kind of a map error, or the band of a road's speed
  spot: numbers(",", 2, 180, 90, 24), // longitude, latitude, zoom
  at: numbers("/", 3, 24, 90, 180), // zoom, latitude, longitude
};

export let chosen = read();
let announce = () => {};
let lastGesture;

function read() {
  const given = new URLSearchParams(location.hash.slice(1));
  const value = (name) => (given.get(name) ? KINDS[name].read(given.get(name)) : undefined);
  return Object.fromEntries(Object.keys(KINDS).map((name) => [name, value(name)]));
}

function write(given) {
  // A link must not name a vehicle that its view does not show.
  const values =
    given.view === "vehicle" ? given : { ...given, vehicle: null, event: null, fix: null };
  const known = Object.keys(KINDS).filter((name) => (values[name] ?? null) !== null);
  const pairs = new URLSearchParams(known.map((name) => [name, KINDS[name].write(values[name])]));
  return `#${String(pairs).replace(/%2C|%2F|%3A/g, decodeURIComponent)}`;
}

/**
 * `null` takes a choice back. Back undoes each call, but all calls of one `gesture` at once, and
 * those that are `minor` with the one before.
 */
export function choose(changes, { gesture, minor } = {}) {
  const hash = write({ ...chosen, ...changes });
  const replaces = minor || (gesture && gesture === lastGesture);
  if (hash !== write(chosen)) history[replaces ? "replaceState" : "pushState"](null, "", hash);
  if (!minor) lastGesture = gesture;
  chosen = read();
  announce();
}

export function onChoice(listener) {
  announce = listener;
  addEventListener("popstate", () => {
    [chosen, lastGesture] = [read(), undefined];
    announce();
  });
}

/** A token that was typed into the address would be passed on with each link. */
export function dropToken() {
  const { origin, pathname, search, hash, username, password } = new URL(document.baseURI);
  if (search || username || password) location.replace(origin + pathname + hash);
}
