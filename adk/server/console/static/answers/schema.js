// Reading a JSON Schema. A "shape" is a schema without references or unions.

import { isNumber, isRecord } from "../lib/api.js";

const MAX_HOPS = 16; // References may go in a circle.
const KIND_NAMES = {
  string: "Text",
  integer: "Whole number",
  number: "Number",
  decimal: "Number",
  boolean: "Yes or no",
  array: "List",
  object: "Fields",
  date: "Date",
  time: "Time",
  "date-time": "Date and time",
};

/** The shapes that a schema allows, each with the `root` that its references resolve against. */
export function shapesOf(schema, root, hops = 0) {
  const { $ref, $id, anyOf, oneOf, ...own } = schema;
  const scope = $id ? schema : root;
  const types = Array.isArray(own.type) ? own.type.map((type) => ({ ...own, type })) : null;
  const members = $ref ? [referred($ref, scope)] : (anyOf ?? oneOf ?? types);
  if (!members || own.properties || hops > MAX_HOPS) return [{ ...own, root: scope }];
  // Beside a union, these are about the field and not about its members.
  const { title, description, default: _, type, ...shared } = own;
  const shapes = members.flatMap((member) => shapesOf({ ...shared, ...member }, scope, hops + 1));
  return withDecimal(shapes);
}

function referred(pointer, root) {
  const path = pointer.split("/").slice(1);
  return path.reduce((part, name) => part?.[name], root) ?? {};
}

/** A Decimal is described as a number followed by a string, and is one field. */
function withDecimal(shapes) {
  const isText = (shape) => shape?.type === "string" && !shape.format && !choicesOf(shape);
  const at = shapes.findIndex((shape, i) => shape.type === "number" && isText(shapes[i + 1]));
  return at < 0 ? shapes : shapes.toSpliced(at, 2, { ...shapes[at], type: "decimal" });
}

/** All the values that a shape allows, if they are few. */
export function choicesOf(shape) {
  if ("const" in shape) return [shape.const];
  return shape.enum ?? (shape.type === "boolean" ? [true, false] : null);
}

/** Whether a value has the outer form of a shape. */
export function fits(shape, value) {
  if (choicesOf(shape)) return choicesOf(shape).some((choice) => isSame(choice, value));
  if (shape.properties) {
    const agrees = ([name, part]) => part.const === undefined || isSame(part.const, value[name]);
    return (
      isRecord(value) &&
      (shape.required ?? []).every((name) => Object.hasOwn(value, name)) &&
      Object.entries(shape.properties).every(agrees)
    );
  }
  const byType = {
    null: value === null,
    string: typeof value === "string",
    integer: isNumber(value) && /^-?\d+$/.test(JSON.stringify(value)),
    number: isNumber(value),
    decimal: isNumber(value) || typeof value === "string",
    array: Array.isArray(value),
    object: isRecord(value),
  };
  return byType[shape.type] ?? true;
}

/** The shape that a value fits. Of several records, it is one that knows all the value's fields. */
export function shapeFor(shapes, value) {
  const fitting = shapes.filter((shape) => fits(shape, value));
  const knowsAll = ({ properties: known }) => known && Object.keys(value).every((n) => n in known);
  return fitting.find(knowsAll) ?? fitting[0];
}

export const isSame = (one, other) => JSON.stringify(one) === JSON.stringify(other);

/** What a person calls a shape, among the members of a union. */
export const kindName = (shape) =>
  shape.title ??
  (shape.enum || "const" in shape ? choicesOf(shape).join(", ") : null) ??
  KIND_NAMES[shape.format] ??
  KIND_NAMES[shape.type] ??
  "JSON";
