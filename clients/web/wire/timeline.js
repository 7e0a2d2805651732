// Holds a talker's frame numbers to the clock. codec/wire/timeline.py does the same, and
// tests/golden/call-traces.json holds both to one answer.

import { FRAME_NUMBERS, frameCount, gapBefore } from "./packets.js";

/** @import { Model } from "./model.js" */
/** @import { Packet } from "./packets.js" */

const MAX_MISSING_FRAMES = 125;
const MAX_SEGMENT_FRAMES = 7; // any more are a recording, and no live speech
const MAX_BACKLOG_MS = 60_000;
const JITTER_MS = 1000; // how far concealment may run ahead of the clock
const CLOCK_TOLERANCE = 1.001;

/**
 * A decoder conceals each gap in the frame numbers, so a sender could buy 10 s of work and sound
 * with every small packet. This renumbers packets, leaving only gaps for which the time has passed.
 */
export class Timeline {
  #frameMs;
  #longestGap;
  /** @type {number | null} */
  #expected = null; // in the sender's numbers
  #next = 0; // in ours
  #playsUntil = -Infinity;

  /**
   * @param {Model} model
   * @param {number} [longestGap] A gap of more frames is closed.
   */
  constructor({ frameSamples, sampleRate }, longestGap = MAX_MISSING_FRAMES) {
    this.#longestGap = longestGap;
    this.#frameMs = (1000 * frameSamples) / sampleRate / CLOCK_TOLERANCE;
  }

  /**
   * @param {Packet} packet
   * @param {number} [now] In milliseconds.
   * @returns {Packet}
   */
  place(packet, now = performance.now()) {
    const count = frameCount(packet);
    const skipped = gapBefore(packet.frame, this.#expected);
    const goesOn = this.#expected !== null && skipped <= this.#longestGap;
    const passed = Math.floor(Math.max(now + JITTER_MS - this.#playsUntil, 0) / this.#frameMs);
    const gap = goesOn ? Math.min(skipped, passed) : 0;
    const lateMs = goesOn ? MAX_BACKLOG_MS : (count - 1) * this.#frameMs;
    const earliest = count <= MAX_SEGMENT_FRAMES ? now - lateMs : now;
    const startsAt = Math.max(this.#playsUntil + gap * this.#frameMs, earliest);
    const frame = (this.#next + gap) % FRAME_NUMBERS;
    this.#playsUntil = startsAt + count * this.#frameMs;
    this.#expected = packet.frame + count;
    this.#next = frame + count;
    return { ...packet, frame };
  }
}
