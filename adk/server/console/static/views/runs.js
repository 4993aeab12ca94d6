import { choiceField, Filter, labelField, targetField } from "../find/filters.js";
import { textField, timeField } from "../find/filters.js";
import { listing } from "../find/listing.js";
import { badge, fill, h, statusName, table, title } from "../lib/dom.js";
import { moment, visible } from "../lib/format.js";
import { pageLink, toConversation, toLabels, toRun } from "../lib/links.js";
import { rating, RATING_LABEL, RATINGS } from "../lib/ratings.js";

const STATUSES = "queued running interrupted completed failed cancelled crashed".split(" ");

// The runs that are ticked for a comparison. They may be on different pages.
let ticked = [];

export function runsView(options, targets, signal) {
  const filter = new Filter("runs", options);
  const { status = null, label: labels, origin_id: origin } = filter.query;
  const statusLink = (name) => {
    const link = { href: filter.link({ status: name }), "aria-current": name === status && "true" };
    return h("a", link, name ? statusName(name) : "all");
  };
  const statuses = [null, ...STATUSES].map(statusLink);
  const without = (gone) => ({ label: labels.filter((label) => label !== gone) });
  const finder = filter.form(
    [
      textField("id_contains", "Id", "Any part of it"),
      targetField(targets),
      textField("user", "User"),
      labelField,
      textField("conversation_id", "Conversation"),
      choiceField("feedback", "Feedback", RATINGS),
      timeField("since", "Started since"),
      timeField("before", "Started before"),
    ],
    [
      ...labels.map((label) => filter.chip(label, without(label))),
      origin && filter.chip(`forks of ${origin}`, { origin_id: null }),
    ],
  );
  const choice = comparisonChoice();
  const list = listing("runs", filter, signal, {
    draw: (runs) => runTable(runs, filter, choice.box),
    hint: "Start one with New run, or with POST /runs.",
  });
  const statusBar = h("nav.filters", { "aria-label": "Status" }, statuses);
  const heading = h("div.heading", {}, title("Runs"), statusBar);
  return h("div.view", {}, heading, finder, list, choice.node);
}

const runTable = (runs, filter, box) =>
  table(
    ["Run", "Status", "Target", "User", "Conversation", "Labels", "Feedback", "Started"],
    runs.map(({ checkpoint_id: id, user, conversation_id: conversation, ...run }) => [
      h("span.name", {}, box(id), toRun(id), run.origin_id && h("span.tag.plain", {}, "fork")),
      badge(run.status),
      visible(run.target),
      user && h("a", { href: filter.link({ user }) }, visible(user)),
      conversation && toConversation(conversation),
      toLabels(run.labels, (label) => filter.link({ label: filter.labelsWith(label) })),
      rating(run.labels[RATING_LABEL]),
      moment(run.created_at),
    ]),
  );

/** A tick box for each run, and a bar that leads to the comparison of the last two ticked. */
function comparisonChoice() {
  const node = h("div.panel.ticked", { role: "status" });

  function choose(ids) {
    ticked = ids.slice(-2);
    for (const box of document.querySelectorAll(".listing input")) {
      box.checked = ticked.includes(box.value);
    }
    const [left, right] = ticked;
    const compare = h("a.button", { href: pageLink("compare", { left, right }) }, "Compare");
    fill(
      node,
      ticked.map((id) => h("span.code.cut", {}, visible(id))),
      right ? compare : h("span.faint", {}, "Tick another run to compare."),
      h("button.quiet", { onclick: () => choose([]) }, "Untick"),
    );
    node.hidden = !left;
  }

  function box(id) {
    const others = () => ticked.filter((other) => other !== id);
    return h("input", {
      type: "checkbox",
      value: id,
      checked: ticked.includes(id),
      "aria-label": `Compare ${visible(id)}`,
      "data-key": `tick ${id}`,
      onchange: ({ target }) => choose(target.checked ? [...others(), id] : others()),
    });
  }

  choose(ticked);
  return { node, box };
}
