import { Filter, targetField, textField, timeField } from "../find/filters.js";
import { listing } from "../find/listing.js";
import { h, table, title } from "../lib/dom.js";
import { moment, visible } from "../lib/format.js";
import { toConversation } from "../lib/links.js";

export function conversationsView(options, targets, signal) {
  const filter = new Filter("conversations", options);
  const finder = filter.form([
    textField("id_contains", "Id", "Any part of it"),
    targetField(targets),
    textField("user", "User"),
    timeField("since", "Last active since"),
    timeField("before", "Last active before"),
  ]);
  const row = ({ user, ...conversation }) => [
    toConversation(conversation.conversation_id),
    user && h("a", { href: filter.link({ user }) }, visible(user)),
    visible(conversation.targets.join(", ")),
    moment(conversation.updated_at),
  ];
  const list = listing("conversations", filter, signal, {
    draw: (found) => table(["Conversation", "User", "Targets", "Last active"], found.map(row)),
    hint: "A run with a conversation id begins one.",
  });
  return h("div.view", {}, h("div.heading", {}, title("Conversations")), finder, list);
}
