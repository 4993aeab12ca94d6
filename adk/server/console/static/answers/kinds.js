// What each kind of interrupt asks, the ways to answer it, and the words for an answer.
// Each gives { headline, body, said }, where `said(answer)` is [what was done, what follows from it].

import { isRecord } from "../lib/api.js";
import { fill, form, h } from "../lib/dom.js";
import { asText, block, facts, visible } from "../lib/format.js";
import { field } from "./fields.js";

export const KINDS = { approval, unknown_outcome: unknownOutcome, input, event, timer };

const inOneLine = (value) => visible(typeof value === "string" ? value : JSON.stringify(value));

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
    const submit = () => field.send(send);
    return fill(node, form(submit, field.node, h("button.primary", {}, verb), back));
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

function ask(schema, label, answer) {
  const { node, send } = field(schema, { label });
  return form(() => send(answer), node, h("button.primary", {}, "Send"));
}

function approval({ info, answer_schema: schema }, answer) {
  const edited = field(schema.$defs.Edit.properties.arguments, {
    label: "Arguments",
    initial: info.arguments,
  });
  const why = field({ type: "string" }, { label: "Reason for the model", required: false });
  const reject = (reason) => answer(reason ? { reason } : false);
  const edit = (value) => answer({ arguments: value });
  const ways = choices([
    { name: "Approve", send: () => answer(true) },
    { name: "Edit…", field: edited, verb: "Approve as edited", send: edit },
    { name: "Reject…", field: why, verb: "Reject", send: reject },
  ]);
  function said(given) {
    if (given === true) return ["Approved", "The call went ahead."];
    if (given?.arguments) {
      return ["Edited and approved", `The call went ahead with ${inOneLine(given.arguments)}`];
    }
    return ["Rejected", `The call was not made. ${inOneLine(given?.reason ?? "")}`];
  }
  return { headline: `Approve ${visible(info.tool)}?`, body: [details(info.arguments), ways], said };
}

function unknownOutcome({ info }, answer) {
  const result = field({}, { label: "The result that it had" });
  const consequence = `Your answer resumes the run, even a stopped one. If its conversation has
    moved on since, nothing runs, and the model is only told.`;
  const body = [
    h("p", {}, "The call was cut off, and is not safe to repeat. Find out before you answer."),
    details(info.arguments),
    h("small", {}, consequence),
    choices([
      { name: "It did…", field: result, verb: "Go on", send: (value) => answer({ result: value }) },
      { name: "It did not: run it again", send: () => answer({ rerun: true }) },
    ]),
  ];
  const said = (given) => [
    "Settled",
    "result" in given ? `It took effect: ${inOneLine(given.result)}` : "It had no effect.",
  ];
  return { headline: `Did ${visible(info.tool)} take effect?`, body, said };
}

/** The interrupt of `interrupt_before` or `interrupt_after`. */
function atNode({ before, after, ...parts }, answer) {
  const edit = ([name, initial]) => {
    const edited = field({}, { label: `The ${name}`, initial });
    const send = (value) => answer({ [name]: value });
    return { name: `Edit the ${name}…`, field: edited, verb: "Go on as edited", send };
  };
  const goOn = { name: "Go on", send: () => answer(true) };
  return {
    headline: `Paused ${before ? "before" : "after"} ${visible(before ?? after)}`,
    body: [details(parts), choices([goOn, ...Object.entries(parts).map(edit)])],
    said: () => ["Answered", "The run went on."],
  };
}

function input({ address, info, answer_schema: schema }, answer) {
  if (/:(before|after)(#\d+)?$/.test(address)) return atNode(info, answer);
  const fixed = { boolean: { Yes: true, No: false }, null: { "Go on": null } }[schema.type];
  const named = Object.entries(fixed ?? {});
  const option = ([name, value]) => ({ name, send: () => answer(value) });
  const reply = fixed
    ? choices(named.map(option))
    : (formOrWord(schema, answer) ?? ask(schema, "Answer", answer));
  const nameOf = (given) => named.find(([, value]) => value === given)?.[0] ?? inOneLine(given);
  const said = (given) => ["Answered", nameOf(given)];
  return { headline: "An answer is needed", body: [details(info), reply], said };
}

/** A form that may also be refused with a word, as an MCP server's may. */
function formOrWord(schema, answer) {
  const [fields, words, ...others] = schema.anyOf ?? [];
  if (!fields?.properties || words?.type !== "string" || !words.enum || others.length) return null;
  const filled = field({ ...fields, $defs: schema.$defs }, { label: "Answer" });
  const refusals = words.enum.map((word) => ({ name: visible(word), send: () => answer(word) }));
  return choices([{ name: "Answer…", field: filled, verb: "Send", send: answer }, ...refusals]);
}

// The value goes as this interrupt's answer. As an event, a second click could fill the next one.
function event({ info, answer_schema: schema }, answer) {
  return {
    headline: `Waiting for the event ${visible(info.event)}`,
    body: [ask(schema, "Value", answer)],
    said: (given) => ["Sent", inOneLine(given)],
  };
}

function timer() {
  return { headline: "Sleeping", body: [] };
}
