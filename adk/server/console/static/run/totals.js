// The steps that ran most often and took longest, each summed over its rounds.

import { isWithin, shortName } from "../lib/address.js";
import { h, panel, redraw, table } from "../lib/dom.js";
import { count, duration, tokens } from "../lib/format.js";
import { isBusy } from "./steps.js";

const SHOWN = 6;
const COLUMNS = ["Step", "Count", "Total", "Longest", "Tokens"];

export function totalsPanel(onPick) {
  const inside = h("div.totals");
  const node = panel("Where the time went", null, inside);
  node.hidden = true;

  function row(totals, slow) {
    const pick = { onclick: () => onPick(totals.path), "data-key": totals.path };
    const name = h("button.link.cut", pick, shortName(totals.path));
    return [
      h("span.name", {}, name, loadTags(totals, slow)),
      count(totals.count),
      duration(totals.total_ms),
      duration(totals.max_ms),
      tokens(totals.usage) ? count(tokens(totals.usage)) : "",
    ];
  }

  function show(nodes, tree) {
    // A step's own time leaves out that of its children, which have their own rows.
    const times = new Map();
    for (const { path, own } of tree.leaves) {
      const { total_ms = 0, max_ms = 0 } = times.get(path) ?? {};
      times.set(path, { total_ms: total_ms + own, max_ms: Math.max(max_ms, own) });
    }
    const slow = slowPaths(tree);
    const ranked = nodes
      .filter(({ path }) => times.has(path))
      .map((totals) => ({ ...totals, ...times.get(totals.path) }));
    ranked.sort((a, b) => b.total_ms - a.total_ms || b.count - a.count);
    const shown = ranked.slice(0, SHOWN);
    shown.push(...ranked.slice(SHOWN).filter(isBusy).slice(0, SHOWN));
    node.hidden = shown.length < 2 && !shown.some(isBusy);
    redraw(inside, [shown, slow], () => table(COLUMNS, shown.map((totals) => row(totals, slow))));
  }
  return { node, show };
}

export const slowPaths = (tree) => [
  ...new Set(tree.leaves.filter((leaf) => leaf.slow).map((leaf) => leaf.path)),
];

/** The tags of a node that is busy, or has a slow step in it. */
export const loadTags = (totals, slow) =>
  h(
    "span.tags",
    {},
    isBusy(totals) && h("span.tag.hot", {}, "busy"),
    slow.some((path) => isWithin(path, totals.path)) && h("span.tag.hot", {}, "slow"),
  );
