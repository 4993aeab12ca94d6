// Links between the console's pages. All that a page shows is named in its address.

import { queryOf } from "./api.js";
import { h } from "./dom.js";
import { visible } from "./format.js";
import { RATING_LABEL } from "./ratings.js";

export const pageLink = (path, query = {}) => `#/${path}?${queryOf(query)}`.replace(/\?$/, "");
export const runLink = (id) => pageLink("run", { id });

const named = (tag, href, text) => h(tag, { href, title: text, "data-key": href }, visible(text));

export const toRun = (id) => named("a.code", runLink(id), id);
export const toConversation = (id) => named("a.code", pageLink("conversation", { id }), id);

/** A user's name, which leads to their runs or conversations. */
export const toUser = (user, list = "runs") => named("a", pageLink(list, { user }), user);

/** A run's labels. Each leads to the runs that have it. */
export function toLabels(labels, linkTo = (label) => pageLink("runs", { label })) {
  const own = Object.entries(labels).filter(([name]) => name !== RATING_LABEL);
  const pairs = own.map((pair) => pair.join("="));
  const links = pairs.toSorted().map((label) => named("a.label", linkTo(label), label));
  return links.length ? h("span.labels", {}, links) : null;
}
