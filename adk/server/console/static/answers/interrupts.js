// A card for one interrupt: what it asks, and the ways to answer.

import { stepName } from "../lib/address.js";
import { isRecord, post, runPath } from "../lib/api.js";
import { announce, fill, form, h, runLink } from "../lib/dom.js";
import { asText, block, facts, moment, visible } from "../lib/format.js";
import { field } from "./fields.js";

// A type's validators may refuse an answer that fits its schema. They run only once the run has
// resumed, so the request waits a second for that error.
const WAIT = { wait: 1 };
const KINDS = { approval, unknown_outcome: unknownOutcome, input, event, timer };

/** A card is only hidden when its interrupt leaves the list, so that what was typed is kept. */
export function interruptList({ withRun = false } = {}) {
  // A refusal may close its interrupt, as when the question has changed. It is then shown here.
  const notice = h("p.problem", { role: "alert" });
  const node = h("div.interrupts", {}, notice);
  const cards = new Map();
  let refused = null;
  function show(interrupts) {
    const open = new Set();
    for (const interrupt of interrupts) {
      const key = `${interrupt.checkpoint_id}/${interrupt.id}`;
      // New cards go last, so that none moves under the pointer.
      const report = (error) => (refused = error && { key, message: error.message });
      if (!cards.has(key)) cards.set(key, node.appendChild(card(interrupt, withRun, report)));
      open.add(key);
    }
    for (const [key, shown] of cards) {
      const losesFocus = !open.has(key) && shown.contains(document.activeElement);
      shown.hidden = !open.has(key);
      if (losesFocus) document.querySelector("h1").focus({ preventScroll: true });
    }
    notice.hidden = !refused || open.has(refused.key);
    const message = notice.hidden ? "" : refused.message;
    if (notice.textContent !== message) fill(notice, message);
    node.hidden = !open.size && notice.hidden;
  }
  show([]);
  return { node, show };
}

function card(interrupt, withRun, report) {
  const runId = interrupt.checkpoint_id;
  const answer = async (value) => {
    const answers = { [interrupt.id]: value ?? null };
    report(null);
    await post(runPath(runId, "resume"), { answers }, WAIT).catch((error) => {
      report(error);
      throw error;
    });
    announce("The answer was sent.");
  };
  const [headline, ...body] = KINDS[interrupt.kind](interrupt, answer);
  const source = h(
    "span.faint",
    {},
    stepName(interrupt.address).replace(/ › approval$/, ""),
    interrupt.user && ` · for ${visible(interrupt.user)}`,
    withRun && [" · run ", h("a.code", { href: runLink(runId) }, visible(runId))],
    interrupt.wake_at && [" · until ", moment(interrupt.wake_at)],
  );
  const header = h("header", {}, h("h2", {}, headline), source);
  return h("article.interrupt", { "aria-label": headline }, header, body);
}

function details(info) {
  if (!isRecord(info)) return info == null ? null : block(info);
  const shown = (value) => (asText(value).length > 200 ? block(value) : asText(value));
  return facts(Object.entries(info).map(([name, value]) => [name, shown(value)]), "arguments");
}

/** A row of choices. One with a `field` first opens that, and is then confirmed with `verb`. */
function choices(options) {
  const node = h("div");
  const open = ({ field, verb, send }) => {
    const back = h("button", { type: "button", onclick: () => focus(start()) }, "Back");
    return fill(node, form(send, field.node, h("button.primary", {}, verb), back));
  };
  const focus = (part) => part.querySelector("textarea, input, select, button").focus();
  const choose = (button) => {
    const option = options[button.value];
    return option.field ? focus(open(option)) : option.send();
  };
  const button = ({ name }, value) => h(value ? "button" : "button.primary", { value }, name);
  const start = () => fill(node, form(choose, null, ...options.map(button)));
  return start();
}

function approval({ info, answer_schema: schema }, answer) {
  const edited = field(schema.$defs.Edit.properties.arguments, {
    label: "Arguments",
    initial: info.arguments,
  });
  const reason = field({ type: "string" }, { label: "Reason for the model", required: false });
  const reject = () => answer(reason.read() ? { reason: reason.read() } : false);
  const edit = () => answer({ arguments: edited.read() });
  return [
    `Approve ${visible(info.tool)}?`,
    details(info.arguments),
    choices([
      { name: "Approve", send: () => answer(true) },
      { name: "Edit…", field: edited, verb: "Approve as edited", send: edit },
      { name: "Reject…", field: reason, verb: "Reject", send: reject },
    ]),
  ];
}

function unknownOutcome({ info }, answer) {
  const result = field({}, { label: "The result that it had" });
  const record = () => answer({ result: result.read() });
  return [
    `Did ${visible(info.tool)} take effect?`,
    h("p", {}, "The call was cut off, and is not safe to repeat. Find out before you answer."),
    details(info.arguments),
    choices([
      { name: "It did…", field: result, verb: "Go on", send: record },
      { name: "It did not: run it again", send: () => answer({ rerun: true }) },
    ]),
  ];
}

/** The interrupt of `interrupt_before` or `interrupt_after`. */
function atNode({ before, after, ...parts }, answer) {
  const edit = ([name, initial]) => {
    const edited = field({}, { label: `The ${name}`, initial });
    const send = () => answer({ [name]: edited.read() });
    return { name: `Edit the ${name}…`, field: edited, verb: "Go on as edited", send };
  };
  return [
    `Paused ${before ? "before" : "after"} ${visible(before ?? after)}`,
    details(parts),
    choices([{ name: "Go on", send: () => answer(true) }, ...Object.entries(parts).map(edit)]),
  ];
}

function input({ address, info, answer_schema: schema }, answer) {
  if (/:(before|after)(#\d+)?$/.test(address)) return atNode(info, answer);
  const fixed = { boolean: { Yes: true, No: false }, null: { "Go on": null } }[schema.type];
  const option = ([name, value]) => ({ name, send: () => answer(value) });
  const [fields, words, ...others] = schema.anyOf ?? [];
  if (fields?.properties && words?.type === "string" && words.enum && !others.length) {
    // A form that may also be refused with a word, as an MCP server's may.
    const filled = field(fields, { label: "Answer", root: schema });
    const send = { name: "Answer…", field: filled, verb: "Send", send: () => answer(filled.read()) };
    const refusals = words.enum.map((word) => option([visible(word), word]));
    return ["An answer is needed", details(info), choices([send, ...refusals])];
  }
  const reply = fixed ? choices(Object.entries(fixed).map(option)) : ask(schema, "Answer", answer);
  return ["An answer is needed", details(info), reply];
}

// The value goes as this interrupt's answer. As an event, a second click could fill the next one.
function event({ info, answer_schema: schema }, answer) {
  return [`Waiting for the event ${visible(info.event)}`, ask(schema, "Value", answer)];
}

function timer() {
  return ["Sleeping"];
}

function ask(schema, label, send) {
  const { node, read } = field(schema, { label });
  return form(() => send(read()), node, h("button.primary", {}, "Send"));
}
