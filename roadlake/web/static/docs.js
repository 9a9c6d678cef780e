// List the routes of the OpenAPI document.

import { element } from "./page.js";
import { get } from "./service.js";

const { paths } = await get("openapi.json");
const routes = Object.entries(paths).flatMap(([path, methods]) =>
  Object.entries(methods).map(([method, route]) => ({ path, method, ...route })),
);

function describeParameter({ name, required, description, schema }) {
  const notes = [required && "required", schema.enum?.join(" | "), description];
  if (schema.default !== undefined) notes.push(`default: ${schema.default}`);
  return element("li", {}, element("code", {}, name), " ", notes.filter(Boolean).join("; "));
}

function describe({ method, path, summary, description, parameters = [], security }) {
  return element(
    "details",
    {},
    element("summary", {}, `${method.toUpperCase()} ${path}`),
    element("p", {}, description ?? summary, security ? " Needs the token." : ""),
    element("ul", {}, ...parameters.map(describeParameter)),
  );
}

for (const [tag, group] of Map.groupBy(routes, (route) => route.tags?.[0] ?? "other")) {
  document.querySelector("main").append(element("h2", {}, tag), ...group.map(describe));
}
