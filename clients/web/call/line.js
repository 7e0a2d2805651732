// Fits a call to its line. A browser shows nothing of TCP, but a queue anywhere on the way makes
// the server's echoes late. The plans are the server's, from its one table.

const QUEUE_MS = 500; // less than this may be jitter
const GROWTH_MS = 150;
const FULL_MS = 2500;
const DECIDE_MS = 1000;
const FIRST_HOLD_MS = 20_000; // before more is tried. It doubles each time that more was too much
const LONGEST_HOLD_MS = 160_000;
const RAISE_MS = 8000;

export class Line {
  #plans;
  #step;
  #bestStep;
  #leastMs = Infinity;
  #overdueMs = 0; // of the echo that is awaited
  #decidedAt = -Infinity;
  #decidedQueueMs = 0;
  #holdMs = FIRST_HOLD_MS;
  #raiseAt = Infinity;
  #isTryingMore = false;

  /**
   * @param {number[][]} plans From the widest to the thinnest: the IP kbit/s that each takes each
   *   way, its frames in a message, and its most codebooks in a frame.
   * @param {number} [kbit] The line's rate each way, if it is known.
   */
  constructor(plans, kbit = Infinity) {
    this.#plans = plans.map(([kbit, bundle, codebooks]) => ({ kbit, bundle, codebooks }));
    const fitting = this.#plans.findIndex((plan) => plan.kbit <= kbit);
    this.#bestStep = fitting < 0 ? plans.length - 1 : fitting;
    this.#step = this.#bestStep;
  }

  get plan() {
    return this.#plans[this.#step];
  }

  /** Whether what is sent now would come too late to be of use. */
  get isFull() {
    return this.#overdueMs > FULL_MS;
  }

  /**
   * Call it often.
   * @param {{lastMs: number | null, waitedMs: number}} echo The last round trip, and how long the
   *   next has taken so far.
   * @param {number} now In milliseconds.
   */
  observe({ lastMs, waitedMs }, now) {
    if (lastMs === null) return;
    this.#leastMs = Math.min(this.#leastMs, lastMs);
    const queueMs = Math.max(lastMs, waitedMs) - this.#leastMs;
    this.#overdueMs = waitedMs - this.#leastMs;
    if (now - this.#decidedAt < DECIDE_MS) return;

    if (queueMs > QUEUE_MS && queueMs > this.#decidedQueueMs + GROWTH_MS) {
      if (this.#isTryingMore) this.#holdMs = Math.min(2 * this.#holdMs, LONGEST_HOLD_MS);
      this.#isTryingMore = false;
      this.#step = Math.min(this.#step + 1, this.#plans.length - 1);
      this.#raiseAt = now + this.#holdMs;
    } else if (now >= this.#raiseAt && this.#step > this.#bestStep) {
      this.#isTryingMore = true;
      this.#step--;
      this.#raiseAt = now + RAISE_MS;
    }
    this.#decidedAt = now;
    this.#decidedQueueMs = queueMs;
  }
}
