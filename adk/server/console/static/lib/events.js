// Following a run's events.

import { parse, queryOf, runPath } from "./api.js";

/**
 * Gives `follow(runId)`, which keeps one stream of events of these kinds open, and closes it for a
 * null. A stream that is opened again goes on after its last event. Each also has the "end" event.
 */
export function eventStream(kinds, onEvent, signal) {
  let [followed, source, after] = [null, null, 0];

  function stop() {
    source?.close();
    source = null;
  }

  function receive({ data }) {
    const event = parse(data);
    after = event.seq ?? after;
    if (event.kind === "end") stop();
    onEvent(event);
  }

  signal.addEventListener("abort", stop);
  // A browser has only six connections to a server, for all its tabs together, so a hidden tab
  // gives its stream up.
  document.addEventListener("visibilitychange", stop, { signal });

  return function follow(runId) {
    if (runId !== followed || source?.readyState === EventSource.CLOSED) stop();
    if (runId === null || source || signal.aborted) return;
    if (runId !== followed) [followed, after] = [runId, 0];
    source = new EventSource(`${runPath(runId, "events")}?${queryOf({ after, kind: kinds })}`);
    source.onmessage = receive;
  };
}
