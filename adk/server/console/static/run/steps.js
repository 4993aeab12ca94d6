// A run's steps: fetched as they are added, and put in the order in which a person reads them.

import { get, runPath } from "../lib/api.js";

const PAGE = 1000;
const PAUSES = ["input", "approval", "unknown_outcome", "timer", "event"];
const KIND_NAMES = { reply: "model", result: "tool", unknown_outcome: "outcome" };
const SLOW = { ms: 100, timesTheMedian: 3 };
const BUSY_COUNT = 10;

export const kindName = (kind) => KIND_NAMES[kind] ?? kind;
export const isBusy = (totals) => totals.count >= BUSY_COUNT;
export const isWithin = (path, above) => path === above || path.startsWith(`${above}/`);

export class Steps {
  #id;
  #stored = [];
  #running = [];

  constructor(id) {
    this.#id = id;
  }

  /** Fetch what is new. `onPage` is called whenever there are more pages to come. */
  async fetch(onPage, signal) {
    // Open pauses, and the failures at the end, may be gone by now. All before them stays.
    let offset = this.#stored.findIndex((step) => step.status === "waiting");
    if (offset < 0) offset = this.#stored.findLastIndex((step) => step.status !== "failed") + 1;
    for (let total = null; !signal.aborted; onPage()) {
      const page = await get(runPath(this.#id, "steps"), { offset, limit: PAGE });
      this.#stored.splice(offset, Infinity, ...page.steps);
      this.#running = page.running;
      offset += PAGE;
      total ??= page.total; // A run may grow faster than its pages are read.
      if (offset >= total) return;
    }
  }

  /** A row for each step, parents first, and figures for the whole run. */
  tree(run) {
    const steps = [...this.#stored, ...(run.status === "running" ? this.#running : [])];
    const address = steps[0]?.address.split("/")[0] ?? run.target;
    // The run's own step is stored only once it has ended.
    const whole = { address, kind: "run", status: run.status, started_at: run.created_at };
    const rows = new Map([whole, ...steps].map((step) => [step.address, rowOf(step)]));
    const root = rows.get(address);
    for (const row of rows.values()) if (row !== root) adopt(row, rows);
    span(root);
    const ordered = [...inOrder(root, 0)];
    const leaves = ordered.filter((row) => row.works && !row.children.length);
    const times = leaves.map((row) => row.ms).sort((a, b) => a - b);
    const limit = Math.max(SLOW.ms, SLOW.timesTheMedian * times[(times.length - 1) >> 1]);
    for (const row of leaves) row.slow = row.ms >= limit;
    const clock = workingClock(leaves);
    for (const row of ordered) [row.from, row.to] = [clock(row.start), clock(row.end)];
    return {
      rows: ordered,
      leaves,
      working: clock(Infinity),
      retries: steps.reduce((sum, step) => sum + (step.retries ?? 0), 0),
    };
  }
}

function rowOf(step) {
  const start = Date.parse(step.started_at);
  const ms = step.duration_ms ?? (step.status === "running" ? Math.max(Date.now() - start, 0) : null);
  return {
    step,
    path: step.address.replace(/#\d+/g, ""),
    name: step.address,
    // A tool that fails gives the model an error result, so its step is stored as completed.
    status: step.kind === "result" && step.output?.is_error ? "failed" : step.status,
    works: ms != null && !PAUSES.includes(step.kind),
    ms,
    start,
    end: start + (ms ?? 0),
    children: [],
  };
}

/** Groups and paused steps have no row, so a row goes beneath its nearest ancestor that has. */
function adopt(row, rows) {
  const { address } = row.step;
  let cut = address.lastIndexOf("/");
  while (cut > 0 && !rows.has(address.slice(0, cut))) cut = address.lastIndexOf("/", cut - 1);
  rows.get(address.slice(0, cut))?.children.push(row);
  row.name = address.slice(cut + 1);
}

/** A step that was resumed began before the time that is stored for it. */
function span(row) {
  for (const child of row.children) {
    span(child);
    row.start = Math.min(row.start, child.start);
    row.end = Math.max(row.end, child.end);
  }
  row.children.sort((a, b) => a.start - b.start);
}

function* inOrder(row, depth) {
  row.depth = depth;
  yield row;
  for (const child of row.children) yield* inOrder(child, depth + 1);
}

/** A clock that stands still while no step works, so that a day's pause does not dwarf the rest. */
function workingClock(leaves) {
  const stretches = [];
  for (const { start, end } of leaves.toSorted((a, b) => a.start - b.start)) {
    const last = stretches.at(-1);
    if (last && start <= last.end) last.end = Math.max(last.end, end);
    else stretches.push({ start, end, before: last ? last.before + last.end - last.start : 0 });
  }
  return (time) => {
    let [low, high] = [0, stretches.length];
    while (low < high) {
      const middle = (low + high) >> 1;
      if (stretches[middle].start <= time) low = middle + 1;
      else high = middle;
    }
    const stretch = stretches[low - 1];
    return stretch ? stretch.before + Math.min(time, stretch.end) - stretch.start : 0;
  };
}
