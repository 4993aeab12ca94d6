// A list of cards. None moves while the list is shown: new ones go last, and closed ones stay.

import { h } from "../lib/dom.js";
import { Card } from "./card.js";
import { isSame } from "./schema.js";

/** The open cards that someone has typed in. They outlast the view, and go on in the next one. */
const drafts = new Map();

const keyOf = (interrupt) => `${interrupt.checkpoint_id}/${interrupt.id}`;

/** `show` takes the open interrupts. `withRun` is for the list of all runs, whose cards name theirs. */
export function interruptList({ withRun = false } = {}) {
  const cards = new Map();
  const clear = h("button.quiet", { hidden: true, onclick: clearClosed }, "Clear closed cards");
  const node = h(withRun ? "div.interrupts" : "div.interrupts.of-run", {}, clear);

  function add(key, card) {
    if (cards.has(key)) cards.get(key).node.replaceWith(card.node);
    else clear.before(card.node);
    cards.set(key, card);
    card.node.oninput = () => drafts.set(key, card);
  }

  function remove(key) {
    cards.get(key).node.remove();
    cards.delete(key);
  }

  function clearClosed() {
    for (const [key, card] of cards) if (!card.isOpen) remove(key);
    document.querySelector("h1").focus({ preventScroll: true });
    draw();
  }

  function draw() {
    for (const [key, card] of cards) if (!card.isOpen) drafts.delete(key);
    clear.hidden = [...cards.values()].every((card) => card.isOpen);
    node.hidden = !cards.size;
  }

  async function show(interrupts) {
    const listed = new Map(interrupts.map((interrupt) => [keyOf(interrupt), interrupt]));
    for (const [key, interrupt] of listed) {
      const card = cards.get(key) ?? drafts.get(key);
      // After a deploy, an interrupt may want another type of answer.
      if (!card || !isSame(card.interrupt.answer_schema, interrupt.answer_schema)) {
        drafts.delete(key);
        add(key, new Card(interrupt));
      } else if (!cards.has(key)) add(key, card);
    }
    for (const [key, card] of drafts) {
      if (withRun && !cards.has(key)) add(key, card); // It may have closed, and then says why.
    }
    const notices = [];
    for (const [key, card] of cards) {
      if (card.interrupt.kind !== "timer") notices.push(card.notice(listed.has(key)));
      // A run may sleep thousands of times, and a timer has no outcome to tell.
      else if (!listed.has(key) && !node.matches(":hover")) remove(key);
    }
    draw();
    await Promise.all(notices);
    draw();
  }
  draw();
  return { node, show };
}
