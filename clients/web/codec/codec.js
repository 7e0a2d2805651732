// The codec on the caller's own thread: samples to codes, and back.

import { SampleQueue } from "../audio/queue.js";
import { Resampler } from "../audio/resampler.js";
import { checkCodes, checkRange, checkSamples, TonewireError } from "../errors.js";
import { download } from "./download.js";
import { DECODE, ENCODE, Engine } from "./engine.js";

/** @import { Download, LoadOptions } from "./download.js" */
/** @import { Model } from "../wire/model.js" */

const MAX_GAP_FRAMES = 45_000; // an hour
const REPEATED_LEVELS = [2 / 3, 1 / 3]; // after that a repeated frame sounds like a stuck note
const RECOVERY_SHARE = 8; // after a gap, the level returns within an eighth of a frame

/**
 * Loads a server's model into WebAssembly. Its encoders and decoders run on the thread that calls
 * them; `loadCoder` runs them in a worker.
 *
 * Rejects with `unreachable`, `unauthorized`, or `unsupported` where the model cannot run here.
 *
 * @example
 * const codec = await loadCodec("http://127.0.0.1:8765");
 * const codes = codec.encoder({ sampleRate: 16000, codebooks: 16 }).push(samples);
 * const audio = codec.decoder({ sampleRate: 16000 }).push(codes, 16);
 *
 * @param {string | URL} server
 * @param {LoadOptions} [options]
 */
export async function loadCodec(server, options = {}) {
  return buildCodec(await download(server, options));
}

/** @param {Download} parts */
export async function buildCodec(parts) {
  const instance = await WebAssembly.instantiate(parts.engine);
  return new Codec(new Engine(instance, parts.program), parts);
}

export class Codec {
  #engine;

  /**
   * @param {Engine} engine
   * @param {Download} parts
   */
  constructor(engine, { model, defaultCodebooks, precision, decodeOnly }) {
    this.#engine = engine;
    this.model = model;
    this.defaultCodebooks = defaultCodebooks;
    this.precision = precision;
    this.decodeOnly = decodeOnly;
  }

  /** @param {{sampleRate?: number, codebooks?: number}} [options] Both default to the model's. */
  encoder({ sampleRate = this.model.sampleRate, codebooks = this.defaultCodebooks } = {}) {
    if (this.decodeOnly) {
      throw new TonewireError(
        "bad_setting",
        "This codec was loaded with decodeOnly, so it cannot encode.",
      );
    }
    return new Encoder(this.#engine, this.model, sampleRate, codebooks);
  }

  /** @param {{sampleRate?: number}} [options] */
  decoder({ sampleRate = this.model.sampleRate } = {}) {
    if (!this.#engine.synthesizes) {
      throw new TonewireError("unsupported", `${this.model.name} has no vocoder for the browser.`);
    }
    return new Decoder(this.#engine, this.model, sampleRate);
  }
}

/** @type {FinalizationRegistry<() => void>} */
const unclosed = new FinalizationRegistry((free) => free());

/** A stream's state in the engine's memory, which is freed by `close` or else with this object. */
class StreamState {
  #address;
  #free;

  /**
   * @param {Engine} engine
   * @param {typeof ENCODE | typeof DECODE} direction
   */
  constructor(engine, direction) {
    this.#address = engine.newStream(direction);
    this.#free = engine.freeStream.bind(engine, this.#address);
    unclosed.register(this, this.#free, this);
  }

  get address() {
    if (!this.#address) throw new TonewireError("closed", "This stream has ended; make a new one.");
    return this.#address;
  }

  close() {
    if (unclosed.unregister(this)) this.#free();
    this.#address = 0;
  }
}

/** @param {Model} model */
function lookaheadFrames({ lookaheadSamples, frameSamples }) {
  return Math.ceil(lookaheadSamples / frameSamples);
}

/** One stream of audio on its way to codes. Made by `Codec.encoder`. */
export class Encoder {
  #engine;
  #model;
  #sampleRate;
  #codebooks = 0;
  #resampler;
  #state;
  #pending = new SampleQueue(); // at the model's rate
  #earlyFrames; // the first steps only fill the look-ahead
  #samplesIn = 0;
  #flushedAt = 0;

  /**
   * @param {Engine} engine
   * @param {Model} model
   * @param {number} sampleRate
   * @param {number} codebooks
   */
  constructor(engine, model, sampleRate, codebooks) {
    this.#engine = engine;
    this.#model = model;
    this.#sampleRate = sampleRate;
    this.codebooks = codebooks;
    this.#resampler = new Resampler(sampleRate, model.sampleRate);
    this.#state = new StreamState(engine, ENCODE);
    this.#earlyFrames = lookaheadFrames(model);
    const lead = this.#earlyFrames * model.frameSamples - model.lookaheadSamples;
    this.#pending.push(new Float32Array(lead));
  }

  /** Codes in each frame. It may be set at any time. */
  get codebooks() {
    return this.#codebooks;
  }

  set codebooks(count) {
    this.#codebooks = checkRange("codebooks", count, 1, this.#model.codebooks);
  }

  /**
   * Returns the codes of the frames that are now complete, frame after frame. There may be none.
   * @param {Float32Array} samples Mono, from -1 to 1, of any length.
   */
  push(samples) {
    checkSamples(samples);
    const stream = this.#state.address;
    const { frameSamples } = this.#model;
    this.#samplesIn += samples.length;
    this.#pending.push(this.#resampler.push(samples));
    const codes = new Uint16Array(
      Math.floor(this.#pending.length / frameSamples) * this.#codebooks,
    );
    for (let at = 0; at < codes.length; at += this.#codebooks) {
      const frame = codes.subarray(at, at + this.#codebooks);
      this.#engine.encode(stream, this.#pending.take(frameSamples), frame);
    }
    const early = Math.min(this.#earlyFrames, codes.length / this.#codebooks);
    this.#earlyFrames -= early;
    return early ? codes.slice(early * this.#codebooks) : codes;
  }

  /** Pads the audio with silence until its last sample is coded. More may follow the padding. */
  flush() {
    if (this.#samplesIn === this.#flushedAt) return new Uint16Array(0);
    const { sampleRate, frameSamples, delaySamples, lookaheadSamples } = this.#model;
    const resampled = Math.ceil((this.#samplesIn * sampleRate) / this.#sampleRate);
    const frames = Math.ceil((resampled + delaySamples + lookaheadSamples) / frameSamples);
    const padding = this.#resampler.inputsUntil(frames * frameSamples + lookaheadSamples);
    const codes = this.push(new Float32Array(padding));
    this.#flushedAt = this.#samplesIn;
    return codes;
  }

  /** Frees the stream's memory now, and not when it is collected. */
  close() {
    this.#state.close();
  }
}

/** One stream of codes on its way to audio. Made by `Codec.decoder`. */
export class Decoder {
  #engine;
  #model;
  #resampler;
  #state;
  #frames = 0;
  #lateGains = new SampleQueue(); // of the samples that a look-ahead holds back
  #leadIn = 0; // output from before the input began
  /** @type {ArrayLike<number>} */
  #lastFrame = [-1];
  #lostFrames = Infinity; // with no frame to repeat, a gap is silent
  /** @type {number | null} */
  #gain = null; // at the end of the last frame

  /**
   * @param {Engine} engine
   * @param {Model} model
   * @param {number} sampleRate
   */
  constructor(engine, model, sampleRate) {
    this.#engine = engine;
    this.#model = model;
    this.#resampler = new Resampler(model.sampleRate, sampleRate);
    this.#state = new StreamState(engine, DECODE);
    this.#begin();
  }

  /**
   * Returns mono samples, which lag the frames by the model's `delaySamples` and `lookaheadSamples`.
   * @param {Uint16Array | number[]} codes Frame after frame.
   * @param {number} codebooks Codes in each frame. It may differ from push to push.
   */
  push(codes, codebooks) {
    return this.#decode(checkCodes(codes, codebooks, this.#model), (frame) => {
      this.#lastFrame = codes.slice(frame * codebooks, (frame + 1) * codebooks);
      this.#lostFrames = 0;
      return 1;
    });
  }

  /** Stands in for frames that never arrived: the last one again, fading to silence. */
  conceal(frames = 1) {
    checkRange("frames", frames, 0, MAX_GAP_FRAMES);
    return this.#decode(frames, () => REPEATED_LEVELS[this.#lostFrames++] ?? 0);
  }

  /**
   * Returns the samples that were held back.
   * @param {{end?: boolean}} [options] Unless `end` is false, the stream ends. Otherwise only an
   *   utterance does: a model that looks ahead finishes it, and begins the next afresh.
   */
  flush({ end = true } = {}) {
    const audio = new SampleQueue();
    const looksAhead = this.#model.lookaheadSamples > 0;
    if (end || looksAhead) audio.push(this.#resampler.push(this.#tail().subarray(this.#leadIn)));
    if (end) {
      this.close();
      audio.push(this.#resampler.flush());
    } else if (looksAhead) {
      this.#engine.resetStream(this.#state.address);
      this.#begin();
    }
    return audio.samples.slice();
  }

  /** Frees the stream's memory now, and not when it is collected. */
  close() {
    this.#state.close();
  }

  #begin() {
    const { delaySamples, lookaheadSamples } = this.#model;
    this.#frames = 0;
    this.#lostFrames = Infinity;
    this.#gain = null;
    this.#leadIn = delaySamples + lookaheadSamples;
    this.#lateGains.take(Infinity);
    this.#lateGains.push(new Float32Array(lookaheadSamples).fill(1));
  }

  /** The model's delay, or its look-ahead. */
  #tail() {
    const stream = this.#state.address;
    const { frameSamples, delaySamples, lookaheadSamples } = this.#model;
    if (this.#gain === null) return new Float32Array(0);
    const gain = this.#gain;
    if (!lookaheadSamples) {
      const tail = new Float32Array(delaySamples);
      this.#engine.tail(stream, tail);
      return tail.map((sample) => sample * gain);
    }
    const tail = new Float32Array(lookaheadFrames(this.#model) * frameSamples);
    this.#engine.endStream(stream, this.#frames);
    for (let at = 0; at < tail.length; at += frameSamples)
      this.#engine.decode(stream, [-1], tail.subarray(at, at + frameSamples));
    return this.#lateGains.samples.map((late, i) => late * tail[i]);
  }

  /**
   * @param {number} frames
   * @param {(frame: number) => number} advance Readies `#lastFrame`, and gives the level to end it at.
   */
  #decode(frames, advance) {
    const stream = this.#state.address;
    const { frameSamples } = this.#model;
    const audio = new Float32Array(frames * frameSamples);
    for (let frame = 0; frame < frames; frame++) {
      const samples = audio.subarray(frame * frameSamples, (frame + 1) * frameSamples);
      const level = advance(frame);
      this.#engine.decode(stream, this.#lastFrame, samples);
      this.#ramp(samples, level);
    }
    this.#frames += frames;
    const skipped = Math.min(this.#leadIn, audio.length);
    this.#leadIn -= skipped;
    return this.#resampler.push(audio.subarray(skipped));
  }

  /**
   * @param {Float32Array} samples
   * @param {number} goal
   */
  #ramp(samples, goal) {
    const from = this.#gain ?? goal;
    this.#gain = goal;
    const span = goal > from ? samples.length / RECOVERY_SHARE : samples.length;
    this.#lateGains.push(samples.map((_, i) => from + (goal - from) * Math.min(i / span, 1)));
    const gains = this.#lateGains.take(samples.length);
    for (let i = 0; i < samples.length; i++) samples[i] *= gains[i];
  }
}
