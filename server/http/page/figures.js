// Measures a call or a session, and puts each figure into words.

import { codeBitrate, Session } from "./client/tonewire.js";

/** @import { Call, Model } from "./client/tonewire.js" */

const REFRESH_MS = 250;
const RATE_WINDOW_MS = 3000;
const SENDING_HOLD_MS = 1000; // with no codes for this long, their rate is not shown

/**
 * Reports the figures, by the ids of their elements, until `live` closes.
 * @param {Call | Session} live
 * @param {Model} model
 * @param {(figures: Record<string, string>) => void} report
 */
export function watchFigures(live, model, report) {
  const common = /** @type {Session} */ (live); // a call has these events too
  const readings = [{ at: performance.now(), ...live.stats }];
  let frames = 0;
  let latest = { at: -Infinity, codebooks: 0 };

  function measure() {
    const now = { at: performance.now(), ...live.stats };
    const [then] = readings;
    readings.push(now);
    if (now.at - then.at > RATE_WINDOW_MS) readings.shift();
    const seconds = (now.at - then.at) / 1000;
    const isFlowing = now.at - latest.at < SENDING_HOLD_MS;
    const framingSamples = model.frameSamples + model.delaySamples + 2 * model.lookaheadSamples;
    report({
      model: model.name,
      coded: live.coder?.location === "browser" ? "in this browser" : "on the server",
      "code-rate": isFlowing ? kilobits(codeBitrate(model, latest.codebooks)) : "",
      sent: kilobits((8 * (now.ipBytesSent - then.ipBytesSent)) / seconds),
      received: kilobits((8 * (now.ipBytesReceived - then.ipBytesReceived)) / seconds),
      frames: frames ? String(frames) : "",
      latency: milliseconds(live instanceof Session ? live.roundTripMs : live.line.roundTripMs),
      transport: live instanceof Session ? "" : describeTransport(live.line.bundle),
      framing: milliseconds((1000 * framingSamples) / model.sampleRate),
      buffered: milliseconds(now.bufferedMs),
      underruns: String(now.underruns),
    });
  }

  const timer = setInterval(measure, REFRESH_MS);
  common.on("codes", ({ codes, codebooks }) => {
    frames += codes.length / codebooks;
    latest = { at: performance.now(), codebooks };
  });
  common.on("state", (state) => {
    if (state !== "closed") return;
    clearInterval(timer);
    measure();
  });
}

/** @param {number} bitsASecond */
function kilobits(bitsASecond) {
  if (!Number.isFinite(bitsASecond)) return "";
  return `${(bitsASecond / 1000).toFixed(bitsASecond < 1000 ? 2 : 1)} kbit/s`;
}

/** @param {number} bundle Frames in a message. */
function describeTransport(bundle) {
  return bundle > 1 ? `WebSocket, ${bundle} frames a message` : "WebSocket";
}

/** @param {number | null} count */
function milliseconds(count) {
  return count !== null && Number.isFinite(count) ? `${Math.round(count)} ms` : "";
}
