// The filter of a list. It lives in the page's address, under the names that the routes take.

import { h, labelled } from "../lib/dom.js";
import { visible } from "../lib/format.js";
import { pageLink } from "../lib/links.js";

export class Filter {
  #path;

  constructor(path, options) {
    this.#path = path;
    const { label, ...single } = Object.fromEntries(options);
    this.query = { ...single, label: options.getAll("label") };
  }

  get isEmpty() {
    return this.link() === pageLink(this.#path);
  }

  /** The address of this list with some filters changed. It starts at the first page. */
  link(changes = {}) {
    return pageLink(this.#path, { ...this.query, cursor: null, ...changes });
  }

  /** The labels, with this one in place of any of its name. A run has one value for each. */
  labelsWith(added) {
    const nameOf = (label) => label.split("=")[0];
    return [...this.query.label.filter((label) => nameOf(label) !== nameOf(added)), added];
  }

  /** A form with these fields. Each is made by one of the functions below. */
  form(fields, chips = []) {
    const parts = fields.map((field) => field(this));
    const onsubmit = (event) => {
      event.preventDefault();
      const changed = parts.filter(({ input }) => input.value !== input.dataset.initial);
      const changes = changed.map(({ name, input, read }) => [name, read(input.value.trim())]);
      location.hash = this.link(Object.fromEntries(changes));
    };
    for (const { input } of parts) input.dataset.initial = input.value;
    const inputs = parts.map(({ label, input }) => labelled(label, input));
    const clear = !this.isEmpty && h("a", { href: pageLink(this.#path) }, "Clear");
    const buttons = h("div.buttons", {}, h("button", {}, "Find"), clear, chips);
    return h("form.panel.finder", { role: "search", onsubmit }, inputs, buttons);
  }

  /** A filter that is in force, and a link that takes it away. */
  chip(text, changes) {
    const link = { href: this.link(changes), "aria-label": `Remove the filter ${visible(text)}` };
    return h("a.label", link, visible(text), " ×");
  }
}

export const textField = (name, label, placeholder) => (filter) => ({
  name,
  label,
  input: h("input", { value: filter.query[name], placeholder, spellcheck: "false" }),
  read: (text) => text || null,
});

export const choiceField = (name, label, choices) => (filter) => {
  const chosen = filter.query[name];
  const option = (value) => h("option", { value, selected: value === chosen }, visible(value));
  const values = new Set([...choices, chosen].filter(Boolean));
  const input = h("select", {}, h("option", { value: "" }, "Any"), [...values].map(option));
  return { name, label, input, read: (text) => text || null };
};

export const targetField = (targets) =>
  choiceField("target", "Target", targets.map(({ name }) => name));

/** It adds a label to those in force, which are shown as chips. */
export const labelField = (filter) => ({
  name: "label",
  label: "Label",
  input: h("input", { placeholder: "name=value", pattern: "\\s*[^=]+=.*", title: "name=value" }),
  read: (text) => filter.labelsWith(text),
});

/** It is typed in local time. The address has it in UTC, so a link means the same to everyone. */
export const timeField = (name, label) => (filter) => {
  const time = new Date(filter.query[name]);
  const local = new Date(time - time.getTimezoneOffset() * 60_000);
  const value = local.toJSON()?.slice(0, 16);
  const input = h("input", { type: "datetime-local", value, max: "9999-12-31T00:00" });
  return { name, label, input, read: (text) => new Date(text).toJSON() };
};
