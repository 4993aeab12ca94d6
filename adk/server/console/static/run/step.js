// The selected step, in full.

import { field, ID } from "../answers/fields.js";
import { stepName } from "../lib/address.js";
import { get, post, runPath } from "../lib/api.js";
import { badge, empty, h, openDialog, panel, redraw } from "../lib/dom.js";
import { content, duration, facts, failure, inAndOut, moment, visible } from "../lib/format.js";
import { runLink } from "../lib/links.js";
import { part, requestParts } from "./request.js";
import { kindName } from "./steps.js";
import { openTryAgain } from "./try_again.js";

const CUT_OFF = {
  cancelled: "This step was stopped before it ended, so it has no output.",
  crashed: "Its process died while this step was under way, so it has no output.",
};

export function stepPanel(runId) {
  const inside = h("div.inside");
  const node = panel("Step", null, inside);
  node.classList.add("detail");
  // A page of steps has no requests, and only the start of long values. `whole` has the rest.
  let shown = { row: null };

  function show(row) {
    const [old, step] = [shown.row?.step, row?.step];
    if (step?.address !== old?.address) inside.scrollTop = 0;
    if (JSON.stringify(step) === JSON.stringify(old)) shown.row = row;
    else load(row, null);
    draw();
  }

  async function load(row, attempt) {
    const loading = { row, attempt, whole: attempt && shown.whole };
    shown = loading;
    if (!row?.step.clipped && !row?.step.has_request) return;
    try {
      loading.whole = await get(runPath(runId, "step"), { address: row.step.address, attempt });
    } catch (error) {
      [loading.whole, loading.problem] = [null, error.message];
    }
    loading.isLoaded = true;
    draw();
  }

  function draw() {
    const { row, whole, attempt, problem, isLoaded } = shown;
    redraw(inside, [row?.step ?? null, Boolean(whole), attempt, isLoaded], () => {
      if (!row) return empty("No step is selected", "Click one, or use the arrow keys.");
      const step = whole ?? row.step;
      const button = (name, onclick) => h("button", { onclick, "data-key": name }, name);
      const canFork = ["completed", "waiting"].includes(step.status);
      const buttons = [
        step.request && button("Try again…", () => openTryAgain(runId, step, attempt)),
        canFork && button("Fork from here…", () => askToFork(runId, step.address)),
      ].filter(Boolean);
      const again = problem && button("Load again", () => load(row, attempt));
      const isPartial = !whole && (step.clipped || step.has_request);
      return [
        ...summary(row, step),
        buttons.length > 0 && h("div.buttons", {}, buttons),
        problem ? h("p.problem", { role: "alert" }, problem, " ", again) : null,
        isPartial && !problem && h("p.faint", {}, "Loading the whole step…"),
        attemptsPart(step, attempt, (number) => load(row, number)),
        ...(step.request ? [ending(step), ...requestParts(step)] : [input(step), ending(step)]),
      ];
    });
  }
  return { node, show };
}

function summary(row, step) {
  const { model, provider } = step.request ?? {};
  const own = row.hasWorkBelow && row.own > 0 ? `, of which ${duration(row.own)} its own` : "";
  return [
    h("div.heading", {}, h("h3", {}, stepName(row.name)), badge(row.status)),
    facts([
      ["Address", h("span.code", {}, visible(step.address))],
      model == null ? ["Kind", kindName(step.kind)] : ["Model", visible(`${model} (${provider})`)],
      ["Started", moment(new Date(row.start).toISOString())],
      ["Time", step.duration_ms != null && duration(row.ms) + own],
      ["Tokens", inAndOut(step.usage)],
      ["Retries", step.retries > 0 && step.retries],
      ["Answered by", step.actor && visible(step.actor)],
    ]),
  ];
}

function input(step) {
  if (step.input != null) {
    const name = step.input_is_partial ? "Input, made from these outputs" : "Input";
    return part(name, content(step.input));
  }
  const isFunction = ["function", "step"].includes(step.kind);
  const why = isFunction ? "A function's arguments are never stored." : "None is stored.";
  return part("Input", h("p.faint", {}, step.status === "running" ? "None so far." : why));
}

function ending(step) {
  const name = step.fell_back ? "Fell back after" : "Error";
  const cause = step.error && part(name, failure(step.error));
  const output = step.status === "completed" && part("Output", content(step.output));
  const cut = step.status in CUT_OFF && part("Cut off", h("p", {}, CUT_OFF[step.status]));
  return h("div.stack", {}, output, cut, cause);
}

/** Each try at the step, in all the run's segments. Each of a model's has its own request. */
function attemptsPart({ attempts = [], has_request: hasRequest }, chosen, choose) {
  const entry = ({ status, duration_ms: ms, error }, index) => {
    const pick = { onclick: () => choose(index + 1), "data-key": `attempt ${index}` };
    pick["aria-pressed"] = String(chosen === index + 1);
    const name = `Attempt ${index + 1}`;
    return h(
      "li",
      { "data-status": status },
      h("span.mark", { role: "img", "aria-label": status }),
      hasRequest ? h("button.link", { ...pick, title: "Show its request" }, name) : name,
      h("span.faint", {}, ms == null ? status : `${status}, ${duration(ms)}`),
      error && h("p.problem", {}, visible(`${error.type_name}: ${error.message}`)),
    );
  };
  return attempts.length > 1 && part("Attempts", h("ol.attempts", {}, attempts.map(entry)));
}

function askToFork(runId, address) {
  const id = field(ID, { label: "The copy's id", required: false });
  const warning = `A copy keeps all that came before ${stepName(address)}. It runs that step and the
    later ones again, with their effects. This run stays as it is.`;
  async function fork() {
    const copy = await post(runPath(runId, "fork"), { at: address, new_id: id.read()?.trim() });
    location.hash = runLink(copy.checkpoint_id);
    // If this fails, the copy's page has a Resume button, which shows the reason.
    await post(runPath(copy.checkpoint_id, "resume"), {});
  }
  const draft = JSON.stringify(["fork", runId, address]);
  openDialog("Fork this run", [h("p", {}, warning), id.node], "Fork", fork, draft);
}
