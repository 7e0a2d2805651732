// The AudioContext: starting it, loading our worklets into it, and keeping it audible on an iPhone.

import { bundledUrl } from "../bundling.js";
import { TonewireError } from "../errors.js";

const LOAD_MS = 120_000; // the worklets take over a minute at 3 kbit/s

/**
 * Makes an AudioContext and starts it. Call this in a click's handler, before any `await`: Safari
 * starts none later. Throws `insecure` where the browser allows no live audio.
 */
export function startAudio() {
  if (!globalThis.AudioWorkletNode) {
    throw new TonewireError(
      "insecure",
      "Browsers allow live audio only over HTTPS or on localhost.",
    );
  }
  const context = new AudioContext({ latencyHint: "interactive" });
  context.resume().catch(() => {}); // it rejects only if the context is closed first
  return context;
}

/**
 * Must finish before a `Capture` or a `Player` is made in `context`.
 * @param {AudioContext} context
 */
export async function loadWorklets(context) {
  const url = bundledUrl(
    () => new Worker(new URL("./worklets.js", import.meta.url), { type: "module" }),
  );
  const deadline = AbortSignal.timeout(LOAD_MS); // a browser would wait for ever
  try {
    await new Promise((resolve, reject) => {
      deadline.addEventListener("abort", () => reject(deadline.reason));
      context.audioWorklet.addModule(url).then(resolve, reject);
    });
  } catch (cause) {
    throw new TonewireError("unreachable", "Cannot connect to the server.", { cause });
  }
}

/**
 * An iPhone interrupts a context for a phone call, a locked screen or another app, and does not
 * always resume it. This tries at once, on coming back to the page, and at any tap or key.
 * @param {AudioContext} context
 */
export function resumeAfterInterruptions(context) {
  const watching = new AbortController();
  const { signal } = watching;
  let isInterrupted = false; // Safari may go on to "suspended", which is then not the app's doing

  function resume() {
    if (context.state !== "suspended") isInterrupted = context.state === "interrupted";
    if (isInterrupted) context.resume().catch(() => {}); // refused while the interruption lasts
  }

  context.addEventListener("statechange", resume, { signal });
  for (const name of ["visibilitychange", "click", "touchend", "keydown"]) {
    document.addEventListener(name, resume, { signal, capture: true });
  }
  resume();
  return { close: () => watching.abort() };
}

/** @type {Set<{records: boolean}>} */
const sessionHolds = new Set();
let ourSessionType = "auto";

/**
 * Keeps an iPhone's silent switch from muting Web Audio, until the result is closed. The
 * `playback` session forbids microphones, so it is used only while no holder records.
 * @param {{records: boolean}} use
 */
export function holdAudioSession({ records }) {
  const hold = { records };
  sessionHolds.add(hold);
  setSessionType();
  return {
    close() {
      sessionHolds.delete(hold);
      setSessionType();
    },
  };
}

function setSessionType() {
  const { audioSession } = /** @type {{audioSession?: {type: string}}} */ (navigator);
  if (audioSession?.type !== ourSessionType) return; // there is none, or the app has set its own
  if ([...sessionHolds].some((hold) => hold.records)) ourSessionType = "play-and-record";
  else ourSessionType = sessionHolds.size ? "playback" : "auto";
  audioSession.type = ourSessionType;
}
