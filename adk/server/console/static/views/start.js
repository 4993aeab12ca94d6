import { field, ID } from "../answers/fields.js";
import { post } from "../lib/api.js";
import { fill, h, openDialog, runLink } from "../lib/dom.js";

const TEXT = { type: "string" };

export function openStartDialog(targets) {
  const names = targets.map((target) => target.name);
  const picker = field({ enum: names }, { label: "Target", initial: names[0] });
  const id = field(ID, { label: "Run id", required: false });
  const conversation = field(ID, { label: "Conversation id", required: false });
  const place = h("div");
  let input;

  function pick() {
    const { description, input_schema: schema } = targets[names.indexOf(picker.read())];
    const takesText = schema.anyOf?.some(({ type, format }) => type === "string" && !format);
    const required = Object.keys(schema).length > 0;
    input = field(takesText ? TEXT : schema, { label: "Input", required });
    fill(place, description ? h("p.faint", {}, description) : null, input.node);
  }

  async function start() {
    const run = await post("runs", {
      target: picker.read(),
      input: input.read(),
      checkpoint_id: id.read()?.trim(),
      conversation_id: conversation.read()?.trim(),
    });
    location.hash = runLink(run.checkpoint_id);
  }

  picker.node.querySelector("option").remove(); // The empty choice.
  picker.node.addEventListener("change", pick);
  pick();
  const ids = h("div.pair", {}, id.node, conversation.node);
  const fields = [names.length > 1 && picker.node, place, ids];
  openDialog(names.length > 1 ? "New run" : `New run of ${names[0]}`, fields, "Start", start);
}
