import { interruptList } from "../answers/interrupts.js";
import { mismatchPanel, resume } from "../answers/resume.js";
import { shortName } from "../lib/address.js";
import { get, getFile, isRefusal, post, runPath } from "../lib/api.js";
import { announce, badge, empty, form, h, panel, redraw, statusName, title } from "../lib/dom.js";
import { content, count, duration, facts, failure, inAndOut, moment } from "../lib/format.js";
import { visible } from "../lib/format.js";
import { poll, refreshAll } from "../lib/poll.js";
import { feedbackPanel } from "../run/feedback.js";
import { graphPanel } from "../run/graph.js";
import { relatedPanel } from "../run/related.js";
import { repliesPanel } from "../run/replies.js";
import { stepPanel } from "../run/step.js";
import { Steps } from "../run/steps.js";
import { timelinePanel } from "../run/timeline.js";
import { totalsPanel } from "../run/totals.js";

export function runView(id, targets, signal) {
  const [status, actions, summary] = [h("span"), h("div.actions"), h("div")];
  const [outcome, crash] = [h("div.ends"), h("div.ends")];
  const steps = new Steps(id);
  const interrupts = interruptList();
  const mismatch = mismatchPanel(id);
  const related = relatedPanel(id, signal);
  const replies = repliesPanel(id, signal);
  const step = stepPanel(id);
  const timeline = timelinePanel(step.show);
  const graph = graphPanel(timeline.narrowTo);
  const totals = totalsPanel(timeline.narrowTo);
  const work = h("div.columns", {}, timeline.node, step.node, totals.node);
  const about = h("div.about", {}, summary, related.node);
  const parts = [about, interrupts.node, mismatch.node, crash, outcome, replies.node];
  const body = h("div.stack", { hidden: true }, parts, feedbackPanel(id, signal), graph.node, work);
  const missing = h("div.panel", { hidden: true }, empty("There is no such run", "Check the id."));
  let drawn = null;

  function draw(run, nodes) {
    const tree = steps.tree(run);
    redraw(summary, [run, tree.working, tree.rows.length, tree.retries], () => figures(run, tree));
    const stop = run.status === "crashed" ? whereItStopped(tree) : null;
    redraw(crash, stop, () => stop && panel("Where it stopped", null, h("p.inside", {}, stop)));
    timeline.show(tree);
    graph.show(targets.find((target) => target.name === run.target), nodes, tree, run);
    totals.show(nodes, tree);
  }

  async function refresh() {
    const run = await get(runPath(id)).catch((error) => {
      if (!isRefusal(error)) throw error;
    });
    [body.hidden, missing.hidden] = [!run, Boolean(run)];
    if (!run || signal.aborted) return 5000;
    const running = run.status === "running";
    redraw(status, run.status, () => badge(run.status));
    redraw(actions, [run.status, run.interrupts.length], () => actionsOf(run));
    redraw(outcome, [run.status, run.output, run.error], () => outcomeOf(run));
    related.show(run);
    interrupts.show(run.interrupts);
    mismatch.show(run);
    if (running || JSON.stringify(run) !== JSON.stringify(drawn)) {
      const { nodes } = await get(runPath(id, "nodes"));
      await steps.fetch(() => draw(run, nodes), signal);
    }
    replies.listen(running, steps.isAskingAModel);
    if (drawn && drawn.status !== run.status) {
      announce(`The run is ${statusName(run.status)}.`);
      refreshAll(); // The inbox's count may have changed with it.
    }
    drawn = run;
    return running || run.status === "queued" ? 400 : 2000;
  }

  poll(signal, refresh);
  const heading = h("div.heading", {}, title(visible(id)), status, actions);
  return h("div.view.run", {}, heading, missing, body);
}

const figures = (run, tree) =>
  facts(
    [
      ["Target", run.target],
      ["Started", moment(run.created_at)],
      ["Working time", duration(tree.working)],
      ["Steps", count(tree.rows.length - 1)],
      ["Tokens", inAndOut(run.usage)],
      ["Retries", tree.retries > 0 && count(tree.retries)],
      ["Stop reason", run.stop_reason !== run.status && run.stop_reason],
    ],
    "figures",
  );

/** Most steps are stored only when they end, so one that a crash has cut off may have no row. */
function whereItStopped({ rows }) {
  const name = ({ step }) => shortName(step.address);
  const steps = rows.slice(1).filter((row) => !row.children.length);
  const cutOff = steps.filter((row) => row.status === "crashed");
  const last = steps.toSorted((a, b) => a.end - b.end).at(-1);
  let place = "before any step was stored";
  if (cutOff.length) place = `during ${cutOff.map(name).join(", ")}`;
  else if (last) place = `after ${name(last)}`;
  return `The run's process ended ${place}. A model call or other step that was under way may have
    left no record. A resume goes on from there.`;
}

async function saveCase(id) {
  const href = URL.createObjectURL(await getFile(runPath(id, "case")));
  h("a", { href, download: `${id}.yaml` }).click();
  URL.revokeObjectURL(href);
}

function actionsOf(run) {
  const id = run.checkpoint_id;
  const stalled = run.status === "interrupted" && !run.interrupts.length;
  const canResume = stalled || ["failed", "cancelled", "crashed"].includes(run.status);
  const canCancel = ["queued", "running", "interrupted", "crashed"].includes(run.status);
  const canSave = !["queued", "running"].includes(run.status);
  const button = (value, name) => h("button", { value, "data-key": value }, name);
  const cancel = () => post(runPath(id, "cancel"), {}, { wait: 1 });
  return form(
    ({ value }) => ({ resume, cancel, case: saveCase })[value](id),
    null,
    canResume && button("resume", "Resume"),
    canCancel && button("cancel", "Cancel run"),
    canSave && button("case", "Save as a case"),
  );
}

/** The panels for the run's input, and for its output or error. */
function outcomeOf({ status, input, output, error }) {
  const box = (name, part) => panel(name, null, h("div.inside", {}, part));
  const waits = "This run starts, or goes on, as soon as a worker of its target is free.";
  return [
    input != null && box("Input", content(input)),
    error && box("Error", failure(error)),
    status === "completed" && output != null && box("Output", content(output)),
    status === "queued" && box("Waiting for a worker", h("p.faint", {}, waits)),
  ].filter(Boolean);
}
