// Whether the server is ready, warming up, shutting down or hung.

import { TonewireError } from "./client/tonewire.js";
import { SERVER } from "./links.js";

/** @import { PageEvent } from "./state.js" */

const ANSWER_MS = 10_000;
const WARM_UP_POLL_MS = 500;
const WATCH_POLL_MS = 3000;

/** @type {Promise<void> | null} */
let warmingUp = null;

/**
 * Waits while the server warms up. Rejects if it is hung or shutting down. If it is down, the next
 * request will say so.
 * @param {(event: PageEvent) => void} dispatch
 */
export function untilWarm(dispatch) {
  async function poll() {
    try {
      let health = await askHealth();
      while (health === "starting") {
        dispatch({ type: "server", news: { isServerWarming: true } });
        await sleep(WARM_UP_POLL_MS);
        health = await askHealth();
      }
      if (health === "hung") throw noAnswer();
      if (health === "stopping") {
        throw new TonewireError("shutting_down", "The server is shutting down.");
      }
    } finally {
      warmingUp = null;
      dispatch({ type: "server", news: { isServerWarming: false } });
    }
  }
  warmingUp ??= poll();
  return warmingUp;
}

/**
 * Rejects if the server hangs, since a browser waits for a script or a file without end.
 * @param {() => number | null} progress Changes as data comes. Null ends the watch.
 */
export async function watchForHang(progress) {
  for (;;) {
    await sleep(WATCH_POLL_MS);
    const before = progress();
    if (before === null) return;
    // On a thin line, the answer may only be waiting behind a download.
    if ((await askHealth()) === "hung" && progress() === before) throw noAnswer();
  }
}

/** @returns {Promise<"starting" | "stopping" | "hung" | "">} */
async function askHealth() {
  const signal = AbortSignal.timeout(ANSWER_MS);
  try {
    // With a cache, Chromium would hold this back behind an earlier request that hangs.
    const response = await fetch(new URL("healthz", SERVER), { signal, cache: "no-store" });
    const answer = await response.text();
    if (answer.startsWith("the server is starting")) return "starting";
    return answer.startsWith("the server is shutting down") ? "stopping" : "";
  } catch {
    return signal.aborted ? "hung" : "";
  }
}

function noAnswer() {
  return new TonewireError("unreachable", "The server does not answer.");
}

/** @param {number} ms */
function sleep(ms) {
  return new Promise((resolve) => setTimeout(resolve, ms));
}
