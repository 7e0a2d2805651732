// The C engine as WebAssembly, a frame at a time. codec/engine/csrc/tonewire.h is its interface.

import { TonewireError } from "../errors.js";

export const ENCODE = 0;
export const DECODE = 1;

const WORD_BYTES = 4;

export class Engine {
  /** @type {Record<string, (...words: (number | bigint)[]) => number>} */
  #c;
  #memory;
  #model;
  #scratch;
  #channels;
  // The arguments of a step, in the module's memory.
  #streamList;
  #audio;
  #codes;

  /**
   * @param {WebAssembly.Instance} instance
   * @param {Uint8Array} program
   */
  constructor(instance, program) {
    const c = /** @type {any} */ (instance.exports);
    this.#c = c;
    this.#memory = /** @type {WebAssembly.Memory} */ (c.memory);
    c._initialize();

    const copy = allocated(c.malloc(program.length));
    new Uint8Array(this.#memory.buffer, copy).set(program);
    this.#model = c.tw_model_new(copy, program.length, 0, 0);
    c.free(copy);
    if (!this.#model) {
      const message =
        "The engine cannot load the server's model: it is too large, or for another version.";
      throw new TonewireError("unsupported", message);
    }

    const info = this.#integers(c.tw_model_info(this.#model), 9);
    const [, channels, frameSamples, delaySamples, codebooks, , , , synthesizes] = info;
    /** Whether decoding gives audio. A spectral model with no vocoder stops at magnitudes. */
    this.synthesizes = synthesizes !== 0;
    this.#channels = channels;
    this.#scratch = allocated(c.tw_scratch_new(this.#model, 1, 1));
    this.#streamList = allocated(c.malloc(WORD_BYTES));
    this.#audio = allocated(c.malloc(WORD_BYTES * Math.max(frameSamples, delaySamples) * channels));
    this.#codes = allocated(c.malloc(WORD_BYTES * codebooks));
  }

  /** @param {typeof ENCODE | typeof DECODE} direction */
  newStream(direction) {
    return allocated(this.#c.tw_stream_new(this.#model, direction));
  }

  /** @param {number} stream */
  freeStream(stream) {
    this.#c.tw_stream_free(stream);
  }

  /** @param {number} stream Taken back to its start. */
  resetStream(stream) {
    this.#c.tw_stream_reset(stream);
  }

  /**
   * @param {number} stream
   * @param {number} frames Its length. A model that looks ahead finds its padding past them.
   */
  endStream(stream, frames) {
    this.#c.tw_stream_end(stream, BigInt(frames));
  }

  /**
   * @param {number} stream
   * @param {Float32Array} samples One mono frame, which each of the model's channels is given.
   * @param {Uint16Array} codes Filled. Its length is the count of codebooks.
   */
  encode(stream, samples, codes) {
    const audio = this.#audioFor(samples.length);
    for (let i = 0; i < audio.length; i++) audio[i] = samples[Math.floor(i / this.#channels)];
    this.#integers(this.#streamList, 1)[0] = stream;
    const step = [this.#scratch, this.#streamList, 1, 1];
    succeeded(this.#c.tw_encode(...step, this.#audio, codes.length, this.#codes, 0));
    codes.set(this.#integers(this.#codes, codes.length));
  }

  /**
   * @param {number} stream
   * @param {ArrayLike<number>} codes One frame. -1 omits a code.
   * @param {Float32Array} samples Filled with the mean of the model's channels.
   */
  decode(stream, codes, samples) {
    this.#integers(this.#codes, codes.length).set(codes);
    this.#integers(this.#streamList, 1)[0] = stream;
    const step = [this.#scratch, this.#streamList, 1, 1];
    succeeded(this.#c.tw_decode(...step, this.#codes, codes.length, 0, this.#audio));
    this.#mixDown(samples);
  }

  /**
   * @param {number} stream
   * @param {Float32Array} samples Filled with the model's delay, which a stream holds back.
   */
  tail(stream, samples) {
    succeeded(this.#c.tw_tail(stream, this.#audio));
    this.#mixDown(samples);
  }

  /** @param {Float32Array} samples */
  #mixDown(samples) {
    const audio = this.#audioFor(samples.length);
    samples.fill(0);
    for (let i = 0; i < audio.length; i++) {
      samples[Math.floor(i / this.#channels)] += audio[i] / this.#channels;
    }
  }

  /**
   * Views are made as they are needed, since each is void once the memory has grown.
   * @param {number} samples
   */
  #audioFor(samples) {
    return new Float32Array(this.#memory.buffer, this.#audio, samples * this.#channels);
  }

  /**
   * @param {number} address
   * @param {number} count
   */
  #integers(address, count) {
    return new Int32Array(this.#memory.buffer, address >>> 0, count);
  }
}

/** @param {number} address WebAssembly returns those past 2 GiB as negative numbers. */
export function allocated(address) {
  if (!address) throw new TonewireError("unsupported", "There is too little memory for the model.");
  return address >>> 0;
}

/** @param {number} status */
export function succeeded(status) {
  if (status) throw new TonewireError("internal", `The engine failed with status ${status}.`);
}
