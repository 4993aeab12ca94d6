// The selected step, in full.

import { field, ID } from "../answers/fields.js";
import { stepName } from "../lib/address.js";
import { get, post, runPath } from "../lib/api.js";
import { badge, empty, form, h, openDialog, panel, redraw, runLink } from "../lib/dom.js";
import { content, duration, facts, failure, inAndOut, moment } from "../lib/format.js";
import { visible } from "../lib/format.js";
import { kindName } from "./steps.js";

export function stepPanel(runId) {
  const inside = h("div.inside");
  const node = panel("Step", null, inside);
  node.classList.add("detail");
  let [shown, whole] = [null, null];

  async function fetchWhole() {
    whole = await get(runPath(runId, "step"), { address: shown.step.address });
    show(shown);
  }

  function show(row) {
    shown = row;
    const isWhole = row && whole?.address === row.step.address && whole.status === row.step.status;
    const step = isWhole ? whole : row?.step;
    redraw(inside, [row?.step ?? null, isWhole], () => {
      if (!row) return empty("No step is selected", "Click one, or use the arrow keys.");
      const more = step.clipped && !isWhole && form(fetchWhole, null, h("button", {}, "Show more"));
      const forks = ["completed", "waiting"].includes(step.status);
      const fork = { onclick: () => askToFork(runId, step.address), "data-key": "fork" };
      return [...describe(row, step), more, forks && h("button", fork, "Fork from here…")];
    });
  }
  return { node, show };
}

function describe(row, step) {
  const part = (name, body) => h("div.part", {}, h("h4", {}, name), body);
  return [
    h("div.heading", {}, h("h3", {}, stepName(row.name)), badge(row.status)),
    facts([
      ["Address", h("span.code", {}, visible(step.address))],
      ["Kind", kindName(step.kind)],
      ["Started", moment(new Date(row.start).toISOString())],
      ["Time", step.duration_ms != null && duration(row.ms)],
      ["Tokens", inAndOut(step.usage)],
      ["Retries", step.retries > 0 && step.retries],
      ["Answered by", step.actor && visible(step.actor)],
    ]),
    part("Input", step.input == null ? h("p.faint", {}, "None is kept.") : content(step.input)),
    step.status === "completed" && part("Output", content(step.output)),
    step.error && part(step.status === "failed" ? "Error" : "Fell back after", failure(step.error)),
  ];
}

function askToFork(runId, address) {
  const id = field(ID, { label: "The copy's id", required: false });
  const warning = `A copy keeps all that came before ${stepName(address)}. It runs that step and the
    later ones again, with their effects. This run stays as it is.`;
  openDialog("Fork this run", [h("p", {}, warning), id.node], "Fork", async () => {
    const copy = await post(runPath(runId, "fork"), { at: address, new_id: id.read()?.trim() });
    location.hash = runLink(copy.checkpoint_id);
    // If this fails, the copy's page has a Resume button, which shows the reason.
    await post(runPath(copy.checkpoint_id, "resume"), {});
  });
}
