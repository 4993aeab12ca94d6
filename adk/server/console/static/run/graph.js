// The target's graph, with the state of each node in this run. The server lays it out.

import { h, panel, redraw } from "../lib/dom.js";
import { count, duration, visible } from "../lib/format.js";
import { loadTags, slowPaths } from "./totals.js";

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

  function show(target, nodes, tree, run) {
    latest = [target, nodes, tree, run];
    const outline = opened.at(-1)?.inner ?? target?.graph;
    const layout = opened.reduce((outer, { name }) => outer?.inner[name], target?.layout);
    node.hidden = !layout;
    if (node.hidden) return;
    up.hidden = !opened.length;
    up.textContent = `← Back out of ${visible(opened.at(-1)?.name ?? "")}`;
    const prefix = [tree.rows[0].path, ...opened.map(({ step }) => step)].join("/");
    const byPath = new Map(nodes.map((totals) => [totals.path, totals]));
    const totalsOf = ({ step }) => (step ? byPath.get(`${prefix}/${step}`) : null);
    const graphStatus = opened.length ? byPath.get(prefix)?.status : run.status;
    const statusOf = (graphNode) => {
      if (graphNode.kind === "start") return graphStatus && "completed";
      if (graphNode.kind === "end") return graphStatus === "completed" && graphStatus;
      const status = totalsOf(graphNode)?.status;
      return status === "waiting" && run.status === "cancelled" ? "cancelled" : status;
    };
    const slow = slowPaths(tree);
    const box = (graphNode, index) => {
      const { name, step } = graphNode;
      const status = statusOf(graphNode);
      const attributes = { "data-status": status, style: placeOf(layout.nodes[index]) };
      if (!step) return h("span.node.plain", attributes, h("span.cut", {}, visible(name)));
      const opens = graphNode.inner && layout.inner[name];
      const pick = () => (opens ? go([...opened, graphNode]) : onPick(`${prefix}/${step}`));
      Object.assign(attributes, { onclick: pick, "data-key": name, title: name });
      return h("button.node", attributes, label(name, opens, status, totalsOf(graphNode), slow));
    };
    redraw(inside, [prefix, graphStatus, outline.nodes.map(totalsOf), slow], () => {
      const reached = new Set(outline.nodes.filter(statusOf).map(({ name }) => name));
      const style = { width: `${layout.width}px`, height: `${layout.height}px` };
      const lines = edges(outline.edges, layout.lines, reached);
      return h("div.sheet", { style }, lines, outline.nodes.map(box));
    });
  }
  return { node, show };
}

const placeOf = ({ x, y, width, height }) => ({
  left: `${x}px`,
  top: `${y}px`,
  width: `${width}px`,
  height: `${height}px`,
});

function label(name, opens, status, totals, slow) {
  const rounds = totals?.count > 1 ? `${count(totals.count)} times, ` : "";
  const state = status === "completed" ? rounds + duration(totals.total_ms) : (status ?? "not run");
  return [
    h(
      "span.name",
      {},
      h("span.mark", { role: "img", "aria-label": status ?? "not run" }),
      h("span.cut", {}, visible(name)),
      opens && h("span.faint", { "aria-label": "opens a graph" }, "›"),
    ),
    h("span.state.cut", {}, state),
    totals && loadTags(totals, slow),
  ];
}

function edges(outlined, lines, reached) {
  const head = { id: "head", viewBox: "0 0 8 8", refX: 8, refY: 4, orient: "auto-start-reverse" };
  const tip = svg("path", { d: "M0,0 8,4 0,8z" });
  const paths = lines.map(({ edge: index, path, both_ways: bothWays }) => {
    const edge = outlined[index];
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
