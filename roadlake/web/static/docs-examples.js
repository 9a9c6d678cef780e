// A request that works as it stands, for each route whose required values have examples.

import { prose } from "./docs-tables.js";
import { element } from "./page.js";
import { get, ROOT } from "./service.js";

const needsToken = fetch(`${ROOT}openapi.json`, { credentials: "omit" }).then(
  (reply) => reply.status === 401,
  () => false,
);

const quoted = (text) => `'${text.replaceAll("'", "'\\''")}'`;
const bodyOf = (route) => route.requestBody?.content["application/json"]?.example;

async function addressOf(route) {
  const source = route["x-example-from"];
  const values = source ? await get(source) : {};
  const query = [];
  let path = route.path.slice(1);
  for (const { name, in: place, required, schema } of route.parameters) {
    const value = values[name] ?? schema.examples?.[0];
    if (value === undefined) {
      if (required) return null;
      continue;
    }
    const text = encodeURIComponent(value).replaceAll("%2C", ",");
    if (place === "path") path = path.replace(`{${name}}`, text);
    else query.push(`${name}=${text}`);
  }
  return ROOT + path + (query.length ? `?${query.join("&")}` : "");
}

async function tokenOf({ security }) {
  if (security?.length === 0) return null;
  if (await needsToken) return "$ROADLAKE_TOKEN";
  return security ? "$(cat .roadlake/token)" : null;
}

async function exampleOf(route) {
  const [address, token, body] = [await addressOf(route), await tokenOf(route), bodyOf(route)];
  if (!address || !(body || route.method === "GET")) return [];
  const words = [`curl ${quoted(address)}`];
  if (token) words.push(`-H "Authorization: Bearer ${token}"`);
  if (body) {
    words.push(`-X ${route.method} -H 'Content-Type: application/json'`);
    words.push(`-d ${quoted(JSON.stringify(body))}`);
  }
  const parts = [element("h3", {}, "Example"), element("pre", {}, words.join(" \\\n  "))];
  if (token?.includes(".roadlake")) parts.push(element("p", {}, "Run it in the project's folder."));
  if (!body) parts.push(element("a", { href: address }, "Open it"));
  return parts;
}

export function describeExample(route) {
  const section = element("div", { className: "example" });
  exampleOf(route).then(
    (parts) => section.append(...parts),
    (error) => section.append(element("p", {}, "No example. ", ...prose(error.message))),
  );
  return section;
}
