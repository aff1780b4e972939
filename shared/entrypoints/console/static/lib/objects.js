// Helpers that read and update documents as plain JSON data. None of them mutates its arguments.

import { formatRawNumber } from "./format.js";

export const isPlainObject = (value) =>
  value !== null && typeof value === "object" && !Array.isArray(value) && !JSON.isRawJSON(value);

/** Return the value at `path`, an array of keys and indices, or undefined if there is none. */
export const getAtPath = (data, path) => path.reduce((parent, segment) => parent?.[segment], data);

/** Return a copy of `data` with `value` at `path`. An undefined `value` removes the key and any emptied ancestors. */
export function setAtPath(data, [key, ...childPath], value) {
  const updatedData = {
    ...(isPlainObject(data) ? data : {}),
    [key]: childPath.length ? setAtPath(data?.[key], childPath, value) : value,
  };
  if (updatedData[key] === undefined) delete updatedData[key];
  return Object.keys(updatedData).length ? updatedData : undefined;
}

/** Format `path` as the server does in field errors, such as `stages[0].dataset`. */
export const formatFieldPath = (path) =>
  path
    .map((segment) => (typeof segment === "number" ? `[${segment}]` : `.${segment}`))
    .join("")
    .slice(1);

/** Return whether `field` is `ancestorField` or one of its descendants. Both are formatted paths. */
export const isWithinField = (field, ancestorField) =>
  field === ancestorField || field.startsWith(`${ancestorField}.`) || field.startsWith(`${ancestorField}[`);

/** Return a copy of `data` with each scalar replaced by `mapValue(value, key)`. An array element has no `key`. */
export function mapLeaves(data, mapValue, key) {
  if (Array.isArray(data)) return data.map((item) => mapLeaves(item, mapValue));
  if (!isPlainObject(data)) return mapValue(data, key);
  return Object.fromEntries(
    Object.entries(data).map(([childKey, value]) => [childKey, mapLeaves(value, mapValue, childKey)]),
  );
}

/** Convert each number to a string, so that editing preserves its digits. The server converts by field type. */
export const stringifyNumbers = (data) =>
  mapLeaves(data, (value) => (typeof value === "number" || JSON.isRawJSON(value) ? formatRawNumber(value) : value));

/** Return the distinct truthy `values`, in order. */
export const getUniqueValues = (values) => [...new Set(values.filter(Boolean))];
