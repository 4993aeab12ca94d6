// Resuming a run, and asking what to do if it no longer matches the code.

import { stepName } from "../lib/address.js";
import { get, post, runPath } from "../lib/api.js";
import { form, h, openDialog, panel, redraw } from "../lib/dom.js";
import { visible } from "../lib/format.js";

const CHOICE_NAMES = { keep: "Keep", new: "New" };

/**
 * Resume a run. For each step that has changed, the person makes a choice. A refusal may be found
 * only once the run has been set going, so the request listens for one for `wait` seconds.
 */
export async function resume(runId, { answers, onChanged, wait = 1 } = {}) {
  try {
    await post(runPath(runId, "resume"), { answers, on_changed: onChanged }, { wait });
  } catch (error) {
    const { address, choices = {} } = error.details;
    const isDecided = typeof onChanged === "string" || onChanged?.[address];
    if (!Object.keys(choices).length || isDecided) throw error;
    const chosen = await askFor(error.details, onChanged);
    if (!chosen) throw new Error(`The run was not resumed. ${describe(error.details)}`);
    await resume(runId, { answers, onChanged: chosen, wait });
  }
}

const describe = ({ address, reason }) =>
  `It no longer fits the code at ${stepName(address)}: ${visible(reason)}.`;

/** Resolves to the `on_changed` to go on with, or to null if the dialog is dismissed. */
function askFor(mismatch, earlier) {
  const option = ([value, effect]) =>
    h(
      "label.option",
      {},
      h("input", { type: "radio", name: "choice", value }),
      h("span", {}, h("strong", {}, CHOICE_NAMES[value]), `: ${visible(effect)}.`),
    );
  const group = { role: "radiogroup", "aria-label": "What to do with this step" };
  const options = h("div.options", group, Object.entries(mismatch.choices).map(option));
  const forAll = h("input", { type: "checkbox" });
  const fields = [
    h("p", {}, `This run began before a deploy. ${describe(mismatch)}`),
    options,
    !earlier && h("label.check", {}, forAll, "Do the same for every step that has changed"),
  ];
  return new Promise((resolve) => {
    const dialog = openDialog("The code has changed", fields, "Go on", () => {
      const choice = options.querySelector(":checked")?.value;
      if (!choice) throw new Error("Choose what to do with this step.");
      resolve(forAll.checked ? choice : { ...earlier, [mismatch.address]: choice });
    });
    dialog.addEventListener("close", () => resolve(null));
  });
}

/** Says so if a run is due, and the workers refuse it because it no longer matches their code. */
export function mismatchPanel(runId) {
  const node = h("div");
  let isAsking = false;

  function draw(mismatch) {
    async function settle() {
      const chosen = await askFor(mismatch);
      if (chosen) await resume(runId, { onChanged: chosen });
    }
    const way = Object.keys(mismatch.choices).length
      ? form(settle, null, h("button.primary", {}, "Choose how to go on…"))
      : h("p.faint", {}, "Serve it with the code that started it, or fork it before that step.");
    const why = h("p", {}, describe(mismatch));
    return panel("This run cannot go on", null, h("div.inside", {}, why, way));
  }

  async function show({ status, wake_at: wakeAt }) {
    const isOverdue = status === "interrupted" && wakeAt && new Date(wakeAt) <= Date.now();
    if (!(isOverdue || ["queued", "crashed"].includes(status))) return redraw(node, null, () => []);
    if (isAsking) return;
    isAsking = true;
    const reply = await get(runPath(runId, "mismatch")).catch(() => null); // The next poll retries.
    isAsking = false;
    if (reply) redraw(node, reply.mismatch, () => reply.mismatch && draw(reply.mismatch));
  }
  return { node, show };
}
