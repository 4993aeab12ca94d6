// Form fields from a JSON Schema.
//
// A form is a tree of parts, each { node, value, mark }. `value()` gives undefined for a part that
// is left out, and marks the part if it is wrong. `mark(problems)` shows what the server has
// refused, and returns the problems that it has no place for.
//
// A part starts with its `initial` value, or else with its default. Until someone edits it, it gives
// that very `initial`, since a control may change what it shows, such as line endings.

import { isRecord } from "../lib/api.js";
import { fill, h, newId } from "../lib/dom.js";
import { visible } from "../lib/format.js";
import { control, MAX_LINE } from "./controls.js";
import { kindName, shapeFor, shapesOf } from "./schema.js";

const MAX_DEPTH = 12; // Deeper values, and longer lists, are typed as JSON.
const MAX_ITEMS = 100;

export const ID = { type: "string", maxLength: MAX_LINE };

/** The fields for one value. `read` gives it, and `send(post)` also marks what `post` refuses. */
export function field(schema, { label, initial, required = true }) {
  const { node, value, mark } = part(schema, { label, initial, required, root: schema, depth: 0 });

  // A single value's field is the node itself.
  const markedFields = () =>
    [node, ...node.querySelectorAll(".field")].filter((one) => one.hasAttribute("data-wrong"));

  function refuseIfMarked(others = []) {
    const marked = markedFields();
    marked[0]?.querySelector("input, select, textarea, button").focus();
    const fields = marked.length > 1 ? `${marked.length} marked fields` : "marked field";
    const said = [marked.length && `Correct the ${fields}.`, ...others].filter(Boolean);
    if (said.length) throw new Error(said.join(" "));
  }

  // Or the browser would stop at a half-typed date, and the other wrong fields would go unmarked.
  node.addEventListener("focusin", ({ target }) => target.form?.setAttribute("novalidate", ""));

  function read() {
    markedFields().forEach((wrong) => setProblem(wrong, ""));
    const given = value();
    refuseIfMarked();
    return given;
  }

  async function send(post) {
    try {
      return await post(read());
    } catch (error) {
      const said = ({ path, message }) => [...path.map(labelOf), sentence(message)].join(": ");
      if (error.details?.problems) refuseIfMarked(mark(error.details.problems).map(said));
      throw error;
    }
  }
  return { node, read, send };
}

const capital = (text) => text.replace(/^./, (first) => first.toUpperCase());
const labelOf = (name) => visible(capital(name.replace(/(?<=.)_(?=.)/g, " ")));
const sentence = (message) =>
  visible(capital(message.replace(/^(Input|String|Value|Decimal input) should/, "It should")))
    .replace(/[^.!?]$/, "$&.");

function part(schema, given) {
  const all = shapesOf(schema, given.root);
  const shapes = all.filter((shape) => shape.type !== "null");
  const about = { ...(all.length === 1 && all[0]), ...schema };
  const preset = given.initial === undefined ? about.default : given.initial;
  const nullable = shapes.length < all.length;
  const options = { ...given, preset, nullable, help: about.description };
  if (!shapes.length) return single({ const: null }, { ...options, nullable: false });
  if (preset != null && !shapeFor(shapes, preset)) return single({}, options);
  const build = builderFor(shapes[0], options);
  // The fields of a record that may be left out would insist on being filled in.
  const mayBeAbsent = nullable || (build === record && !given.required && preset === undefined);
  const needsChoice = shapes.length > 1 || (build !== single && mayBeAbsent);
  return needsChoice ? union(shapes, options) : build(shapes[0], options);
}

function builderFor(shape, { preset, depth }) {
  const isTyped = (schema) => isRecord(schema) && Object.keys(schema).length > 0;
  if (depth > MAX_DEPTH) return single;
  if (isTyped(shape.properties) || shape.prefixItems) return record;
  const isShort = Object.keys(preset ?? []).length <= MAX_ITEMS;
  return isShort && isTyped(shape.items ?? shape.additionalProperties) ? collection : single;
}

/** A part with a heading, a place for its problem, and help. */
function frame(tag, heading, body, help) {
  const problem = h("p.problem", { id: newId() });
  const node = h(`${tag}.field`, {}, heading, body, problem);
  if (help) node.append(h("small", { id: newId() }, visible(help)));
  node.addEventListener("input", () => setProblem(node, ""));
  return node;
}

function setProblem(node, message) {
  node.toggleAttribute("data-wrong", Boolean(message));
  fill(node.querySelector(":scope > .problem"), message || null);
  const input = node.querySelector(":scope > .control > *");
  if (input) input.ariaInvalid = message ? "true" : null;
}

function markWhole(node, problems) {
  const said = new Set(problems.map(({ message }) => sentence(message)));
  if (said.size) setProblem(node, [...said].join(" "));
  return [];
}

const caption = ({ label, required }) => [label, !required && h("span.faint", {}, " (optional)")];

/** A text, a number, a date, one of a few choices, or JSON. */
function single(shape, options) {
  const { initial, preset, required, nullable, bare } = options;
  const isJson = !shape.type && !shape.enum;
  const { input, beside, hint, read } = control(shape, isJson ? preset : (preset ?? undefined));
  // An empty field stands for None, unless it has another value to go back to.
  const none = nullable && (preset != null || (!required && preset === undefined)) && noneBox();
  input.id = newId();
  input.ariaRequired = required && !nullable;
  if (nullable && !none) input.placeholder = "None";
  else if (options.placeholder) input.placeholder = options.placeholder;
  const heading = [h(bare ? "label.unseen" : "label", { for: input.id }, caption(options))];
  if (none) heading.push(h("label.none", {}, none, "None"));
  const help = [options.help, hint].filter(Boolean).join(" ");
  const node = frame("div", heading, h("div.control", {}, input, beside), help);
  const notes = [...node.querySelectorAll(":scope > [id]")];
  input.setAttribute("aria-describedby", notes.map(({ id }) => id).join(" "));
  const shown = () => `${input.value}\n${beside?.value}`;
  const untouched = shown();

  function noneBox() {
    const onchange = ({ target }) => (input.disabled = target.checked);
    return h("input", { type: "checkbox", "aria-label": "None", onchange });
  }

  function value() {
    if (none?.checked) return null;
    const isEmpty = input.value === "" && !input.validity.badInput;
    if (preset !== undefined && shown() === untouched && !input.validity.badInput) {
      return initial === undefined && required ? preset : initial;
    }
    const isClearedText = typeof preset === "string" && shape.type === "string" && !shape.format;
    try {
      if (!isEmpty || isClearedText) return read();
      if (nullable && !none) return null;
      if (required) throw new Error(input.matches("select") ? "Choose one." : "Fill this in.");
    } catch (error) {
      setProblem(node, error.message);
    }
  }
  return { node, value, mark: (problems) => markWhole(node, problems) };
}

/** A part that is made of others. `parts()` gives them, under the names that paths have for them. */
function compound(body, options, parts, assemble) {
  const { initial, preset, required, bare, depth } = options;
  const legend = h(bare ? "legend.unseen" : "legend", {}, caption(options));
  const node = frame(bare ? "fieldset.bare" : "fieldset", legend, body, depth && options.help);
  let isEdited = false;
  node.addEventListener("input", () => (isEdited = true));

  function value() {
    if (!isEdited && (initial !== undefined || !required)) return initial;
    return !isEdited && preset !== undefined ? preset : assemble(node);
  }

  function mark(problems) {
    const known = new Map(parts());
    const byPart = Map.groupBy(problems, ({ path }) => known.get(path[0]));
    const inside = (problem) => ({ ...problem, path: problem.path.slice(1) });
    return [...byPart].flatMap(([inner, own]) => {
      if (inner) return inner.mark(own.map(inside));
      return depth ? markWhole(node, own) : own;
    });
  }
  return { node, value, mark };
}

const below = (shape, { depth }) => ({ root: shape.root, depth: depth + 1, required: true });

/** A model, or a tuple. */
function record(shape, options) {
  const preset = options.preset ?? {};
  const parts = Object.entries(shape.prefixItems ?? shape.properties).map(([name, schema]) => [
    name,
    part(schema, {
      ...below(shape, options),
      label: shape.prefixItems ? (schema.title ?? `Part ${Number(name) + 1}`) : labelOf(name),
      initial: Object.hasOwn(preset, name) ? preset[name] : undefined,
      required: Boolean(shape.prefixItems ?? shape.required?.includes(name)),
    }),
  ]);
  function assemble() {
    const values = parts.map(([name, inner]) => [name, inner.value()]);
    if (shape.prefixItems) return values.map(([, value]) => value);
    return { ...preset, ...Object.fromEntries(values) };
  }
  const body = h("div.fields", {}, parts.map(([, inner]) => inner.node));
  return compound(body, { ...options, bare: options.bare || !options.depth }, () => parts, assemble);
}

/** A list, or a dictionary, whose rows have keys. */
function collection(shape, options) {
  const hasKeys = !shape.items;
  const [rows, list] = [new Set(), h("div.items")];
  const changed = () => list.dispatchEvent(new Event("input", { bubbles: true }));

  function addRow([name, initial] = []) {
    const inner = { ...below(shape, options), bare: true };
    const named = (label) => ({ ...inner, label, placeholder: label });
    const key = hasKeys && part(ID, { ...named("Key"), initial: name });
    const item = hasKeys
      ? part(shape.additionalProperties, { ...named("Value"), initial })
      : part(shape.items, { ...inner, label: `${options.label} item`, initial });
    const row = { key, item };
    const drop = () => {
      rows.delete(row);
      node.remove();
      add.focus();
      changed();
    };
    const remove = h("button.quiet", { type: "button", onclick: drop }, "Remove");
    const node = list.appendChild(h("div.item", {}, key?.node, item.node, remove));
    rows.add(row);
    return node;
  }

  function addEmptyRow() {
    addRow().querySelector("input, select, textarea, button").focus();
    changed();
  }

  const parts = () => [...rows].map(({ key, item }, i) => [key ? key.value() : String(i), item]);
  function assemble(node) {
    const entries = parts().map(([name, item]) => [name, item.value()]);
    const names = entries.map(([name]) => name).filter((name) => name !== undefined);
    if (new Set(names).size < names.length) setProblem(node, "Two rows have the same key.");
    if (rows.size < shape.minItems) setProblem(node, `Add at least ${shape.minItems}.`);
    if (rows.size > shape.maxItems) setProblem(node, `Keep at most ${shape.maxItems}.`);
    return hasKeys ? Object.fromEntries(entries) : entries.map(([, value]) => value);
  }
  const name = `Add to ${options.label}`;
  const add = h("button.add", { type: "button", onclick: addEmptyRow, "aria-label": name }, "Add");
  Object.entries(options.preset ?? []).forEach((entry) => addRow(entry));
  return compound([list, add], options, parts, assemble);
}

/** A choice of shapes, None and the default. What was typed for each is kept. */
function union(shapes, options) {
  const { label, preset, required, nullable, depth } = options;
  const presetShape = preset == null ? null : shapeFor(shapes, preset);
  const ways = [
    !required && preset === undefined && { name: "Default", constant: undefined },
    nullable && { name: "None", constant: null },
    ...shapes.map((shape) => ({ name: visible(String(kindName(shape))), shape })),
  ].filter(Boolean);
  const select = h("select", { "aria-label": `Kind of ${label}`, onchange: show });
  fill(select, ways.map(({ name }) => h("option", {}, name)));
  select.selectedIndex = presetShape ? ways.findIndex(({ shape }) => shape === presetShape) : 0;
  const chosen = () => ways[select.selectedIndex];
  const place = h("div.member");

  function show() {
    const way = chosen();
    if (way.shape && !way.part) {
      const initial = way.shape === presetShape ? preset : undefined;
      const own = { label, initial, preset: initial, required: true, bare: true, depth: depth + 1 };
      way.part = builderFor(way.shape, own)(way.shape, own);
    }
    fill(place, way.part?.node);
  }

  /** Each member reports why the value is not of its kind, under its own name, which comes first. */
  function mark(problems) {
    const { part: member, shape } = chosen();
    if (!member) return problems;
    if (shapes.length === 1) return member.mark(problems);
    const named = problems.filter(({ path }) => shape.title && path[0]?.includes(shape.title));
    const deep = problems.filter(({ path }) => path.length > 1);
    const specific = problems.filter(({ message }) => !/^Input should be an? /.test(message));
    const own = [named, deep, specific, problems].find((found) => found.length);
    return member.mark(own.map((problem) => ({ ...problem, path: problem.path.slice(1) })));
  }

  show();
  const assemble = () => (chosen().part ? chosen().part.value() : chosen().constant);
  return { ...compound([h("div.control.kind", {}, select), place], options, null, assemble), mark };
}
