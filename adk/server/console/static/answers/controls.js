// The controls for single values. Each is { input, beside?, hint?, read }. `read` gives the value of
// an input that is not empty, or throws an Error that tells the person what to change.

import { parse } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { asText } from "../lib/format.js";
import { choicesOf, isSame } from "./schema.js";

export const MAX_LINE = 255;

const NUMBER = /^(?:\+|(-))?(?=\.?\d)0*(\d*)(?:\.(\d*))?(e[+-]?\d+)?$/i;
const MOMENT = /^(\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d)(Z|[+-]\d\d:\d\d)?$/;
const PICKED = { date: /^\d{4}-\d\d-\d\d$/, time: /^\d\d:\d\d(:\d\d)?$/ };
const FORMAT_HINTS = {
  date: "Such as 2030-01-31.",
  time: "Such as 14:30:00.",
  "date-time": "Such as 2030-01-31T14:30:00Z.",
  duration: "Such as PT1H30M, for an hour and a half.",
  email: "An email address.",
  uri: "A URL.",
  uuid: "A UUID.",
};

/** The control for a shape. `preset` is undefined, or a value that fits the shape. */
export function control(shape, preset) {
  if (choicesOf(shape)) return choice(choicesOf(shape), preset);
  if (["integer", "number", "decimal"].includes(shape.type)) return number(shape, preset);
  if (shape.type !== "string") return json(shape, preset);
  // A picker would drop what it cannot show, such as microseconds.
  const suits = (pattern) => pattern && (preset === undefined || pattern.test(preset));
  if (shape.format === "date-time" && suits(MOMENT)) return moment(preset);
  return suits(PICKED[shape.format]) ? picker(shape.format, preset) : text(shape, preset);
}

function refuseIf(isWrong, message) {
  if (isWrong) throw new Error(message);
}

function choice(values, preset) {
  const name = (value) => (typeof value === "boolean" ? (value ? "Yes" : "No") : asText(value));
  const chosen = values.length === 1 ? values[0] : preset;
  const options = values.map((value, index) =>
    h("option", { value: index, selected: isSame(value, chosen) }, name(value)),
  );
  const input = h("select", {}, chosen === undefined && h("option"), options);
  return { input, read: () => values[input.value] };
}

function text({ format, minLength, maxLength }, preset) {
  const isLine = (format || maxLength <= MAX_LINE) && !/[\r\n]/.test(preset ?? "");
  const type = format === "password" ? "password" : "text";
  const input = isLine
    ? h("input", { type, value: preset, autocomplete: "off" })
    : h("textarea", { rows: 1 }, preset);
  function read() {
    const { length } = [...input.value];
    refuseIf(length < minLength, `Write at least ${minLength} characters.`);
    refuseIf(length > maxLength, `Write at most ${maxLength} characters.`);
    return input.value;
  }
  return { input, read, hint: FORMAT_HINTS[format] };
}

/** It is a text box, since one of type "number" rounds, and counts up when the page is scrolled. */
function number(shape, preset) {
  const input = h("input.number", { value: preset === undefined ? "" : asText(preset) });
  input.autocomplete = "off";
  function read() {
    const typed = input.value.trim();
    const [found, sign = "", whole, fraction, exponent = ""] = NUMBER.exec(typed) ?? [];
    const isWhole = found && !fraction && !exponent;
    refuseIf(shape.type === "integer" && !isWhole, "Write a whole number, such as 1250.");
    refuseIf(!found, "Write a number, such as 1250.50.");
    const digits = `${sign}${whole || 0}${fraction ? `.${fraction}` : ""}${exponent}`;
    const { minimum, maximum, exclusiveMinimum: above, exclusiveMaximum: below } = shape;
    const size = Number(digits);
    refuseIf(size < minimum, `It must be at least ${minimum}.`);
    refuseIf(size > maximum, `It must be at most ${maximum}.`);
    refuseIf(size <= above, `It must be more than ${above}.`);
    refuseIf(size >= below, `It must be less than ${below}.`);
    // The server reads a JSON number as a float. Where that would change it, a Decimal goes as text.
    const isText = String(size) !== digits || typeof preset === "string" || shape.multipleOf;
    return shape.type === "decimal" && isText ? digits : parse(digits);
  }
  return { input, read };
}

function picker(type, preset) {
  const input = h("input", { type, value: preset, step: type === "date" ? null : 1 });
  function read() {
    refuseIf(input.validity.badInput, "Fill in all its parts.");
    return input.value.replace(/(^|T)\d\d:\d\d$/, "$&:00");
  }
  return { input, read };
}

/** A date and time, with its time zone in plain sight. */
function moment(preset) {
  const [, local, offset = ""] = MOMENT.exec(preset ?? "") ?? [];
  const { input, read } = picker("datetime-local", local);
  const zones = new Map([["own", "My time zone"], ["Z", "UTC"], ["", "No time zone"]]);
  if (!zones.has(offset)) zones.set(offset, `UTC${offset}`);
  const beside = h("select", { "aria-label": "Time zone" });
  beside.append(...[...zones].map(([value, name]) => h("option", { value }, name)));
  beside.value = preset === undefined ? "own" : offset;
  const zone = () => (beside.value === "own" ? ownOffset(new Date(read())) : beside.value);
  return { input, beside, read: () => read() + zone() };
}

function ownOffset(date) {
  const minutes = -date.getTimezoneOffset();
  const hoursAndMinutes = new Date(Math.abs(minutes) * 60_000).toISOString().slice(11, 16);
  return `${minutes < 0 ? "-" : "+"}${hoursAndMinutes}`;
}

function json({ type }, preset) {
  const input = h("textarea.code", { rows: 2, spellcheck: "false" });
  input.value = JSON.stringify(preset, null, 2) ?? "";
  const example = { object: '{"name": "value"}', array: '["one", 2]' }[type];
  const hint = `JSON, such as ${example ?? '"text" in quotes, 12 or {"name": "value"}'}.`;
  function read() {
    try {
      return parse(input.value);
    } catch {
      throw new Error("This is not JSON. Check its quotes, commas and brackets.");
    }
  }
  return { input, read, hint };
}
