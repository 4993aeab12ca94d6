// A card for one interrupt. Once that closes, the card keeps its size and says what became of it.

import { stepName } from "../lib/address.js";
import { get, runPath } from "../lib/api.js";
import { announce, fill, h } from "../lib/dom.js";
import { moment, visible } from "../lib/format.js";
import { runLink } from "../lib/links.js";
import { KINDS } from "./kinds.js";
import { resume } from "./resume.js";

const FINAL = ["answered", "timed_out", "deleted"];
const UNANSWERED = {
  queued: ["Answered", "The answer waits for a worker."],
  timed_out: ["Timed out", "Nobody answered in time."],
  withdrawn: ["Withdrawn", "The run was cancelled."],
  dropped: ["No longer asked", "The run asks something else now, or has gone on without it."],
  deleted: ["Deleted", "The run no longer exists."],
};

export class Card {
  /** As the server last told it. */
  #state = { status: "open" };
  /** What became of this page's own answer: null, "sending", "taken", or an Error. */
  #own = null;
  #checks = 0;
  #wait = 1;
  #said;
  #outcome = h("div.outcome", { tabindex: -1, hidden: true });

  constructor(interrupt) {
    this.interrupt = interrupt;
    const runId = interrupt.checkpoint_id;
    const { headline, body, said } = KINDS[interrupt.kind](interrupt, this.#answer.bind(this));
    const source = h(
      "span.faint",
      {},
      stepName(interrupt.address).replace(/ › approval$/, ""),
      interrupt.user && ` · for ${visible(interrupt.user)}`,
      h("span.run-link", {}, " · run ", h("a.code", { href: runLink(runId) }, visible(runId))),
      interrupt.wake_at && [" · until ", moment(interrupt.wake_at)],
    );
    const header = h("header", {}, h("h2", {}, headline), source);
    this.node = h("article.interrupt", { "aria-label": headline }, header, body, this.#outcome);
    this.#said = said;
  }

  get isOpen() {
    return this.#state.status === "open";
  }

  /** Asks the server if a list of open interrupts disagrees. The list may be old or partial. */
  async notice(isListed) {
    const { status } = this.#state;
    const isInDoubt = status === "queued" || isListed !== this.isOpen;
    if (isInDoubt && !FINAL.includes(status)) await this.#check();
  }

  async #answer(value) {
    const { checkpoint_id: runId, id } = this.interrupt;
    this.#own = "sending";
    const request = { answers: { [id]: value ?? null }, wait: this.#wait };
    const error = await resume(runId, request).catch((refusal) => refusal);
    this.#own = error ?? "taken";
    await this.#check();
    if (!this.isOpen) return announce(this.#outcome.innerText);
    if (!error) return;
    this.#own = null; // The form shows it.
    throw error;
  }

  async #check() {
    const { checkpoint_id: runId, id } = this.interrupt;
    const turn = ++this.#checks;
    const state = await get(runPath(runId, "interrupts", id)).catch((error) =>
      error.status === 404 ? { status: "deleted" } : null,
    );
    // A reply that has been overtaken may be out of date, unless nothing can follow it.
    const counts = turn === this.#checks || state?.status !== "open";
    if (state && counts && !FINAL.includes(this.#state.status)) this.#state = state;
    this.#draw();
  }

  #draw() {
    const { node, isOpen } = this;
    const hadFocus = node.contains(document.activeElement);
    const closesNow = !isOpen && this.#outcome.hidden;
    // The cards below must not move, or a click that is meant for one would land on another.
    if (closesNow) node.style.height = `${node.getBoundingClientRect().height}px`;
    if (isOpen && !this.#outcome.hidden) this.#reopen();
    node.classList.toggle("closed", !isOpen);
    for (const input of node.querySelectorAll("input, textarea")) input.readOnly = !isOpen;
    this.#outcome.hidden = isOpen;
    if (isOpen) return;
    this.#describe();
    if (closesNow && hadFocus) this.#outcome.focus({ preventScroll: true });
  }

  /** A fleet's worker has refused a queued answer, after the request had stopped listening. */
  #reopen() {
    this.node.style.height = "";
    if (this.#own !== "taken") return;
    [this.#own, this.#wait] = [null, 60];
    const advice = "The run has refused your answer. Send it again to be told why.";
    fill(this.node.querySelector("form > .problem"), advice);
  }

  #describe() {
    const { status, answer, actor, at } = this.#state;
    const [done, consequence] = UNANSWERED[status] ?? this.#said(answer);
    const own = this.#own;
    const unnamed = own === "taken" ? "you" : own !== "sending" && "someone else";
    const by = status === "answered" && (actor ? visible(actor) : unnamed);
    const isUnused = own?.status === 422 || (own instanceof Error && status !== "answered");
    const refusal = isUnused ? "Your answer was not used." : own?.message;
    this.node.dataset.outcome = refusal ? "refused" : done.toLowerCase();
    fill(
      this.#outcome,
      h(
        "p",
        {},
        refusal && h("strong.problem", { role: "alert" }, refusal, " "),
        h("strong", {}, done, by && ` by ${by}`),
        at && h("span.faint", {}, " · ", moment(at)),
      ),
      h("p.cut", { title: consequence }, consequence),
    );
  }
}
