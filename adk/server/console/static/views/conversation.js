import { interruptList } from "../answers/interrupts.js";
import { draftsOf } from "../conversation/drafts.js";
import { isOpen, turnParts } from "../conversation/turn.js";
import { get, isRefusal, post, runPath } from "../lib/api.js";
import { draftBox, empty, form, h, labelled, redraw, title } from "../lib/dom.js";
import { facts, moment, visible } from "../lib/format.js";
import { pageLink, toUser } from "../lib/links.js";
import { poll, refreshAll } from "../lib/poll.js";

const PAGE = 20;

export function conversationView(id, signal) {
  const path = `conversations/${encodeURIComponent(id)}/turns`;
  const [summary, transcript] = [h("div"), h("div.turns")];
  const earlier = h("button.more", { onclick: showEarlier }, "Show earlier turns");
  let interrupts = interruptList();
  const drafts = draftsOf(signal);
  const composer = composerFor(path);
  const parts = [summary, earlier, transcript, drafts.node, interrupts.node, composer.node];
  const body = h("div.stack", { hidden: true }, parts);
  const nothing = empty("There is no such conversation", "Check the id.");
  const missing = h("div.panel", { hidden: true }, nothing);
  const sections = new Map();
  let [turns, turnCount] = [[], 0];
  let version = null; // The conversation's `updated_at` when `turns` was fetched.
  let first = null; // The position of the earliest turn to show.

  function showEarlier() {
    [first, version] = [Math.max(first - PAGE, 0), null];
    refreshAll();
  }

  /** Fetch the turns that may have changed. An ended one changes only with its conversation. */
  async function fetchTurns() {
    const live = Math.max(turns.filter(isOpen).length, 1);
    let page = await get(path, { limit: version ? live : PAGE });
    const { conversation, turns: fetched } = page;
    const isSame = conversation.updated_at === version;
    first ??= fetched.at(-1)?.position ?? 0;
    first = Math.min(first, fetched.at(-1)?.position ?? 0); // It may have been rewound.
    while (!isSame && page.next_cursor && fetched.at(-1).position > first) {
      const limit = Math.min(fetched.at(-1).position - first, PAGE);
      page = await get(path, { limit, cursor: page.next_cursor });
      fetched.push(...page.turns);
    }
    const kept = isSame ? turns.filter((turn) => turn.position < fetched.at(-1)?.position) : [];
    [turns, version] = [[...kept, ...fetched.toReversed()], conversation.updated_at];
    return conversation;
  }

  function drawTurns() {
    const wanted = new Set(turns.map((turn) => turn.position));
    for (const [position, section] of sections) {
      if (wanted.has(position)) continue;
      section.remove();
      sections.delete(position);
    }
    let next = null;
    for (const turn of turns.toReversed()) {
      if (!sections.has(turn.position)) {
        const section = h("section.turn", { "aria-label": `Turn ${turn.position + 1}` });
        sections.set(turn.position, transcript.insertBefore(section, next));
      }
      next = sections.get(turn.position);
      redraw(next, turn, () => turnParts(turn));
    }
  }

  /** A list keeps its closed cards, which would pile up under the later turns. */
  function dropClosedCards() {
    const { node } = interrupts;
    interrupts = interruptList();
    node.replaceWith(interrupts.node);
  }

  async function refresh() {
    const conversation = await fetchTurns().catch((error) => {
      if (!isRefusal(error) && error.status !== 405) throw error;
    });
    if (signal.aborted) return 0;
    [body.hidden, missing.hidden] = [!conversation, Boolean(conversation)];
    if (!conversation) return 5000;
    const open = turns.findLast(isOpen);
    redraw(summary, conversation, () => figures(conversation));
    earlier.hidden = !turns[0]?.position;
    drawTurns();
    drafts.show(open);
    composer.show(conversation, open?.run);
    if (turns.length > turnCount) dropClosedCards();
    turnCount = turns.length;
    await interrupts.show(turns.flatMap((turn) => turn.interrupts));
    return ["running", "queued"].includes(open?.run.status) ? 500 : 2000;
  }

  poll(signal, refresh);
  followTheEnd(body, signal);
  const runs = h("a.actions", { href: pageLink("runs", { conversation_id: id }) }, "All its runs");
  const heading = h("div.heading", {}, title(visible(id)), runs);
  return h("div.view.narrow.conversation", {}, heading, missing, body);
}

const figures = ({ user, targets, created_at: began, updated_at: active }) =>
  facts(
    [
      ["User", user && toUser(user, "conversations")],
      [targets.length > 1 ? "Targets" : "Target", visible(targets.join(", "))],
      ["Began", moment(began)],
      ["Last active", moment(active)],
    ],
    "figures",
  );

/** Keep the newest text in sight as the page grows, unless the reader has scrolled up. */
function followTheEnd(body, signal) {
  const page = document.documentElement;
  let height = 0;
  const observer = new ResizeObserver(() => {
    if (scrollY + innerHeight >= height - 80) scrollTo(0, page.scrollHeight);
    height = page.scrollHeight;
  });
  observer.observe(body);
  signal.addEventListener("abort", () => observer.disconnect());
}

function composerFor(path) {
  const text = draftBox(path, { id: "message", required: true });
  const hint = h("small", { id: "message-help" });
  const send = h("button.primary", {}, "Send");
  const stop = h("button", { value: "stop", formnovalidate: true }, "Stop this turn");
  let unfinished = null;

  async function submit(pressed) {
    if (pressed === stop) return post(runPath(unfinished.checkpoint_id, "cancel"), {}, { wait: 1 });
    if (unfinished) return;
    const input = text.value;
    await post(path, { input });
    if (text.value === input) text.value = "";
    text.focus();
  }

  function show({ user }, run) {
    unfinished = run;
    [send.disabled, stop.hidden] = [Boolean(run), !run];
    const whose = user ? `It is sent as ${visible(user)}, who will see it and the reply. ` : "";
    const words = run ? "A turn is unfinished. Let it end, or stop it." : `${whose}Ctrl+Enter sends.`;
    redraw(hint, words, () => words);
  }

  text.setAttribute("aria-describedby", hint.id);
  const field = labelled("Message", text, hint);
  return { node: h("div.panel.composer", {}, form(submit, field, send, stop)), show };
}
