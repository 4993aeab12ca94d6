// Trying a model step again with another instruction. The run stays as it is.

import { shortName } from "../lib/address.js";
import { post, runPath } from "../lib/api.js";
import { fill, form, h, labelled, showDialog } from "../lib/dom.js";
import { content, duration, failure, inAndOut, visible } from "../lib/format.js";

/** By run, step and attempt, so that a closed one comes back with its text and its last reply. */
const dialogs = new Map();

export function openTryAgain(runId, step, attempt) {
  const key = JSON.stringify([runId, step.address, attempt]);
  if (!dialogs.has(key)) dialogs.set(key, tryAgainDialog(runId, step, attempt));
  showDialog(dialogs.get(key));
}

function tryAgainDialog(runId, step, attempt) {
  const name = `Try ${shortName(step.address)} again`;
  const dialog = h("dialog.trial", { "aria-label": name });
  dialog.addEventListener("close", () => dialog.open || dialog.remove());
  const text = h("textarea", { rows: 6, autofocus: true });
  text.value = step.request.instruction;
  const unedited = text.value; // A text box changes line endings.
  const hint = `The model gets the same messages, tools and options. No tool runs, nothing is stored,
    and the run stays as it is.`;
  const field = labelled("Instruction", text, h("small", {}, hint));

  const then = attempt && step.attempts[attempt - 1].error ? step.attempts[attempt - 1] : step;
  const before = h("section", { "aria-label": "In the run" });
  const now = h("section", { "aria-label": "This time", "aria-live": "polite" });
  show(before, { ...then, model: step.request.model, reply: then.output });
  const say = (words) => fill(now, h("h3", {}, now.ariaLabel), h("p.faint", {}, words));
  say("Send the request to see the reply.");

  async function send() {
    const instruction = text.value === unedited ? null : text.value;
    say("Waiting for the model…");
    try {
      const body = { address: step.address, attempt, instruction };
      show(now, await post(runPath(runId, "step", "try"), body));
    } catch (error) {
      say("There is no reply.");
      throw error;
    }
  }

  const close = h("button", { type: "button", onclick: () => dialog.close() }, "Close");
  const asking = form(send, field, h("button.primary", {}, "Send"), close);
  return fill(dialog, h("h2", {}, name), asking, h("div.replies", {}, before, now));
}

function show(section, { model, reply, error, duration_ms: ms }) {
  const figures = [visible(model), ms != null && duration(ms), inAndOut(reply?.usage)];
  fill(
    section,
    h("h3", {}, section.ariaLabel),
    h("p.faint", {}, figures.filter(Boolean).join(" · ")),
    reply != null ? content(reply) : error ? failure(error) : h("p", {}, "It was cut off."),
  );
}
