// What a run is tied to: its user, conversation and labels, its origin and its forks.

import { get } from "../lib/api.js";
import { badge, h, redraw } from "../lib/dom.js";
import { facts } from "../lib/format.js";
import { pageLink, toConversation, toLabels, toRun, toUser } from "../lib/links.js";
import { poll } from "../lib/poll.js";

const FORKS_SHOWN = 5;

export function relatedPanel(id, signal) {
  const node = h("div.related");
  let [run, forks] = [null, { runs: [] }];

  const compare = (left, right) =>
    h("a.label", { href: pageLink("compare", { left, right }) }, "Compare");
  const fork = ({ checkpoint_id: copy, status }) =>
    h("span.name", {}, toRun(copy), badge(status), compare(id, copy));

  function describe({ user, conversation_id: conversation, labels, origin_id: origin }) {
    const all = h("a", { href: pageLink("runs", { origin_id: id }) }, "All its forks");
    const copies = h("div.forks", {}, forks.runs.map(fork), forks.next_cursor && all);
    return facts(
      [
        ["User", user && toUser(user)],
        ["Conversation", conversation && toConversation(conversation)],
        ["Labels", toLabels(labels)],
        ["Forked from", origin && h("span.name", {}, toRun(origin), compare(origin, id))],
        ["Forks", forks.runs.length > 0 && copies],
        ["Compare", h("a", { href: pageLink("compare", { left: id }) }, "With another run…")],
      ],
      "ties",
    );
  }

  function show(latest) {
    run = latest;
    redraw(node, [run.labels, forks], () => describe(run));
  }

  poll(signal, async () => {
    if (!run) return 100;
    forks = await get("runs", { origin_id: id, limit: FORKS_SHOWN });
    show(run);
    return 5000;
  });
  return { node, show };
}
