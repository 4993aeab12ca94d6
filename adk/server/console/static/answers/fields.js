// Form fields from a JSON Schema. Each is { node, read }. `read` gives undefined if left out.

import { isRecord, parse } from "../lib/api.js";
import { h, newId } from "../lib/dom.js";
import { asText } from "../lib/format.js";

const MAX_DEPTH = 4; // Deeper values, and so recursive ones, are typed as JSON.
const MAX_LINE = 255;

export const ID = { type: "string", maxLength: MAX_LINE };

export function field(schema, options) {
  const { label, initial, required = true, root = schema, depth = 0 } = options;
  const { shape, scope, nullable } = unwrapped(schema, root);
  const nests = shape.properties && depth < MAX_DEPTH;
  // An optional object is typed as JSON, or the form would insist on its required fields.
  if (nests && (isRecord(initial) || (required && !nullable && initial === undefined))) {
    return group(shape, { label, initial, root: scope, depth });
  }
  const { input, read, hint } = control(shape, initial);
  const untouched = input.value;
  const optional = !required || nullable;
  const help = [shape.description, hint].filter(Boolean).join(" ");
  input.id = newId();
  input.required = !optional && initial === undefined;
  if (shape.default != null) input.placeholder = asText(shape.default);
  if (help) input.setAttribute("aria-describedby", `${input.id}-help`);
  const node = h(
    "div.field",
    {},
    h("label", { for: input.id }, label, optional && h("span.faint", {}, " (optional)")),
    input,
    help ? h("small", { id: `${input.id}-help` }, help) : null,
  );
  return {
    node,
    read() {
      // A control may change its initial value, such as line endings, even if nobody edits it.
      if (initial !== undefined && input.value === untouched) return initial;
      const cleared = typeof initial === "string" && shape.type === "string" && !shape.enum;
      if (input.value === "" && (nullable || !cleared)) {
        return nullable && (required || initial !== undefined) ? null : undefined;
      }
      try {
        return read(input.value);
      } catch (error) {
        input.focus();
        throw new Error(`${label} is not valid: ${error.message}`);
      }
    },
  };
}

/** A schema with its references resolved and its "or null" taken off. */
function unwrapped(schema, root) {
  let [shape, scope, nullable] = [{ ...schema }, root, false];
  for (let hops = 0; hops < 8; hops++) {
    if (shape.$id) scope = shape;
    const { $ref, $id, anyOf, ...own } = shape;
    const others = anyOf?.filter((member) => member.type !== "null");
    const inner = $ref ? scope.$defs?.[$ref.replace("#/$defs/", "")] : others?.[0];
    if (!inner || others?.length > 1) break;
    nullable ||= others?.length < anyOf?.length;
    shape = { ...inner, ...own };
  }
  return { shape, scope, nullable };
}

function group(shape, { label, initial = {}, root, depth }) {
  const parts = Object.entries(shape.properties).map(([name, schema]) => [
    name,
    field(schema, {
      label: name,
      initial: Object.hasOwn(initial, name) ? initial[name] : undefined,
      required: shape.required?.includes(name) ?? false,
      root,
      depth: depth + 1,
    }),
  ]);
  const legend = h(depth ? "legend" : "legend.unseen", {}, label);
  return {
    node: h("fieldset", {}, legend, parts.map(([, part]) => part.node)),
    read: () => ({ ...initial, ...Object.fromEntries(parts.map(([n, part]) => [n, part.read()])) }),
  };
}

function control(shape, initial) {
  const fits = (type) => initial == null || typeof initial === type;
  const choices = shape.type === "boolean" ? [true, false] : (shape.enum ?? constant(shape));
  if (choices && (initial == null || choices.includes(initial))) return choice(choices, initial);
  if (shape.type === "string" && fits("string")) {
    const hint = shape.format && `Format: ${shape.format}.`;
    const isLine = (shape.format || shape.maxLength <= MAX_LINE) && !initial?.includes("\n");
    const input = isLine ? h("input", { value: initial }) : h("textarea", { rows: 1 }, initial);
    return { input, read: (text) => text, hint };
  }
  if (["integer", "number"].includes(shape.type) && fits("number")) {
    const step = shape.type === "integer" ? 1 : "any";
    const limits = { step, min: shape.minimum, max: shape.maximum };
    const read = (text) => (/^-?\d+$/.test(text) ? parse(`${BigInt(text)}`) : Number(text));
    return { input: h("input", { type: "number", value: initial, ...limits }), read };
  }
  const input = h("textarea.code", { rows: 2, spellcheck: "false" });
  input.value = JSON.stringify(initial, null, 2) ?? "";
  const names = shape.properties && ` with ${Object.keys(shape.properties).join(", ")}`;
  return { input, read: parse, hint: `A JSON ${shape.type ?? "value"}${names ?? ""}.` };
}

const constant = (shape) => ("const" in shape ? [shape.const] : null);

function choice(values, initial) {
  const name = (value) => (typeof value === "boolean" ? (value ? "Yes" : "No") : asText(value));
  const options = values.map((value, index) =>
    h("option", { value: index, selected: value === initial }, name(value)),
  );
  return { input: h("select", {}, h("option"), options), read: (index) => values[index] };
}
