// A card for one pause: what it asks, and the ways to answer.

import { isRecord, post, runPath } from "../lib/api.js";
import { announce, fill, form, h, runLink } from "../lib/dom.js";
import { asText, block, facts, moment, stepName, visible } from "../lib/format.js";
import { field } from "./fields.js";

// An answer's own type may refuse what its schema let through, and says so only as the run goes on.
const WAIT = { wait: 1 };
const KINDS = { approval, unknown_outcome: unknownOutcome, input: question, event, timer };

/** Keeps each card, with what has been typed into it, while its pause comes and goes. */
export function pauseList({ withRun = false } = {}) {
  const node = h("div.pauses");
  const cards = new Map();
  function show(pauses) {
    const open = new Set();
    for (const pause of pauses) {
      const key = `${pause.checkpoint_id}/${pause.id}`;
      // New cards go last, so that none moves under the pointer.
      if (!cards.has(key)) cards.set(key, node.appendChild(card(pause, withRun)));
      open.add(key);
    }
    for (const [key, each] of cards) {
      const losesFocus = !open.has(key) && each.contains(document.activeElement);
      each.hidden = !open.has(key);
      if (losesFocus) document.querySelector("h1").focus({ preventScroll: true });
    }
    node.hidden = !open.size;
  }
  show([]);
  return { node, show };
}

function card(pause, withRun) {
  const runId = pause.checkpoint_id;
  const answer = async (value) => {
    await post(runPath(runId, "resume"), { answers: { [pause.id]: value ?? null } }, WAIT);
    announce("The answer was sent.");
  };
  const [headline, ...body] = KINDS[pause.kind](pause, answer);
  const source = h(
    "span.faint",
    {},
    stepName(pause.address).replace(/ › approval$/, ""),
    withRun && [" · run ", h("a.code", { href: runLink(runId) }, visible(runId))],
    pause.wake_at && [" · until ", moment(pause.wake_at)],
  );
  const header = h("header", {}, h("h2", {}, headline), source);
  return h("article.pause", { "aria-label": headline }, header, body);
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

function question({ info, answer_schema: schema }, answer) {
  const fixed = { boolean: { Yes: true, No: false }, null: { "Go on": null } }[schema.type];
  const option = ([name, value]) => ({ name, send: () => answer(value) });
  const reply = fixed ? choices(Object.entries(fixed).map(option)) : ask(schema, "Answer", answer);
  return ["An answer is needed", details(info), reply];
}

function event({ info, checkpoint_id: runId, answer_schema: schema }) {
  const send = (value) => post(runPath(runId, "events", info.event), value ?? null, WAIT);
  return [`Waiting for the event ${visible(info.event)}`, ask(schema, "Value", send)];
}

function timer() {
  return ["Sleeping"];
}

function ask(schema, label, send) {
  const { node, read } = field(schema, { label });
  return form(() => send(read()), node, h("button.primary", {}, "Send"));
}
