// What people think of a run, and a form for staff to say so too.

import { get, isRefusal, post, runPath } from "../lib/api.js";
import { announce, draftBox, form, h, labelled, panel, redraw } from "../lib/dom.js";
import { count, moment, visible } from "../lib/format.js";
import { poll } from "../lib/poll.js";
import { rating, ratingOf } from "../lib/ratings.js";

const SCORES = { Positive: 1, Neutral: 0.5, Negative: 0 };

export function feedbackPanel(runId, signal) {
  const path = runPath(runId, "feedback");
  const given = h("div.inside");
  const comment = draftBox(path, { maxlength: 10_000 });

  async function give(pressed) {
    if (!pressed) throw new Error("Choose a score.");
    await post(path, { score: Number(pressed.value), comment: comment.value });
    comment.value = "";
    toggle();
    announce("The feedback was saved.");
  }

  const entry = ({ score, comment: words, actor, updated_at: time }) =>
    h(
      "div",
      {},
      rating(ratingOf(score)),
      h("small", {}, ` Score ${count(score)} · ${visible(actor ?? "the user")} · `, moment(time)),
      words ? h("p", {}, visible(words)) : null,
    );
  const field = labelled("Comment (optional)", comment);
  const buttons = Object.entries(SCORES).map(([name, value]) => h("button", { value }, name));
  const entering = h("div.inside", { hidden: !comment.value }, form(give, field, ...buttons));
  const opener = h("button.quiet", { onclick: toggle }, "Give feedback");
  opener.ariaExpanded = String(!entering.hidden);

  function toggle() {
    entering.hidden = !entering.hidden;
    opener.ariaExpanded = String(!entering.hidden);
    (entering.hidden ? opener : comment).focus();
  }

  poll(signal, async () => {
    const { feedback } = await get(path).catch((error) => {
      if (!isRefusal(error)) throw error;
      return { feedback: [] }; // The page itself says that there is no such run.
    });
    redraw(given, feedback, () => feedback.map(entry));
    return 5000;
  });
  const node = panel("Feedback", opener, given, entering);
  node.classList.add("feedback");
  return node;
}
