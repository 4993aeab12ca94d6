// What the models are writing, as it streams: text, tool calls and typed answers.

import { shortName, withoutAttempt } from "../lib/address.js";
import { h, panel } from "../lib/dom.js";
import { eventStream } from "../lib/events.js";
import { asText } from "../lib/format.js";

const KEPT = 3; // replies
const LINGER_MS = 3000;
const DELTAS = ["text_delta", "tool_call_delta", "output_delta"];

export function repliesPanel(runId, signal) {
  const inside = h("div.inside");
  const node = panel("Live", null, inside);
  const replies = new Map();
  const follow = eventStream([...DELTAS, "attempt_discarded"], onEvent, signal);
  let listensUntil = 0;
  node.hidden = true;

  function drop(id) {
    replies.get(id)?.node.remove();
    replies.delete(id);
  }

  function onEvent(event) {
    const { kind, attempt_id: id } = event;
    if (kind === "attempt_discarded") drop(id);
    if (DELTAS.includes(kind)) {
      if (!replies.has(id)) {
        replies.set(id, new Reply(event.address));
        inside.append(replies.get(id).node);
      }
      replies.get(id).add(event);
      if (replies.size > KEPT) drop(replies.keys().next().value);
    }
    node.hidden = !replies.size;
  }

  /** A stream costs the server a little for every step, so listen only while models write. */
  function listen(running, isAskingAModel) {
    if (isAskingAModel) listensUntil = Date.now() + LINGER_MS;
    follow(running && Date.now() < listensUntil ? runId : null);
    // The timeline has the replies that were stored. A resume asks again for any other.
    if (!running) [...replies.keys()].forEach(drop);
    node.hidden = !replies.size;
  }

  return { node, listen };
}

/** One attempt's pieces. It is drawn once a frame, however fast they come. */
class Reply {
  #boxes = new Map();
  #values = new Map();
  #isDrawn = true;

  constructor(address) {
    this.node = h("div.message", {}, h("small", {}, shortName(withoutAttempt(address))));
  }

  add(event) {
    const key = event.index ?? event.kind;
    const soFar = this.#values.get(key);
    if (event.kind === "output_delta") this.#values.set(key, applied(event, soFar));
    else this.#values.set(key, (soFar ?? (event.name ? `${event.name} ` : "")) + event.text);
    if (this.#isDrawn) requestAnimationFrame(() => this.#draw());
    this.#isDrawn = false;
  }

  #draw() {
    this.#isDrawn = true;
    for (const [key, value] of this.#values) {
      const tag = key === "text_delta" ? "pre.value.prose" : "pre.value";
      const box = this.#boxes.get(key) ?? this.node.appendChild(h(tag, { tabindex: 0 }));
      this.#boxes.set(key, box);
      const follows = box.scrollTop + box.clientHeight >= box.scrollHeight - 4;
      box.textContent = asText(value);
      if (follows) box.scrollTop = box.scrollHeight; // Unless the reader has scrolled up.
    }
  }
}

/** The partial value after one change. A model chooses the keys, so none may reach a prototype. */
function applied({ path, value, append }, partial) {
  const root = [partial];
  const keys = [0, ...path];
  const last = keys.pop();
  const own = (parent, key) => (Object.hasOwn(parent, key) ? parent[key] : undefined);
  const parent = keys.reduce((outer, key) => own(outer ?? {}, key), root);
  if (parent == null) return partial; // The first events of a very long run are not kept.
  const now = append ? (own(parent, last) ?? "") + value : value;
  const attributes = { value: now, writable: true, enumerable: true, configurable: true };
  Object.defineProperty(parent, last, attributes);
  return root[0];
}
