// A route's parameters and the fields of its answer, from their JSON Schemas.

import { element } from "./page.js";

/** Text in which `this` is code. */
export function prose(text) {
  const parts = text.split(/`([^`]+)`/);
  return parts.map((part, place) => (place % 2 ? element("code", {}, part) : part));
}

/** An optional value's schema is "any of" its own and null. */
function withoutNull(schema) {
  return { ...schema.anyOf?.find(({ type }) => type !== "null"), ...schema };
}

function kindOf({ type, format }) {
  if (format === "date-time") return "time";
  return [type].flat().filter(Boolean).join(" or ");
}

function table(title, rows) {
  const entries = rows.flatMap(([name, kind, text]) => [
    element("dt", {}, element("code", {}, name), " ", element("small", {}, kind)),
    element("dd", {}, ...prose(text)),
  ]);
  return rows.length ? [element("h3", {}, ...prose(title)), element("dl", {}, ...entries)] : [];
}

function parameterRow({ name, required, description, schema: given }) {
  const schema = withoutNull(given);
  const choices = schema.enum?.map((choice) => `\`${choice}\``).join(", ");
  const hasDefault = ![undefined, null, ""].includes(schema.default);
  const notes = [
    required && "Required.",
    description,
    choices && `One of ${choices}.`,
    hasDefault && `Left out: \`${schema.default}\`.`,
  ];
  return [name, kindOf(schema), notes.filter(Boolean).join(" ")];
}

function fieldRows({ properties = {} }, prefix = "") {
  return Object.entries(properties).flatMap(([name, field]) => [
    [prefix + name, kindOf(field), field.description ?? ""],
    ...fieldRows(field.items ?? field, `${prefix}${name}${field.items ? "[]" : ""}.`),
  ]);
}

export function describeParameters(parameters) {
  return table("Parameters", parameters.map(parameterRow));
}

export function describeAnswer(answer) {
  const schemas = answer["x-columns"] ?? [answer.content?.["application/json"]?.schema ?? {}];
  const tables = schemas.flatMap((schema) => table(schema.title, fieldRows(schema)));
  if (!tables.length) return [];
  return [element("h3", {}, "Answer"), element("p", {}, ...prose(answer.description)), ...tables];
}
