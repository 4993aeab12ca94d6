// Building the page. A string only ever becomes a text node, never markup.

import { refreshAll } from "./poll.js";

const STATUS_NAMES = { interrupted: "paused" };
let idCount = 0;
/** The dialogs and text boxes that may hold text that was not sent, by their `draft`. */
const unsent = new Map();

export const newId = () => `e${++idCount}`;

/** `h("a.small", { href, onclick }, "text")`. Children that are null or false are left out. */
export function h(tag, attributes = {}, ...children) {
  const [name, ...classes] = tag.split(".");
  const node = document.createElement(name);
  node.classList.add(...classes);
  for (const [key, value] of Object.entries(attributes)) {
    if (key.startsWith("on")) node.addEventListener(key.slice(2), value);
    else if (key === "style") Object.assign(node.style, value);
    else if (value != null && value !== false) node.setAttribute(key, value === true ? "" : value);
  }
  return fill(node, ...children);
}

export function fill(node, ...children) {
  node.replaceChildren(...children.flat().filter((child) => child != null && child !== false));
  return node;
}

/** Like `fill`, but only when `state` is new, so that a refresh keeps selections and the focus. */
export function redraw(node, state, draw) {
  const version = JSON.stringify(state);
  if (node.drawnFor === version) return;
  node.drawnFor = version;
  const focused = node.contains(document.activeElement) && document.activeElement;
  fill(node, draw());
  if (!focused) return;
  const { key } = focused.dataset;
  const same = [...node.querySelectorAll("[data-key]")].find((part) => part.dataset.key === key);
  (same ?? document.querySelector("h1")).focus({ preventScroll: true });
}

export const title = (text) => h("h1", { tabindex: -1 }, text);
export const statusName = (status) => STATUS_NAMES[status] ?? status;
export const badge = (status) => h("span.badge", { "data-status": status }, statusName(status));
export const announce = (text) => fill(document.getElementById("announcement"), text);

export const empty = (headline, hint) =>
  h("div.empty", {}, h("strong", {}, headline), h("p", {}, hint));

export const panel = (name, tools, ...children) =>
  h(
    "section.panel",
    { "aria-label": name },
    h("header", {}, h("h2", {}, name), tools),
    ...children,
  );

export function table(heads, rows) {
  const head = h("tr", {}, heads.map((name) => h("th", { scope: "col" }, name)));
  const body = rows.map((cells) => h("tr", {}, cells.map((cell) => h("td", {}, cell))));
  return h("table", {}, h("thead", {}, head), h("tbody", {}, body));
}

/** An input under its label, and above any hint. */
export function labelled(label, input, hint) {
  input.id ||= newId();
  return h("div.field", {}, h("label", { for: input.id }, label), input, hint);
}

/** A text box that starts with what the last one of this `draft` had, so a link loses no text. */
export function draftBox(draft, attributes) {
  const keep = () => unsent.set(draft, box);
  const box = h("textarea", { ...attributes, oninput: keep }, unsent.get(draft)?.value);
  if (box.value) keep();
  return box;
}

/** A form that calls `submit(button)`, one call at a time, and shows what that throws. */
export function form(submit, fields, ...buttons) {
  const problem = h("p.problem", { role: "alert" });
  const node = h("form", {}, fields, problem, h("div.buttons", {}, buttons));
  node.addEventListener("submit", async (event) => {
    event.preventDefault();
    if (node.ariaBusy) return;
    node.ariaBusy = "true";
    fill(problem);
    try {
      await submit(event.submitter);
    } catch (error) {
      fill(problem, error.message);
    }
    node.ariaBusy = null;
    refreshAll();
  });
  // The second click of a double click may land on a card that has only just appeared.
  node.addEventListener("click", (event) => {
    if (event.detail > 1 && event.target.matches("button")) event.preventDefault();
  });
  node.addEventListener("keydown", (event) => {
    const sends = event.key === "Enter" && (event.ctrlKey || event.metaKey);
    if (sends && event.target.matches("textarea")) node.requestSubmit();
  });
  return node;
}

/**
 * Show a form over the page, until `submit` succeeds or it is dismissed. With a `draft`, which names
 * what the form is for, a dismissed one comes back the next time, with all that was typed.
 */
export function openDialog(name, fields, verb, submit, draft = null) {
  const dialog = unsent.get(draft) ?? newDialog(name, fields, verb, submit, draft);
  showDialog(dialog);
  return dialog;
}

export function showDialog(dialog) {
  document.body.append(dialog);
  dialog.showModal();
}

function newDialog(name, fields, verb, submit, draft) {
  const dialog = h("dialog", {
    "aria-label": name,
    oninput: () => draft !== null && unsent.set(draft, dialog),
    onclose: () => dialog.open || dialog.remove(), // It may have been opened again already.
  });
  const send = async () => {
    await submit();
    unsent.delete(draft);
    dialog.close();
  };
  const dismiss = h("button", { type: "button", onclick: () => dialog.close() }, "Close");
  const buttons = [h("button.primary", {}, verb), dismiss];
  return fill(dialog, h("h2", {}, name), form(send, fields, ...buttons));
}
