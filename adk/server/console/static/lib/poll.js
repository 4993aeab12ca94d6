// Keeping a view up to date.

import { ApiError } from "./api.js";

const banner = document.getElementById("banner");
const changes = new EventTarget();

/** Refresh every view now. */
export const refreshAll = () => changes.dispatchEvent(new Event("change"));
document.addEventListener("visibilitychange", refreshAll);

/** Call `refresh` until `signal` aborts. It returns the milliseconds to wait in between. */
export async function poll(signal, refresh) {
  while (!signal.aborted) {
    const round = new AbortController();
    const woken = new Promise((wake) => {
      changes.addEventListener("change", wake, { signal: round.signal });
    });
    const began = performance.now();
    let delay = 2000;
    try {
      if (!document.hidden) {
        delay = await refresh();
        banner.hidden = true;
      }
    } catch (error) {
      if (!(error instanceof ApiError)) reportError(error);
      banner.textContent = `${error.message} Trying again.`;
      banner.hidden = error.status === 401 || signal.aborted;
    }
    // A server that is slow to answer is asked less often.
    const rest = Math.max(delay, Math.min(2 * (performance.now() - began), 5000));
    await Promise.race([woken, new Promise((wake) => setTimeout(wake, rest))]);
    round.abort();
  }
}
