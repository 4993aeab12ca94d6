import { field, ID } from "../answers/fields.js";
import { post } from "../lib/api.js";
import { fill, h, openDialog } from "../lib/dom.js";
import { runLink } from "../lib/links.js";

const TEXT = { type: "string" };

export function openStartDialog(targets) {
  const names = targets.map((target) => target.name);
  const picker = field({ enum: names }, { label: "Target", initial: names[0] });
  const id = field(ID, { label: "Run id", required: false });
  const conversation = field(ID, { label: "Conversation id", required: false });
  const place = h("div");
  const inputs = new Map(); // So that a look at another target loses nothing.

  function pick() {
    const target = targets[names.indexOf(picker.read())];
    if (!inputs.has(target.name)) inputs.set(target.name, inputOf(target));
    const about = target.description ? h("p.faint", {}, target.description) : null;
    fill(place, about, inputs.get(target.name).node);
  }

  async function start(input) {
    const run = await post("runs", {
      target: picker.read(),
      input,
      checkpoint_id: id.read()?.trim(),
      conversation_id: conversation.read()?.trim(),
    });
    location.hash = runLink(run.checkpoint_id);
  }

  picker.node.addEventListener("change", pick);
  pick();
  const ids = h("div.pair", {}, id.node, conversation.node);
  const fields = [names.length > 1 && picker.node, place, ids];
  const name = names.length > 1 ? "New run" : `New run of ${names[0]}`;
  const submit = () => inputs.get(picker.read()).send(start);
  const draft = JSON.stringify(targets.map((target) => [target.name, target.input_schema]));
  openDialog(name, fields, "Start", submit, draft);
}

function inputOf({ input_schema: schema }) {
  const takesText = schema.anyOf?.some(({ type, format }) => type === "string" && !format);
  const isPrompt = takesText && schema.$defs?.Message; // Nobody writes a message field by field.
  const required = Object.keys(schema).length > 0;
  return field(isPrompt ? TEXT : schema, { label: "Input", required });
}
