// The models' replies, as they stream.

import { runPath } from "../lib/api.js";
import { h, panel } from "../lib/dom.js";
import { visible } from "../lib/format.js";

const KEPT = 3; // replies

export function repliesPanel(runId, signal) {
  const inside = h("div.inside");
  const node = panel("Live", null, inside);
  const replies = new Map();
  let [source, after] = [null, 0];
  node.hidden = true;

  function drop(id) {
    replies.get(id)?.remove();
    replies.delete(id);
  }

  function onEvent({ kind, seq, attempt_id: id, text }) {
    after = seq ?? after;
    if (kind === "end") stop();
    if (kind === "attempt_discarded") drop(id);
    if (kind === "text_delta") {
      if (!replies.has(id)) replies.set(id, inside.appendChild(h("pre.value.prose")));
      replies.get(id).append(visible(text));
      if (replies.size > KEPT) drop(replies.keys().next().value);
    }
    node.hidden = !replies.size;
  }

  function stop() {
    source?.close();
    source = null;
  }

  function listen(running) {
    if (!running || source?.readyState === EventSource.CLOSED) stop();
    if (running && !source) {
      source = new EventSource(`${runPath(runId, "events")}?after=${after}`);
      source.onmessage = (message) => onEvent(JSON.parse(message.data));
    }
    node.hidden = !running || !replies.size;
  }

  signal.addEventListener("abort", stop);
  // A browser has only six connections to a server, for all its tabs together, so a hidden tab
  // gives its stream up.
  document.addEventListener("visibilitychange", stop, { signal });
  return { node, listen };
}
