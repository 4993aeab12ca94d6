// One page of a list, kept up to date. A later page is named by its cursor, so new items never
// move an older one onto another page.

import { get, isRefusal } from "../lib/api.js";
import { empty, h, redraw } from "../lib/dom.js";
import { poll } from "../lib/poll.js";

/** `path` is the route, `draw` makes a table of its items, and `hint` says how to get some. */
export function listing(path, filter, signal, { draw, hint }) {
  // Back returns to a list that is still empty, so the browser cannot restore its position.
  const onclick = () => history.replaceState({ top: scrollY }, "");
  const node = h("div.panel.listing", { onclick });
  let position = history.state ?? { top: 0 };

  function drawPage({ [path]: items, next_cursor: next, refusal }) {
    if (refusal) return empty("This filter cannot be used", refusal);
    const { cursor } = filter.query;
    const turn = (name, to) => h("a", { href: filter.link({ cursor: to }), "data-key": name }, name);
    const links = [cursor && turn("Newest", null), next && turn("Older", next)].filter(Boolean);
    const nothing =
      filter.isEmpty && !cursor
        ? empty(`No ${path} yet`, hint)
        : empty(`No ${path} match`, "Change the filter, or clear it.");
    return [
      items.length ? draw(items) : nothing,
      links.length > 0 && h("nav.pages", { "aria-label": "Pages" }, links),
    ];
  }

  poll(signal, async () => {
    const page = await get(path, filter.query).catch((error) => {
      if (!isRefusal(error)) throw error;
      return { refusal: error.message };
    });
    redraw(node, page, () => drawPage(page));
    if (position && !signal.aborted) scrollTo(position);
    position = null;
    return 2000;
  });
  return node;
}
