// Signs in, and shows the view that the address names.

import { get, remove } from "./lib/api.js";
import { showDialog } from "./lib/dom.js";
import { poll } from "./lib/poll.js";
import { compareView } from "./views/compare.js";
import { conversationView } from "./views/conversation.js";
import { conversationsView } from "./views/conversations.js";
import { inboxView } from "./views/inbox.js";
import { runView } from "./views/run.js";
import { runsView } from "./views/runs.js";
import { signInView } from "./views/sign_in.js";
import { openStartDialog } from "./views/start.js";

const element = (id) => document.getElementById(id);
let targets = null;
let leaving = new AbortController();
let session = null;
/** The dialog that was open when the session ended. */
let suspended = null;

function show(view) {
  leaving.abort();
  leaving = new AbortController();
  document.querySelectorAll("dialog").forEach((dialog) => dialog.close());
  document.querySelector("nav").hidden = !targets;
  const main = document.querySelector("main");
  main.replaceChildren(view(leaving.signal));
  const heading = main.querySelector("h1");
  document.title = `${heading.textContent} · Graphflow`;
  (main.querySelector("[autofocus]") ?? heading).focus();
}

function route() {
  if (!targets) return;
  const [, path, query] = location.hash.match(/^#?\/?([^?]*)(.*)/);
  const options = new URLSearchParams(query);
  const id = options.get("id") ?? "";
  // For each path, the section that it is in, and its view.
  const pages = new Map([
    ["runs", ["runs", (signal) => runsView(options, targets, signal)]],
    ["run", ["runs", (signal) => runView(id, targets, signal)]],
    ["compare", ["runs", (signal) => compareView(options, signal)]],
    ["conversations", ["conversations", (signal) => conversationsView(options, targets, signal)]],
    ["conversation", ["conversations", (signal) => conversationView(id, signal)]],
    ["inbox", ["inbox", inboxView]],
  ]);
  const lacksId = ["run", "conversation"].includes(path) && !id;
  const [section, view] = pages.get(lacksId ? `${path}s` : path) ?? pages.get("runs");
  for (const link of document.querySelectorAll(".top nav a")) {
    link.ariaCurrent = link.id === `to-${section}` ? "page" : null;
  }
  show(view);
}

async function enter() {
  const state = await get("sign-in");
  const served = state.staff ? (await get("targets")).targets : null;
  if (JSON.stringify(state) === JSON.stringify(session)) return; // The view may hold typed text.
  [session, targets] = [state, served];
  element("sign-out").hidden = !session.takes_token;
  if (targets) {
    route();
    if (suspended) showDialog(suspended);
    suspended = null;
  } else {
    suspended ??= document.querySelector("dialog[open]");
    show(() => signInView(session, enter));
  }
}

async function countInterrupts() {
  const { interrupts, next_cursor } = await get("interrupts", { limit: 50 });
  element("waiting").hidden = !interrupts.length;
  element("waiting").textContent = `${interrupts.length}${next_cursor ? "+" : ""}`;
}

addEventListener("hashchange", route);
addEventListener("signed-out", () => targets && enter());
element("new-run").addEventListener("click", () => openStartDialog(targets));
element("sign-out").addEventListener("click", () => remove("sign-in").then(enter));

poll(new AbortController().signal, async () => {
  if (!targets) await enter(); // Someone may have signed in in another tab.
  if (targets) await countInterrupts();
  return 5000;
});
