import { interruptList } from "../answers/interrupts.js";
import { gather } from "../lib/api.js";
import { empty, h, title } from "../lib/dom.js";
import { poll, refreshAll } from "../lib/poll.js";

const PAGE = 25;

export function inboxView(signal) {
  const interrupts = interruptList({ withRun: true });
  const hint = "Approvals and requests for input appear here as runs pause.";
  const nothing = h("div.panel", { hidden: true }, empty("Nothing waits for you", hint));
  let wanted = PAGE;
  const showMore = () => {
    wanted += PAGE;
    refreshAll();
  };
  const older = h("button", { hidden: true, onclick: showMore }, "Show older interrupts");

  poll(signal, async () => {
    const { items, more } = await gather("interrupts", { limit: PAGE }, wanted);
    await interrupts.show(items);
    nothing.hidden = items.length > 0;
    older.hidden = !more;
    return 2000;
  });
  const heading = h("div.heading", {}, title("Inbox"));
  return h("div.view.narrow", {}, heading, interrupts.node, nothing, older);
}
