// List the routes of the OpenAPI document.

import { describeExample } from "./docs-examples.js";
import { describeAnswer, describeParameters, prose } from "./docs-tables.js";
import { byId, element } from "./page.js";
import { get } from "./service.js";

const FIRST_TAG = "traffic";

function routesOf(paths) {
  return Object.entries(paths)
    .filter(([path]) => !path.startsWith("/map/")) // Those serve the map, and may change.
    .flatMap(([path, methods]) =>
      Object.entries(methods).map(([method, route]) => ({
        ...route,
        path,
        method: method.toUpperCase(),
        tag: route.tags?.[0] ?? "other",
        parameters: route.parameters ?? [],
      })),
    );
}

function describe(route) {
  const [lead, ...more] = (route.description ?? route.summary).split("\n\n");
  if (route.security?.length) more.push("It needs the token.");
  // Long paths break after a slash.
  const path = route.path.split(/(?<=\/)/).flatMap((part) => [part, element("wbr")]);
  return element(
    "details",
    {},
    element(
      "summary",
      {},
      element("code", { className: "route" }, element("b", {}, route.method), " ", ...path),
      element("span", {}, ...prose(lead)),
    ),
    ...more.map((text) => element("p", {}, ...prose(text))),
    describeExample(route),
    ...describeParameters(route.parameters),
    ...describeAnswer(route.responses[200] ?? {}),
  );
}

const list = byId("routes");
try {
  const routes = routesOf((await get("openapi.json")).paths);
  const groups = [...new Set([FIRST_TAG, ...routes.map(({ tag }) => tag)])].map((tag) => [
    element("h2", {}, tag),
    ...routes.filter((route) => route.tag === tag).map(describe),
  ]);
  list.replaceChildren(...groups.flat());
} catch (error) {
  list.firstElementChild.textContent = error.message;
}
