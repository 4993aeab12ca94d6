// The list of steps. Only the rows in sight exist, so its length costs nothing.

import { isWithin, leafOf, stepName, withoutRoot } from "../lib/address.js";
import { fill, h, newId, panel } from "../lib/dom.js";
import { count, duration, tokens } from "../lib/format.js";
import { kindName } from "./steps.js";

const ROW_HEIGHT = 30;
const ROWS_DRAWN = 40;
const ROWS_ABOVE = 8;
const MOVES = { ArrowDown: 1, ArrowUp: -1, PageDown: 12, PageUp: -12, End: 1e9, Home: -1e9 };

export function timelinePanel(onSelect) {
  const prefix = newId();
  const search = h("input", { type: "search", placeholder: "Filter", "aria-label": "Filter" });
  const order = h("select", { "aria-label": "Order" }, ["In order", "Slowest first"].map(option));
  const chip = h("button.chip", { hidden: true, onclick: () => narrowTo(null) });
  const canvas = h("div.canvas", { role: "presentation" });
  const list = h("div.steps", { role: "listbox", tabindex: 0, "aria-label": "Steps" }, canvas);
  const columns = ["Step", "Kind", "", "Time", "Tokens"].map((name) => h("span", {}, name));
  const head = h("div.step.head", { "aria-hidden": "true" }, columns);
  const node = panel("Timeline", h("div.tools", {}, chip, search, order), head, list);
  let [tree, rows, within, selected] = [null, [], null, null];

  const position = () => rows.findIndex((row) => row.step.address === selected);
  const isFlat = () => Boolean(search.value || order.selectedIndex || within);

  function arrange() {
    if (!tree) return;
    const wanted = search.value.trim().toLowerCase();
    const source = order.selectedIndex ? tree.leaves.toSorted((a, b) => b.own - a.own) : tree.rows;
    rows = source.filter(
      (row) =>
        (!within || isWithin(row.path, within)) &&
        (!wanted || stepName(row.step.address).toLowerCase().includes(wanted)),
    );
    canvas.style.height = `${Math.max(rows.length, 1) * ROW_HEIGHT}px`;
    paint();
  }

  function paint() {
    const first = Math.max(Math.floor(list.scrollTop / ROW_HEIGHT) - ROWS_ABOVE, 0);
    const drawn = rows.slice(first, first + ROWS_DRAWN).map((row, at) => {
      const index = first + at;
      const attributes = {
        id: `${prefix}-${index}`,
        role: "option",
        "aria-selected": String(row.step.address === selected),
        "aria-posinset": index + 1,
        "aria-setsize": rows.length,
        "data-status": row.status,
        "data-slow": row.slow,
        style: { top: `${index * ROW_HEIGHT}px` },
        // Not onclick: a row may be replaced between the press and the release.
        onpointerdown: () => select(index),
      };
      return h("div.step", attributes, cells(row, tree.working, isFlat()));
    });
    fill(canvas, rows.length ? drawn : h("p.faint", {}, "No step matches."));
    list.setAttribute("aria-activedescendant", `${prefix}-${position()}`);
  }

  function select(index) {
    const at = Math.min(Math.max(index, 0), rows.length - 1);
    if (at < 0) return;
    const top = at * ROW_HEIGHT;
    list.scrollTop = Math.min(Math.max(list.scrollTop, top + ROW_HEIGHT - list.clientHeight), top);
    selected = rows[at].step.address;
    onSelect(rows[at]);
    paint();
    list.focus({ preventScroll: true, focusVisible: false });
  }

  function rearrange() {
    list.scrollTop = 0;
    arrange();
  }

  /** Show only the steps of one node, or all of them again for null. */
  function narrowTo(path) {
    within = path;
    chip.hidden = !path;
    fill(chip, `${stepName(leafOf(path ?? ""))} ✕`).ariaLabel = "Show all steps";
    rearrange();
    select(0);
    node.scrollIntoView({ block: "nearest" });
  }

  function show(latest) {
    const atTheEnd = list.scrollTop + list.clientHeight >= list.scrollHeight - ROW_HEIGHT;
    const follows = atTheEnd && latest.rows[0].status === "running" && !selected && !isFlat();
    tree = latest;
    arrange();
    if (follows) list.scrollTop = list.scrollHeight;
    onSelect(tree.rows.find((row) => row.step.address === selected));
  }

  list.addEventListener("scroll", paint);
  list.addEventListener("keydown", (event) => {
    if (!(event.key in MOVES)) return;
    event.preventDefault();
    select(position() + MOVES[event.key]);
    canvas.querySelector('[aria-selected="true"]')?.scrollIntoView({ block: "nearest" });
  });
  search.addEventListener("input", rearrange);
  order.addEventListener("change", rearrange);
  return { node, show, narrowTo };
}

const option = (name) => h("option", {}, name);

function cells(row, working, flat) {
  const { address, kind, usage, retries } = row.step;
  const share = (ms) => `${(100 * ms) / (working || 1)}%`;
  const name = stepName(flat ? withoutRoot(address) : row.name);
  const bar = { style: { left: share(row.from), width: share(row.to - row.from) } };
  return [
    h(
      "span.name",
      { style: { paddingLeft: `${flat ? 0 : Math.min(row.depth, 8) * 14}px` }, title: name },
      h("span.mark", { role: "img", "aria-label": row.status }),
      h("span.cut", {}, name),
      retries > 0 && h("span.tag", {}, `${retries} ${retries > 1 ? "retries" : "retry"}`),
      row.step.fell_back && h("span.tag", {}, "fell back"),
      ["cancelled", "crashed"].includes(row.status) && h("span.tag", {}, "cut off"),
      row.slow && h("span.tag.hot", {}, "slow"),
    ),
    h("span.faint", {}, kindName(kind)),
    h("span.track", {}, h(row.hasWorkBelow ? "span.bar.outer" : "span.bar", bar)),
    h("span", {}, row.ms == null ? "" : duration(row.ms)),
    h("span.faint", {}, tokens(usage) ? count(tokens(usage)) : ""),
  ];
}
