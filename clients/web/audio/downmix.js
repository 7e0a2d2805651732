// Mixes channels to mono as codec/audio/downmix.py does, which explains the numbers. Web Audio's
// own mix lets channels cancel, and keeps only the first of 3, 5, 7 or 8.

import { meanPower } from "./queue.js";

const WINDOWS_A_SECOND = 50;
const AUDIBLE_POWER = 1e-8;
const BRIEF_DECAY = 0.8;
const LONG_DECAY = 0.99;
const CANCELLED_AT_ONCE = 0.02;
const CANCELLED_AT_LENGTH = 0.25;
const LENGTH_WINDOWS = 25;
const VOICE_POWER = 1e-6;
const VOICE_HZ = 300; // low-frequency effects end at 120

/** @type {Record<number, string>} A browser tells only the count, so each has its usual layout. */
const LAYOUTS = {
  3: "FL FR FC",
  4: "FL FR BL BR",
  5: "FL FR FC BL BR",
  6: "FL FR FC LFE BL BR",
  7: "FL FR FC LFE BC SL SR",
  8: "FL FR FC LFE BL BR SL SR",
};
/** @type {Record<string, number>} */
const NAMED_WEIGHTS = { FC: 1, FL: Math.SQRT1_2, FR: Math.SQRT1_2, LFE: 0 };

/** One stream's mix. It judges each 20 ms once that has passed, so it adds no delay. */
export class Downmix {
  /** Each channel's part in the mix. A negative one is turned over. */
  #weights;
  #fadingFrom;
  #window; // [channels][samples]
  #filled = 0;
  #memory = newMemory();

  /**
   * @param {number} sampleRate
   * @param {number} channels
   */
  constructor(sampleRate, channels) {
    this.channels = channels;
    this.#weights = channels in LAYOUTS ? layoutWeights(channels) : equalWeights(channels);
    this.#fadingFrom = this.#weights;
    const size = Math.floor(sampleRate / WINDOWS_A_SECOND);
    this.#window = Array.from({ length: channels }, () => new Float32Array(size));
  }

  /** @param {Float32Array[]} block One array for each channel. */
  push(block) {
    if (block.length === 1) return block[0];
    const size = this.#window[0].length;
    const mono = new Float32Array(block[0].length);
    for (let i = 0; i < mono.length; i++) {
      const faded = this.#filled / size;
      for (let channel = 0; channel < block.length; channel++) {
        const before = this.#fadingFrom[channel];
        mono[i] += block[channel][i] * (before + faded * (this.#weights[channel] - before));
        this.#window[channel][this.#filled] = block[channel][i];
      }
      if (++this.#filled === size) this.#judgeWindow();
    }
    return mono;
  }

  #judgeWindow() {
    this.#filled = 0;
    this.#fadingFrom = this.#weights;
    for (const channel of this.#window) removeOffset(channel);
    const powers = this.#window.map(meanPower);
    const unrelated = sum(this.#weights.map((weight, channel) => weight ** 2 * powers[channel]));
    if (this.#hasVoice(this.#weights.indexOf(0), powers))
      this.#weights = equalWeights(this.channels);
    else if (unrelated > AUDIBLE_POWER && this.#cancels(unrelated)) this.#turnOver(powers);
  }

  /**
   * A voice where the effects should be shows that these are separate tracks, with no layout.
   * @param {number} channel -1 for none.
   * @param {number[]} powers
   */
  #hasVoice(channel, powers) {
    if (channel < 0 || powers[channel] < VOICE_POWER) return false;
    const samples = this.#window[channel];
    const slopes = samples.subarray(1).map((sample, i) => sample - samples[i]);
    const radiansASample = (2 * Math.PI * VOICE_HZ) / (samples.length * WINDOWS_A_SECOND);
    return meanPower(slopes) > radiansASample ** 2 * powers[channel];
  }

  /** @param {number} unrelated The power that this window's mix would have from unrelated channels. */
  #cancels(unrelated) {
    const mix = new Float32Array(this.#window[0].length);
    this.#window.forEach((samples, channel) => {
      for (let i = 0; i < mix.length; i++) mix[i] += this.#weights[channel] * samples[i];
    });
    const mixed = meanPower(mix);
    const { brief, long } = this.#memory;
    for (const each of [brief, long]) {
      each.mixed = each.decay * each.mixed + mixed;
      each.unrelated = each.decay * each.unrelated + unrelated;
    }
    const isLongEnough = ++this.#memory.windows >= LENGTH_WINDOWS;
    if (brief.mixed < CANCELLED_AT_ONCE * brief.unrelated) return true;
    return isLongEnough && long.mixed < CANCELLED_AT_LENGTH * long.unrelated;
  }

  /**
   * Gives each channel the polarity of the loudest.
   * @param {number[]} powers
   */
  #turnOver(powers) {
    const parts = this.#weights.map(Math.abs);
    const levels = parts.map((part, channel) => part * Math.sqrt(powers[channel]));
    const loudest = this.#window[levels.indexOf(Math.max(...levels))];
    const signs = this.#window.map((samples) => (dot(samples, loudest) < 0 ? -1 : 1));
    const weights = parts.map((part, channel) => part * signs[channel] * signs[0]);
    if (weights.every((weight, channel) => weight === this.#weights[channel])) return;
    this.#weights = weights;
    this.#memory = newMemory();
  }
}

/** The decaying powers of the audible windows since the weights last changed. */
function newMemory() {
  return {
    windows: 0,
    brief: { decay: BRIEF_DECAY, mixed: 0, unrelated: 0 },
    long: { decay: LONG_DECAY, mixed: 0, unrelated: 0 },
  };
}

/** @param {number} channels */
function equalWeights(channels) {
  return Array.from({ length: channels }, () => 1 / channels);
}

/** @param {number} channels */
function layoutWeights(channels) {
  const layout = LAYOUTS[channels].split(" ");
  const surrounds = layout.filter((speaker) => !(speaker in NAMED_WEIGHTS)).length;
  const weights = layout.map((speaker) => NAMED_WEIGHTS[speaker] ?? 1 / Math.max(surrounds, 2));
  const total = sum(weights);
  return weights.map((weight) => weight / total);
}

/** @param {Float32Array} samples */
function removeOffset(samples) {
  const offset = sum(samples) / samples.length;
  for (let i = 0; i < samples.length; i++) samples[i] -= offset;
}

/** @param {Iterable<number>} values */
function sum(values) {
  let total = 0;
  for (const value of values) total += value;
  return total;
}

/**
 * @param {Float32Array} one
 * @param {Float32Array} other
 */
function dot(one, other) {
  return one.reduce((total, value, i) => total + value * other[i], 0);
}
