// The target's graph, with the state of each node in this run.

import { h, panel, redraw } from "../lib/dom.js";
import { count, duration, visible } from "../lib/format.js";
import { layOut } from "./layout.js";
import { heat, slowPaths } from "./totals.js";

const MAX_NODES = 200;

export function graphPanel(onPick) {
  const inside = h("div.graph");
  const up = h("button.quiet", { hidden: true, onclick: () => go(opened.slice(0, -1)) });
  const node = panel("Graph", up, inside);
  let [opened, latest] = [[], []]; // The nested graphs that have been opened, outermost first.
  node.hidden = true;

  function go(nested) {
    opened = nested;
    show(...latest);
    inside.querySelector("button")?.focus();
  }

  function show(top, nodes, tree, run) {
    latest = [top, nodes, tree, run];
    const outline = opened.at(-1)?.inner ?? top;
    node.hidden = !outline || outline.nodes.length > MAX_NODES;
    if (node.hidden) return;
    up.hidden = !opened.length;
    up.textContent = `← Back out of ${visible(opened.at(-1)?.name ?? "")}`;
    const prefix = [tree.rows[0].path, ...opened.map((each) => each.step)].join("/");
    const byPath = new Map(nodes.map((totals) => [totals.path, totals]));
    const totalsOf = (each) => (each.step ? byPath.get(`${prefix}/${each.step}`) : null);
    const whole = opened.length ? byPath.get(prefix)?.status : run.status;
    const statusOf = (each) => {
      if (each.kind === "start") return whole && "completed";
      if (each.kind === "end") return whole === "completed" && whole;
      const status = totalsOf(each)?.status;
      return status === "waiting" && run.status === "cancelled" ? "cancelled" : status;
    };
    const slow = slowPaths(tree);
    const box = (cell) => {
      const [each, totals] = [cell.node, totalsOf(cell.node)];
      const attributes = { "data-status": statusOf(each), style: placeOf(cell) };
      if (!each.step) return h("span.node.plain", attributes, h("span.cut", {}, visible(each.name)));
      const pick = () => (each.inner ? go([...opened, each]) : onPick(`${prefix}/${each.step}`));
      Object.assign(attributes, { onclick: pick, "data-key": each.name, title: each.name });
      return h("button.node", attributes, label(each, statusOf(each), totals, slow));
    };
    redraw(inside, [prefix, whole, outline.nodes.map(totalsOf), slow], () => {
      const { width, height, cells, lines } = layOut(outline);
      const reached = new Set(outline.nodes.filter(statusOf).map((each) => each.name));
      const style = { width: `${width}px`, height: `${height}px` };
      return h("div.sheet", { style }, edges(lines, reached), cells.map(box));
    });
  }
  return { node, show };
}

const placeOf = ({ x, y, width, height }) => ({
  left: `${x - width / 2}px`,
  top: `${y - height / 2}px`,
  width: `${width}px`,
  height: `${height}px`,
});

function label(node, status, totals, slow) {
  const rounds = totals?.count > 1 ? `${count(totals.count)} times, ` : "";
  const state = status === "completed" ? rounds + duration(totals.total_ms) : (status ?? "not run");
  return [
    h(
      "span.name",
      {},
      h("span.mark", { role: "img", "aria-label": status ?? "not run" }),
      h("span.cut", {}, visible(node.name)),
      node.inner && h("span.faint", { "aria-label": "opens a graph" }, "›"),
    ),
    h("span.state.cut", {}, state),
    totals && heat(totals, slow),
  ];
}

function edges(lines, reached) {
  const head = { id: "head", viewBox: "0 0 8 8", refX: 8, refY: 4, orient: "auto-start-reverse" };
  const tip = svg("path", { d: "M0,0 8,4 0,8z" });
  const paths = lines.map(({ edge, path, bothWays }) => {
    const lit = reached.has(edge.source) && reached.has(edge.target);
    const ends = { "marker-end": "url(#head)", "marker-start": bothWays ? "url(#head)" : "none" };
    const attributes = { d: path, class: `${edge.pick} ${lit ? "lit" : ""}`, ...ends };
    return svg("path", attributes, svg("title", {}, edge.type ?? ""));
  });
  const marker = svg("marker", { ...head, markerWidth: 5, markerHeight: 5 }, tip);
  return svg("svg", { "aria-hidden": "true" }, marker, ...paths);
}

function svg(name, attributes, ...children) {
  const node = document.createElementNS("http://www.w3.org/2000/svg", name);
  for (const [key, value] of Object.entries(attributes)) node.setAttribute(key, value);
  node.append(...children);
  return node;
}
