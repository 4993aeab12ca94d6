// One turn of a conversation: its run, and what was said in it.

import { badge, h } from "../lib/dom.js";
import { asText, attachment, block, failure, moment, sources, visible } from "../lib/format.js";
import { toRun } from "../lib/links.js";
import { rating, RATING_LABEL } from "../lib/ratings.js";

const UNFINISHED = ["queued", "running", "interrupted", "crashed"];
const ENDINGS = { cancelled: "stopped here", length: "cut off", content_filter: "filtered" };
const FOR_STAFF = "graphflow.for_staff";

export const isOpen = (turn) => UNFINISHED.includes(turn.run?.status);

export function turnParts({ position, run, stopped, messages, error }) {
  const status = run?.status ?? (stopped ? "stopped" : "completed");
  const header = h(
    "header",
    {},
    h("h2", {}, `Turn ${position + 1}`),
    status !== "completed" && badge(status),
    rating(run?.labels[RATING_LABEL]),
    run?.labels.sent_by && h("span.tag", {}, `sent by ${visible(run.labels.sent_by)}`),
    run ? [moment(run.created_at), toRun(run.checkpoint_id)] : h("span", {}, "No run to show"),
  );
  // A resumed turn writes its stopped reply anew.
  const isOutdated = ({ finish_reason: ending }) => ending === "cancelled" && isOpen({ run });
  const current = messages.filter((message) => !isOutdated(message));
  return [header, ...messageParts(current), error && failure(error)];
}

/** A tool's result is shown with its call. Models reuse calls' ids, so that is the latest. */
function messageParts(messages) {
  const [parts, waiting] = [[], new Map()];
  for (const message of messages) {
    const call = message.role === "tool" && waiting.get(message.tool_call_id);
    if (call) {
      call.result = message;
      waiting.delete(message.tool_call_id);
      continue;
    }
    if (message.text || message.attachments?.length) parts.push({ message });
    for (const call of message.tool_calls ?? []) {
      parts.push({ call });
      waiting.set(call.id, parts.at(-1));
    }
  }
  return parts.map(({ message, call, result }) => (call ? toolCall(call, result) : said(message)));
}

function said(message) {
  const { role, name, text, attachments = [], finish_reason: ending, metadata = {} } = message;
  const tags = [ENDINGS[ending], FOR_STAFF in metadata && "for staff only"].filter(Boolean);
  return h(
    "div.said",
    { "data-role": role },
    h("small", {}, visible(name || role), tags.map((tag) => h("span.tag", {}, tag))),
    text ? block(text) : null,
    attachments.map(attachment),
    sources(message),
  );
}

function toolCall({ name, unparsed, arguments: given = {} }, result) {
  const status = result ? (result.is_error ? "failed" : "completed") : "waiting";
  const summary = h(
    "summary",
    {},
    h("span.mark"),
    h("strong", {}, visible(name)),
    h("span.code.cut", {}, asText(unparsed || JSON.stringify(given)).slice(0, 200)),
  );
  return h(
    "details.call",
    { "data-status": status, open: status === "failed" },
    summary,
    h("small", {}, "Arguments"),
    block(unparsed || given),
    h("small", {}, result ? (result.is_error ? "Error" : "Result") : "It has no result yet."),
    result && block(result.text ?? ""),
    (result?.attachments ?? []).map(attachment),
  );
}
