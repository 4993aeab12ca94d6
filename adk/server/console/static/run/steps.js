// A run's steps: fetched as they are added, and put in the order in which a person reads them.

import { parentOf, rootOf, unnumbered } from "../lib/address.js";
import { get, runPath } from "../lib/api.js";

const PAGE = 1000;
const INTERRUPT_KINDS = ["input", "approval", "unknown_outcome", "timer", "event"];
const KIND_NAMES = { reply: "model", result: "tool", unknown_outcome: "outcome" };
const SLOW = { ms: 100, timesTheOthers: 3 };
const MIN_OWN_MS = 50; // A shorter gap between a step's children is the cost of storing them.
const BUSY_COUNT = 10;

export const kindName = (kind) => KIND_NAMES[kind] ?? kind;
export const isBusy = (totals) => totals.count >= BUSY_COUNT;

export class Steps {
  #id;
  #after = 0;
  #timesContinued = 0;
  #stored = new Map();
  #unsettled = new Set();
  #running = [];

  constructor(id) {
    this.#id = id;
  }

  /** Fetch what is new. `onPage` is called after each page. */
  async fetch(onPage, signal) {
    let [page, left] = [null, null];
    do {
      page = await get(runPath(this.#id, "steps"), { after: this.#after, limit: PAGE });
      if (page.times_continued !== this.#timesContinued) this.#stored.clear();
      this.#timesContinued = page.times_continued;
      // A step with no outcome stays for as long as the server lists it.
      const unsettled = new Set(page.unsettled);
      for (const address of this.#unsettled) {
        if (!unsettled.has(address)) this.#stored.delete(address);
      }
      for (const step of page.steps) this.#stored.set(step.address, step);
      [this.#after, this.#unsettled, this.#running] = [page.next_after, unsettled, page.running];
      left = (left ?? page.total) - PAGE; // A run may grow faster than its pages are read.
      onPage();
    } while (page.has_more && left > 0 && !signal.aborted);
  }

  get isAskingAModel() {
    return this.#running.some((step) => kindName(step.kind) === "model");
  }

  /** A row for each step, parents first, and figures for the whole run. */
  tree(run) {
    const steps = [...this.#stored.values(), ...(run.status === "running" ? this.#running : [])];
    const address = steps.length ? rootOf(steps[0].address) : run.target;
    // The run's own step is stored only once it has ended.
    const { status, input, created_at: started_at } = run;
    const whole = { address, kind: "run", status, input, started_at };
    const rows = new Map([whole, ...steps].map((step) => [step.address, rowOf(step)]));
    const root = rows.get(address);
    for (const row of rows.values()) if (row !== root) attachToParent(row, rows);
    coverChildren(root);
    const ordered = [...inOrder(root, 0)];
    const working = ordered.filter((row) => row.work);
    for (const row of working) row.own = row.hasWorkBelow ? ownTime(row) : row.ms;
    // A step that fell back has spent time of its own, on the attempts that failed.
    const leaves = working.filter((row) => !row.hasWorkBelow || row.own || row.step.fell_back);
    markSlow(leaves);
    const clock = workingClock(working.map((row) => row.work));
    for (const row of ordered) {
      [row.from, row.to] = [clock(row.start), clock(row.end)];
      if (row.hasWorkBelow) row.ms = row.to - row.from;
    }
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
  // The row that stands in for a run's own step begins with the run, which may have paused since.
  const isTiming = step.status === "running" && step.kind !== "run";
  const soFar = isTiming ? Math.max(Date.now() - start, 0) : null;
  const ms = step.duration_ms ?? soFar;
  const end = start + (ms ?? 0);
  return {
    step,
    path: unnumbered(step.address),
    name: step.address,
    // A tool that fails gives the model an error result, so its step is stored as completed.
    status: step.kind === "result" && step.output?.is_error ? "failed" : step.status,
    work: ms != null && !INTERRUPT_KINDS.includes(step.kind) ? { start, end } : null,
    hasWorkBelow: false,
    ms,
    start,
    end,
    children: [],
  };
}

/** Groups and paused steps have no row, so a row goes beneath its nearest ancestor that has. */
function attachToParent(row, rows) {
  const { address } = row.step;
  let parent = parentOf(address);
  while (parent && !rows.has(parent)) parent = parentOf(parent);
  rows.get(parent)?.children.push(row);
  row.name = parent ? address.slice(parent.length + 1) : address;
}

/** Widen a row to cover its children. Its own working time starts after its last answer. */
function coverChildren(row) {
  for (const child of row.children) {
    coverChildren(child);
    row.start = Math.min(row.start, child.start);
    row.end = Math.max(row.end, child.end);
    row.hasWorkBelow ||= child.hasWorkBelow || Boolean(child.work);
    const isAnswered = !child.work && child.step.status !== "waiting";
    if (row.work && isAnswered && child.end > row.work.start) {
      row.work.start = Math.min(child.end, row.work.end);
      row.ms = row.work.end - row.work.start;
    }
  }
  row.children.sort((a, b) => a.start - b.start);
}

/** The time in which a step worked, and none of its children did. A graph only waits for nodes. */
function ownTime({ step, work, children }) {
  let [own, reached] = [0, work.start];
  for (const { start, end } of [...children, { start: work.end, end: work.end }]) {
    const gap = Math.min(start, work.end) - reached;
    if (gap >= MIN_OWN_MS) own += gap;
    reached = Math.max(reached, end);
  }
  return step.kind === "graph" ? 0 : own;
}

function markSlow(leaves) {
  const total = leaves.reduce((sum, row) => sum + row.own, 0);
  for (const row of leaves) {
    const others = (total - row.own) / (leaves.length - 1);
    row.slow = row.own >= Math.max(SLOW.ms, SLOW.timesTheOthers * others);
  }
}

function* inOrder(row, depth) {
  row.depth = depth;
  yield row;
  for (const child of row.children) yield* inOrder(child, depth + 1);
}

/** A clock that stops while no step works, so that a day spent paused does not dwarf the rest. */
function workingClock(works) {
  const periods = [];
  for (const { start, end } of works.toSorted((a, b) => a.start - b.start)) {
    const last = periods.at(-1);
    if (last && start <= last.end) last.end = Math.max(last.end, end);
    else periods.push({ start, end, before: last ? last.before + last.end - last.start : 0 });
  }
  return (time) => {
    let [low, high] = [0, periods.length];
    while (low < high) {
      const middle = (low + high) >> 1;
      if (periods[middle].start <= time) low = middle + 1;
      else high = middle;
    }
    const period = periods[low - 1];
    return period ? period.before + Math.min(time, period.end) - period.start : 0;
  };
}
