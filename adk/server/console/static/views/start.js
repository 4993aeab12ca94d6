import { field } from "../answers/fields.js";
import { post } from "../lib/api.js";
import { fill, h, openDialog, runLink } from "../lib/dom.js";

const TEXT = { type: "string" };

export function openStartDialog(targets) {
  const names = targets.map((target) => target.name);
  const picker = field({ enum: names }, { label: "Target", initial: names[0] });
  const id = field(TEXT, { label: "Run id", required: false });
  const conversation = field(TEXT, { label: "Conversation id", required: false });
  const place = h("div");
  let input;

  function pick() {
    const { description, input_schema: schema } = targets[names.indexOf(picker.read())];
    const takesText = schema.anyOf?.some((each) => each.type === "string" && !each.format);
    const required = Object.keys(schema).length > 0;
    input = field(takesText ? TEXT : schema, { label: "Input", required });
    fill(place, description ? h("p.faint", {}, description) : null, input.node);
  }

  async function start() {
    const run = await post("runs", {
      target: picker.read(),
      input: input.read(),
      id: id.read()?.trim(),
      conversation_id: conversation.read()?.trim(),
    });
    location.hash = runLink(run.id);
  }

  picker.node.querySelector("option").remove(); // The empty choice.
  picker.node.addEventListener("change", pick);
  pick();
  const fields = [names.length > 1 && picker.node, place, h("div.pair", {}, id.node, conversation.node)];
  openDialog(names.length > 1 ? "New run" : `New run of ${names[0]}`, fields, "Start", start);
}
