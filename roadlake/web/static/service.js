// Call the service.

// A browser refuses to fetch an address that holds a password.
const { origin, pathname } = new URL("..", import.meta.url);
export const ROOT = origin + pathname;
const NO_ANSWER = "The service does not answer.";

/** `text` goes in a header, since it may name a vehicle and proxies log addresses. */
export async function get(path, query = {}, { text, signal } = {}) {
  const known = Object.entries(query).filter(([, value]) => value !== undefined);
  const headers =
    text === undefined ? {} : { "Roadlake-Text": encodeURIComponent(text.toWellFormed()) };
  const silent = () => {
    throw Object.assign(new Error(NO_ANSWER), { mayPass: true });
  };
  const address = `${ROOT}${path}?${new URLSearchParams(known)}`;
  const reply = await fetch(address, { headers, signal }).catch(silent);
  if (reply.ok) return reply.json().catch(silent);
  // A proxy says so when the service behind it is gone.
  if ([502, 504].includes(reply.status)) silent();
  const { detail } = await reply.json().catch(() => ({}));
  const message = typeof detail === "string" ? detail : `The service answered ${reply.status}.`;
  throw Object.assign(new Error(message), {
    mayPass: reply.status >= 500 || [408, 429].includes(reply.status),
  });
}
