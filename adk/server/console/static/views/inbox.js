import { pauseList } from "../answers/pause.js";
import { gather } from "../lib/api.js";
import { empty, h, title } from "../lib/dom.js";
import { poll, refreshAll } from "../lib/poll.js";

const PAGE = 25;

export function inboxView(signal) {
  const pauses = pauseList({ withRun: true });
  const hint = "Approvals and questions appear here as runs pause.";
  const nothing = h("div.panel", { hidden: true }, empty("Nothing waits for you", hint));
  let wanted = PAGE;
  const showMore = () => {
    wanted += PAGE;
    refreshAll();
  };
  const older = h("button", { hidden: true, onclick: showMore }, "Show older pauses");

  poll(signal, async () => {
    const { items, more } = await gather("interrupts", { limit: PAGE }, wanted);
    pauses.show(items);
    nothing.hidden = items.length > 0;
    older.hidden = !more;
    return 2000;
  });
  return h("div.view.narrow", {}, h("div.heading", {}, title("Inbox")), pauses.node, nothing, older);
}
