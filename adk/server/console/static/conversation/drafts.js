// The replies that are being written in an open turn, until the turn itself has them.

import { isWithin } from "../lib/address.js";
import { h } from "../lib/dom.js";
import { eventStream } from "../lib/events.js";
import { visible } from "../lib/format.js";
import { refreshAll } from "../lib/poll.js";

const KINDS = ["text_delta", "attempt_discarded", "step_failed", "step_finished"];

export function draftsOf(signal) {
  const node = h("div.turn.drafts");
  const drafts = new Map();
  const follow = eventStream(KINDS, onEvent, signal);
  let [runId, stored] = [null, new Set()];

  function drop(isOver) {
    for (const [id, draft] of drafts) {
      if (!isOver(id, draft)) continue;
      draft.node.remove();
      drafts.delete(id);
    }
  }

  function write(id, address, text) {
    if (!drafts.has(id)) {
      drop((_, draft) => draft.isWhole || draft.address === address);
      const box = h("pre.value.prose");
      const bubble = h("div.said", { "data-role": "assistant" }, h("small", {}, "writing…"), box);
      drafts.set(id, { address, box, node: node.appendChild(bubble) });
    }
    drafts.get(id).box.append(visible(text));
  }

  function onEvent({ kind, address, attempt_id: id, text }) {
    if (kind === "text_delta" && !stored.has(id)) write(id, address, text);
    if (kind === "attempt_discarded") drop((other) => other === id);
    if (kind === "step_failed") drop((_, draft) => isWithin(draft.address, address));
    if (kind === "step_finished") {
      for (const draft of drafts.values()) draft.isWhole ||= isWithin(draft.address, address);
    }
    if (kind === "end") refreshAll();
  }

  function show(turn) {
    const id = turn?.run.checkpoint_id;
    const isRunning = turn?.run.status === "running";
    if (id !== runId || !isRunning) drop(() => true);
    runId = id;
    stored = new Set(turn?.messages.map((message) => message.id));
    drop((id) => stored.has(id));
    follow(isRunning ? id : null);
  }

  return { node, show };
}
