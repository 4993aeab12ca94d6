// What a model was sent, and how that differs from the call before.

import { shortName } from "../lib/address.js";
import { fill, h } from "../lib/dom.js";
import { asText, block, content, count, facts, visible } from "../lib/format.js";

const LATEST = 12; // messages
const CONTEXT = 80; // characters

export const part = (name, ...body) => h("div.part", {}, h("h4", {}, name), ...body);
const tag = (edit, text = edit) => h("span.tag", { "data-edit": edit }, text);
const setting = (value) => (value == null ? "not set" : visible(JSON.stringify(value)));
const plural = (number, noun) => `${count(number)} ${noun}${number === 1 ? "" : "s"}`;

export function requestParts({ address, request }) {
  const { instruction, tools, options, messages, changes } = request;
  const settings = Object.entries(options).map(([name, value]) => [
    name,
    typeof value === "object" ? block(value) : h("span.code", {}, setting(value)),
  ]);
  return [
    changes && changesPart(changes, address),
    instruction !== "" && part("Instruction", block(instruction)),
    settings.length > 0 && part("Options", facts(settings)),
    tools.length > 0 && part(`Tools (${count(tools.length)})`, toolList(tools, changes)),
    part(`Messages (${count(messages.length)})`, messageList(messages, changes)),
  ];
}

function changesPart(changes, address) {
  const last = `the last call (${shortName(changes.since)})`;
  const since = changes.since === address ? "the attempt before" : last;
  const { added_messages: added, removed_messages: removed, instruction } = changes;
  const names = (edit) =>
    changes[`${edit}_tools`].map((name) => tag(edit, `${edit} ${visible(name)}`));
  const tools = ["added", "changed", "removed"].flatMap(names);
  const messages = [
    added.length > 0 && tag("added", `${count(added.length)} added`),
    removed.length > 0 && tag("removed", `${count(removed.length)} removed`),
  ].filter(Boolean);
  const list = facts([
    ...changes.settings.map(({ name, before, now }) => [
      name,
      h("span.code", {}, h("del", {}, setting(before)), " → ", h("ins", {}, setting(now))),
    ]),
    ["Tools", tools.length > 0 && h("span.tags", {}, tools)],
    ["Messages", messages.length > 0 && h("span.tags", {}, messages)],
  ]);
  const summary = h("summary", {}, `The ${plural(removed.length, "removed message")}`);
  return h(
    "div.part.changes",
    {},
    h("h4", {}, `Changed since ${since}`),
    list.hasChildNodes() || instruction.length ? list : h("p", {}, "Nothing."),
    instruction.length > 0 && h("pre.value.prose", { tabindex: 0 }, instruction.map(piece)),
    removed.length > 0 && h("details", {}, summary, messageList(removed, null)),
  );
}

/** A stretch of the instruction. The whole is shown below, so a long kept one is shortened. */
function piece({ edit, text }) {
  if (edit !== "kept") return h(edit === "added" ? "ins" : "del", {}, visible(text));
  const isLong = text.length > 3 * CONTEXT;
  return visible(isLong ? `${text.slice(0, CONTEXT)} … ${text.slice(-CONTEXT)}` : text);
}

function toolList(tools, changes) {
  const entry = ({ name, description, parameters }) => {
    const edit = ["added", "changed"].find((edit) => changes?.[`${edit}_tools`].includes(name));
    const head = [h("span.code", {}, visible(name)), " ", edit ? tag(edit) : null];
    const about = description ? block(description) : null;
    return h("details", {}, h("summary", {}, head), h("div.message", {}, about, block(parameters)));
  };
  return h("div.offered", {}, tools.map(entry));
}

function messageList(messages, changes) {
  const added = new Set(changes?.added_messages);
  const entry = (message, index) => {
    const marks = [
      message.name ? h("span.code", {}, asText(message.name)) : null,
      message.is_error && tag("removed", "error"),
      added.has(index) && tag("added", "new"),
    ];
    const head = h("header", {}, h("strong", {}, message.role), marks);
    return h("li", { "data-new": added.has(index) }, head, content(message));
  };
  const list = h("ol.sent", {});
  const showFrom = (first) => {
    const all = { type: "button", onclick: () => showFrom(0) };
    const label = `Show ${plural(first, "earlier message")}`;
    const more = first > 0 && h("li", {}, h("button", all, label));
    return fill(list, more, messages.slice(first).map((said, at) => entry(said, first + at)));
  };
  return showFrom(Math.max(messages.length - LATEST, 0));
}
