// Tells a talker's frames that are worth sending from those that are not.
// clients/live/silence.py does the same, and gives the reasons for the numbers.

import { meanPower } from "./queue.js";

const HANGOVER_SECONDS = 0.8;
const PRE_ROLL_SECONDS = 0.24;
const FLOOR_SECONDS = 3;
const MARGIN = 10 ** (4 / 10);
const ALWAYS_SILENCE_POWER = 10 ** (-80 / 10);
const HIDES_NOTHING_POWER = 10 ** (-60 / 10);
const FAINTEST_NOTE_POWER = 10 ** (-42 / 10);
const NEVER_SILENCE_POWER = 10 ** (-25 / 10);
const LOW_RATE = 8000;
const RUMBLE_SAMPLES = 32;
const LONGEST_PERIOD = 100;
const MOST_APERIODIC = 0.4;

/**
 * Silence is what stays close to the room's noise floor.
 * A held note is its own floor, so it is told from noise by its pitch.
 */
export class SilenceGate {
  /** @type {number[]} */
  #powers = [];
  #step;
  #floorFrames;
  #hangoverFrames;
  #quietFrames = 0;
  #heldFrames = 0;

  /**
   * @param {number} frameSeconds
   * @param {number} sampleRate
   */
  constructor(frameSeconds, sampleRate) {
    /** The most that `push` returns. */
    this.mostFrames = 1 + Math.round(PRE_ROLL_SECONDS / frameSeconds);
    this.#step = Math.max(Math.floor(sampleRate / LOW_RATE), 1);
    this.#floorFrames = Math.round(FLOOR_SECONDS / frameSeconds);
    this.#hangoverFrames = Math.round(HANGOVER_SECONDS / frameSeconds);
  }

  /**
   * Takes the next frame, and says how many of the latest to send. That is 0 in silence and 1 in
   * speech. Where speech begins it is more: the pre-roll.
   * @param {ArrayLike<number>} frame
   */
  push(frame) {
    const lows = decimated(frame, this.#step);
    const power = meanPower(withoutRumble(lows));
    this.#powers = [...this.#powers, power].slice(-this.#floorFrames);
    const floor = Float64Array.from(this.#powers).sort()[this.#powers.length >> 3];
    const isSound =
      power > Math.max(floor * MARGIN, ALWAYS_SILENCE_POWER) ||
      power > NEVER_SILENCE_POWER ||
      isNote(lows);
    this.#quietFrames = isSound ? 0 : this.#quietFrames + 1;
    if (this.#quietFrames > this.#hangoverFrames) {
      this.#heldFrames = power > HIDES_NOTHING_POWER ? this.#heldFrames + 1 : 0;
      return 0;
    }
    const count = Math.min(1 + this.#heldFrames, this.mostFrames);
    this.#heldFrames = 0;
    return count;
  }
}

/**
 * @param {ArrayLike<number>} samples
 * @param {number} step
 */
function decimated(samples, step) {
  const means = new Float32Array(Math.floor(samples.length / step));
  for (let at = 0; at < means.length * step; at++) means[Math.floor(at / step)] += samples[at];
  return means.map((sum) => sum / step);
}

/** @param {Float32Array} samples */
function withoutRumble(samples) {
  const sums = Float64Array.from(samples);
  for (let at = 1; at < sums.length; at++) sums[at] += sums[at - 1];
  return samples
    .subarray(RUMBLE_SAMPLES / 2, -RUMBLE_SAMPLES / 2)
    .map((sample, at) => sample - (sums[at + RUMBLE_SAMPLES] - sums[at]) / RUMBLE_SAMPLES);
}

/**
 * Whether it is far more like itself at some lag than at the shorter ones, as in YIN.
 * @param {Float32Array} samples
 */
function isNote(samples) {
  if (meanPower(samples) < FAINTEST_NOTE_POWER) return false;
  let total = 0;
  for (let lag = 1; lag <= LONGEST_PERIOD; lag++) {
    let difference = 0;
    for (let at = 0; at < samples.length - LONGEST_PERIOD; at++) {
      difference += (samples[at + lag] - samples[at]) ** 2;
    }
    total += difference;
    if (difference < (MOST_APERIODIC * total) / lag) return true;
  }
  return false;
}
