// The two ends that run on the audio thread. Both convert between the device's rate and the
// model's, so that all audio between them is at the model's.

import { Downmix } from "./downmix.js";
import { JitterBuffer } from "./jitter.js";
import { SampleQueue } from "./queue.js";
import { Resampler } from "./resampler.js";

const REPORT_SECONDS = 0.25;

// TypeScript has no library for this scope that it can load beside the DOM's.
/** @type {{AudioWorkletProcessor: new () => {port: MessagePort}, sampleRate: number, registerProcessor: (name: string, processor: unknown) => void}} */
const scope = /** @type {any} */ (globalThis);

/** Posts its input as mono, in even chunks. Any message makes it post the rest, and then null. */
class CaptureProcessor extends scope.AudioWorkletProcessor {
  #resampler;
  #chunkSamples;
  #downmix = new Downmix(scope.sampleRate, 1);
  #pending = new SampleQueue();
  #isRunning = true;

  /** @param {{processorOptions: {sampleRate: number, chunkSamples: number}}} options */
  constructor({ processorOptions }) {
    super();
    this.#resampler = new Resampler(scope.sampleRate, processorOptions.sampleRate);
    this.#chunkSamples = processorOptions.chunkSamples;
    this.port.onmessage = () => {
      this.#isRunning = false;
      this.#pending.push(this.#resampler.flush());
      this.port.postMessage(this.#pending.samples.slice());
      this.port.postMessage(null);
    };
  }

  /** @param {Float32Array[][]} inputs An input that is not playing has no channel. */
  process([block]) {
    if (this.#isRunning && block.length) {
      if (block.length !== this.#downmix.channels) {
        this.#downmix = new Downmix(scope.sampleRate, block.length);
      }
      this.#pending.push(this.#resampler.push(this.#downmix.push(block)));
    }
    while (this.#isRunning && this.#pending.length >= this.#chunkSamples) {
      this.port.postMessage(this.#pending.take(this.#chunkSamples).slice());
    }
    return this.#isRunning;
  }
}

/** Mixes any number of voices, each through its own jitter buffer. */
class PlayerProcessor extends scope.AudioWorkletProcessor {
  #options;
  #resampler;
  /** @type {Map<number, JitterBuffer>} */
  #voices = new Map();
  #mixed = new SampleQueue(); // at the device's rate
  #played = 0;
  #reportedAt = 0;
  #underrunsOfGoneVoices = 0;
  #isDraining = false;
  #isRunning = true;

  /** @param {{processorOptions: import("./nodes.js").PlayerOptions}} options */
  constructor({ processorOptions }) {
    super();
    this.#options = processorOptions;
    this.#resampler = new Resampler(processorOptions.sampleRate, scope.sampleRate);
    this.port.onmessage = ({ data }) => this.#obey(data);
  }

  /**
   * @param {Float32Array[][]} _inputs
   * @param {Float32Array[][]} outputs
   */
  process(_inputs, [[out]]) {
    this.#played += out.length;
    this.#mixed.push(this.#resampler.push(this.#mix(this.#resampler.inputsUntil(this.#played))));
    out.set(this.#mixed.take(out.length));
    if (this.#played - this.#reportedAt >= REPORT_SECONDS * scope.sampleRate) this.#report();
    return this.#isRunning;
  }

  /** @param {{order: string, voice: number, samples: Float32Array}} message */
  #obey({ order, voice, samples }) {
    let buffer = this.#voices.get(voice);
    if (order === "play") {
      const { sampleRate, cushionSeconds, source } = this.#options;
      buffer ??= new JitterBuffer(sampleRate, cushionSeconds, source);
      this.#voices.set(voice, buffer);
      buffer.put(samples);
    } else if (order === "pause") {
      buffer?.pause();
    } else if (order === "clear") {
      buffer?.clear();
    } else if (order === "remove") {
      this.#underrunsOfGoneVoices += buffer?.underruns ?? 0;
      this.#voices.delete(voice);
    } else if (order === "drain") {
      this.#isDraining = true;
      for (const each of this.#voices.values()) each.pause();
    } else if (order === "close") {
      this.#isRunning = false;
    }
  }

  /** @param {number} count */
  #mix(count) {
    const sum = new Float32Array(count);
    const one = new Float32Array(count);
    for (const buffer of this.#voices.values()) {
      buffer.fill(one);
      for (let i = 0; i < count; i++) sum[i] += one[i];
    }
    return sum;
  }

  #report() {
    const buffers = [...this.#voices.values()];
    const waiting = Math.max(0, ...buffers.map((buffer) => buffer.length));
    this.#reportedAt = this.#played;
    this.port.postMessage({
      underruns: buffers.reduce(
        (sum, buffer) => sum + buffer.underruns,
        this.#underrunsOfGoneVoices,
      ),
      bufferedSeconds: waiting / this.#options.sampleRate,
      isDrained: this.#isDraining && !waiting,
    });
  }
}

scope.registerProcessor("tonewire-capture", CaptureProcessor);
scope.registerProcessor("tonewire-player", PlayerProcessor);
