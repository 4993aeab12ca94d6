import { shortName } from "../lib/address.js";
import { get, isRefusal, runPath } from "../lib/api.js";
import { badge, empty, fill, form, h, labelled, panel, redraw, title } from "../lib/dom.js";
import { count, duration, inAndOut, moment, tokens, visible } from "../lib/format.js";
import { pageLink, toRun } from "../lib/links.js";
import { poll } from "../lib/poll.js";
import { Steps } from "../run/steps.js";

const DOLLARS = new Intl.NumberFormat(undefined, {
  style: "currency",
  currency: "USD",
  maximumSignificantDigits: 3,
});
const CHANGE = new Intl.NumberFormat(undefined, { style: "percent", signDisplay: "always" });
const CONTEXT = 160; // The characters that are shown on each side of a difference.

export function compareView(options, signal) {
  const [left, right] = [options.get("left"), options.get("right")];
  const body = h("div.stack");
  const fetchFrom = (offset) => get(runPath(left, "comparison"), { to: right, offset });

  async function refresh() {
    const comparison = await fetchFrom(0).catch((error) => {
      if (!isRefusal(error)) throw error;
      fill(body, h("div.panel", {}, empty("These runs cannot be compared", error.message)));
    });
    if (!comparison) return 60_000;
    const sides = [comparison.left, comparison.right];
    const times = await Promise.all(sides.map(({ run }) => workingTime(run, signal)));
    redraw(body, comparison, () => [
      panel("Figures", null, figures(sides, times)),
      panel("Input and outcome", null, comparison.parts.map(partRow)),
      stepsPanel(comparison, fetchFrom),
    ]);
    return sides.some(({ run }) => ["running", "queued"].includes(run.status)) ? 1000 : 60_000;
  }

  const hint = "Enter their ids, or tick two in the list of runs.";
  if (left && right) poll(signal, refresh);
  else fill(body, h("div.panel", {}, empty("Choose two runs", hint)));
  const heading = h("div.heading", {}, title("Compare runs"));
  return h("div.view.comparison", {}, heading, chooser(left, right), body);
}

function chooser(left, right) {
  const field = (id, label, value, autofocus) =>
    labelled(label, h("input", { id, name: id, value, required: true, autofocus }));
  const onsubmit = (event) => {
    event.preventDefault();
    const ids = [...new FormData(event.target)].map(([side, id]) => [side, id.trim()]);
    location.hash = pageLink("compare", Object.fromEntries(ids));
  };
  const swap = h("a", { href: pageLink("compare", { left: right, right: left }) }, "Swap");
  return h(
    "form.panel.finder",
    { onsubmit },
    field("left", "Run A", left, !left),
    field("right", "Run B", right, Boolean(left) && !right),
    h("div.buttons", {}, h("button", {}, "Compare"), left && right && swap),
  );
}

/** The same figure as on the run's own page. */
async function workingTime(run, signal) {
  const steps = new Steps(run.checkpoint_id);
  await steps.fetch(() => {}, signal);
  return steps.tree(run).working;
}

const row = (name, differs, cells) =>
  h(
    "div.sides",
    { role: "group", "aria-label": name, "data-differs": differs },
    h("h4", {}, name, differs && h("span.tag", {}, "differs")),
    cells.map((cell, side) => h("div", { "data-side": "AB"[side] }, cell)),
  );

function figures(sides, times) {
  const runs = sides.map(({ run }) => run);
  const fact = (name, values, show) => row(name, values[0] !== values[1], values.map(show));
  const amount = (name, [a, b], texts) => {
    const differs = texts[0] !== texts[1];
    const change = differs && a > 0 && b != null && h("small", {}, CHANGE.format(b / a - 1));
    return row(name, differs, [texts[0], [texts[1], " ", change]]);
  };
  const [usages, costs] = [runs.map((run) => run.usage), sides.map((side) => side.cost)];
  return [
    row("Run", false, runs.map((run) => toRun(run.checkpoint_id))),
    row("Started", false, runs.map((run) => moment(run.created_at))),
    fact("Target", runs.map((run) => run.target), visible),
    fact("Status", runs.map((run) => run.status), badge),
    amount("Tokens", usages.map(tokens), usages.map((usage) => inAndOut(usage) ?? "None")),
    amount("Cost", costs, costs.map((cost) => (cost == null ? "Unknown" : DOLLARS.format(cost)))),
    amount("Working time", times, times.map(duration)),
  ];
}

const partRow = ({ name, differs, left, right }) => row(name, differs, [left, right].map(marked));

/** A text with its differences marked. Long stretches between them open on a click. */
function marked(pieces) {
  if (!pieces) return h("span.faint", {}, "None");
  const piece = ({ text, differs }) => {
    if (differs) return h("mark", {}, visible(text));
    if (text.length < 4 * CONTEXT) return visible(text);
    const whole = h("span");
    const more = { onclick: () => fill(whole, visible(text)) };
    const gap = h("button.label", more, `${count(text.length - 2 * CONTEXT)} more characters`);
    return fill(whole, visible(text.slice(0, CONTEXT)), gap, visible(text.slice(-CONTEXT)));
  };
  return h("pre.value.prose", { tabindex: 0 }, pieces.map(piece));
}

const differs = (step) => !step.left || !step.right || step.parts.some((part) => part.differs);

function stepBlock(step) {
  const only = (!step.left && "only in B") || (!step.right && "only in A");
  const verdict = differs(step) ? h("span.tag", {}, only || "differs") : h("small", {}, "same");
  const name = h("strong", {}, shortName(step.left ?? step.right));
  // What is the same in a step that differs is one click away, so that the difference stands out.
  const same = differs(step) ? step.parts.filter((part) => !part.differs) : [];
  const folded = h("summary", {}, `The same: ${same.map((part) => part.name).join(", ")}`);
  return h(
    "details.compared",
    { open: differs(step) },
    h("summary", {}, name, " ", verdict),
    step.parts.filter((part) => !same.includes(part)).map(partRow),
    same.length > 0 && h("details", {}, folded, same.map(partRow)),
  );
}

function stepsPanel(first, fetchFrom) {
  const [list, tally] = [h("div"), h("small")];
  const steps = [];
  const fetchMore = async () => add(await fetchFrom(steps.length));
  const more = form(fetchMore, null, h("button.more", {}, "Show more steps"));

  function add(page) {
    steps.push(...page.steps);
    list.append(...page.steps.map(stepBlock));
    more.hidden = steps.length >= page.total;
    const shown = more.hidden ? count(steps.length) : `the first ${count(steps.length)}`;
    const rest = more.hidden ? "" : `, of ${count(page.total)} in all`;
    fill(tally, `Differences in ${count(steps.filter(differs).length)} of ${shown}${rest}`);
  }

  add(first);
  return first.total > 0 && panel("Steps", tally, list, more);
}
