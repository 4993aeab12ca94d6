// Times, numbers and values, as a person reads them.

import { isRecord } from "./api.js";
import { h } from "./dom.js";

// Control characters, and those that hide or reorder text. They are shown escaped, so that a
// person sees exactly what they approve.
const UNSEEN =
  /[\0-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\u200b\u202a-\u202e\u2066-\u2069\u{e0000}-\u{e007f}]/gu;
const FOLDED_LENGTH = 20_000;
const NUMBERS = new Intl.NumberFormat();
const MOMENTS = new Intl.DateTimeFormat(undefined, { dateStyle: "medium", timeStyle: "medium" });

export const count = (number) => NUMBERS.format(number);
export const moment = (iso) => h("time", { datetime: iso }, MOMENTS.format(new Date(iso)));
export const tokens = (usage) => (usage ? usage.input_tokens + usage.output_tokens : 0);
export const inAndOut = (usage) =>
  tokens(usage) ? `${count(usage.input_tokens)} in, ${count(usage.output_tokens)} out` : null;

export function duration(ms) {
  if (ms < 1000) return `${Math.round(ms)} ms`;
  if (ms < 60_000) return `${(ms / 1000).toFixed(1)} s`;
  if (ms < 3_600_000) return `${(ms / 60_000).toFixed(1)} min`;
  return `${(ms / 3_600_000).toFixed(1)} h`;
}

export const visible = (text) =>
  text.replace(UNSEEN, (mark) => `\\u${mark.codePointAt(0).toString(16).padStart(4, "0")}`);

export const asText = (value) =>
  visible(typeof value === "string" ? value : JSON.stringify(value, null, 2));

/** A value in a box. A very long one is slow to lay out, so a button shows the rest. */
export function block(value) {
  const text = asText(value);
  const box = h(typeof value === "string" ? "pre.value.prose" : "pre.value", { tabindex: 0 });
  box.textContent = text.slice(0, FOLDED_LENGTH);
  if (text.length <= FOLDED_LENGTH) return box;
  const unfold = () => {
    box.textContent = text;
    box.focus();
    button.remove();
  };
  const label = `Show all ${count(text.length)} characters`;
  const button = h("button.quiet", { type: "button", onclick: unfold }, label);
  return h("div", {}, box, button);
}

export const failure = ({ type_name, message }) =>
  h("div.error", {}, block(`${type_name}: ${message}`));

/** Names and values side by side. Those without a value are left out. */
export function facts(pairs, kind = "facts") {
  const given = pairs.filter(([, value]) => value != null && value !== false);
  const pair = ([name, value]) => h("div", {}, h("dt", {}, visible(name)), h("dd", {}, value));
  return h(`dl.${kind}`, {}, given.map(pair));
}

const isMessage = (value) =>
  isRecord(value) &&
  ["system", "user", "assistant", "tool"].includes(value.role) &&
  (typeof value.text === "string" || Array.isArray(value.tool_calls));

/** A cited source. It comes from outside, so only a web address becomes a link. */
function citation({ url = "", title, file_id }) {
  const label = visible([title, url || file_id].filter(Boolean).join(" – "));
  const link = { href: url, target: "_blank", rel: "noopener noreferrer" };
  return h("div", {}, /^https?:\/\//i.test(url) ? h("a", link, label) : label);
}

/** The sources that a message cites, each once. */
export function sources({ citations }) {
  const cited = (citations ?? []).map((source) => [source.url || source.file_id, source]);
  return [...new Map(cited).values()].map(citation);
}

/** Only an image that the message itself holds is drawn, so nothing is fetched. */
export function attachment({ url, name, media_type }) {
  const label = visible(String(name || media_type));
  return /^data:image\/(png|jpeg|gif|webp);/.test(url)
    ? h("img", { src: url, alt: label })
    : h("p.faint", {}, `Attached: ${label}`);
}

/** A message's words, attachments, calls and sources, and any other value whole. */
export function content(value) {
  if (Array.isArray(value) && value.length === 1 && isMessage(value[0])) return content(value[0]);
  if (!isMessage(value)) return block(value);
  const calls = [...(value.hosted_calls ?? []), ...(value.tool_calls ?? [])].map((call) =>
    block(`${call.name}(${call.unparsed || JSON.stringify(call.arguments ?? {})})`),
  );
  const files = [value.attachments].flat().filter(isRecord).map(attachment);
  const whole = h("details", {}, h("summary", {}, "The whole message"), block(value));
  const words = value.text ? block(value.text) : null;
  return h("div.message", {}, words, files, sources(value), calls, whole);
}
