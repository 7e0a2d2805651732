// A streaming resampler. Its filter is that of codec/dsp/resample.py, so both give the same codes.

import { checkRange } from "../errors.js";
import { SampleQueue } from "./queue.js";

const STOPBAND_DB = 90;
const MAX_PHASES = 512; // rates that need more are interpolated between these

/** A Kaiser-windowed sinc. Output `n` stands at the time `n / outRate`, and waits 4.5 ms at most. */
export class Resampler {
  #up;
  #down;
  #reach = 0; // input samples on each side of an output
  #phases = 0;
  /** @type {Float32Array} */
  #taps = new Float32Array(0); // [phases + 1, 2 * reach]
  #signal = new SampleQueue();
  #dropped = 0;
  #received = 0;
  #sent = 0;

  /**
   * @param {number} inRate
   * @param {number} outRate
   */
  constructor(inRate, outRate) {
    checkRange("sampleRate", inRate, 8000, 384_000);
    checkRange("sampleRate", outRate, 8000, 384_000);
    const common = greatestCommonDivisor(inRate, outRate);
    this.#up = outRate / common;
    this.#down = inRate / common;
    if (inRate === outRate) return;

    const lowRate = Math.min(inRate, outRate);
    this.#reach = Math.floor((Math.min(Math.max(0.0045 * lowRate, 32), 64) / lowRate) * inRate);
    // Kaiser's formula gives the transition band, which must end at the lower Nyquist rate.
    const transition = (STOPBAND_DB - 8) / (2.285 * 2 * Math.PI * 2 * this.#reach);
    this.#phases = Math.min(this.#up, MAX_PHASES);
    this.#taps = filterTable(this.#reach, lowRate / inRate - transition, this.#phases);
    this.#signal.push(new Float32Array(this.#reach - 1));
  }

  /**
   * How many more samples must go in before `outputs` have come out, counted from the start.
   * @param {number} outputs
   */
  inputsUntil(outputs) {
    const needed = this.#reach + Math.floor(((outputs - 1) * this.#down) / this.#up) + 1;
    return Math.max(needed - this.#received, 0);
  }

  /**
   * Returns the output that is now complete: `samples` itself, if the rates are equal.
   * @param {Float32Array} samples
   */
  push(samples) {
    this.#received += samples.length;
    if (!this.#reach) return samples;
    this.#signal.push(samples);
    const ready = Math.ceil(((this.#received - this.#reach) * this.#up) / this.#down);
    const out = new Float32Array(Math.max(ready - this.#sent, 0));
    const signal = this.#signal.samples;
    for (let i = 0; i < out.length; i++) {
      const place = (this.#sent + i) * this.#down;
      const first = Math.floor(place / this.#up) - this.#dropped;
      const phase = ((place % this.#up) * this.#phases) / this.#up;
      const row = Math.floor(phase);
      const below = this.#filter(signal, first, row);
      const rise = phase === row ? 0 : this.#filter(signal, first, row + 1) - below;
      out[i] = below + (phase - row) * rise;
    }
    this.#sent += out.length;
    const used = Math.floor((this.#sent * this.#down) / this.#up) - this.#dropped;
    this.#dropped += this.#signal.take(used).length;
    return out;
  }

  /** Returns the samples that were still waiting. This ends the stream. */
  flush() {
    return this.push(new Float32Array(this.#reach));
  }

  /**
   * @param {Float32Array} signal
   * @param {number} first
   * @param {number} row
   */
  #filter(signal, first, row) {
    const taps = this.#taps;
    const width = 2 * this.#reach;
    let sum = 0;
    for (let k = 0; k < width; k++) sum += signal[first + k] * taps[row * width + k];
    return sum;
  }
}

/**
 * A row of taps for each of `phases + 1` even steps from one input sample to the next.
 * @param {number} reach
 * @param {number} cutoff As a share of the input's Nyquist rate.
 * @param {number} phases
 */
function filterTable(reach, cutoff, phases) {
  const beta = 0.1102 * (STOPBAND_DB - 8.7);
  const windowPeak = besselI0(beta);
  const width = 2 * reach;
  return new Float32Array((phases + 1) * width).map((_, index) => {
    const offset = (index % width) - (reach - 1) - Math.floor(index / width) / phases;
    const inside = 1 - (offset / reach) ** 2;
    if (inside <= 0) return 0;
    const sinc = offset ? Math.sin(Math.PI * cutoff * offset) / (Math.PI * offset) : cutoff;
    return (sinc * besselI0(beta * Math.sqrt(inside))) / windowPeak;
  });
}

/** @param {number} x */
function besselI0(x) {
  let sum = 1;
  for (let k = 1, term = 1; term > 1e-12 * sum; k++) {
    term *= (x * x) / (4 * k * k);
    sum += term;
  }
  return sum;
}

/** @type {(a: number, b: number) => number} */
const greatestCommonDivisor = (a, b) => (b ? greatestCommonDivisor(b, a % b) : a);
