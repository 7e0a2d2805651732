// Entropy coding: the exact prior, as WebAssembly, drives the range coder of docs/file-format.md.

import { TonewireError } from "../errors.js";
import { fromHex } from "../twr/bytes.js";
import { packBits, packedSize, unpackBits } from "../wire/packets.js";
import { downloadPrior } from "./download.js";
import { allocated, succeeded } from "./engine.js";

/** @import { LoadOptions, PriorDownload } from "./download.js" */

/**
 * Loads a prior, the model that predicts codes, for `writeTwr` or for a file from `readTwr`.
 *
 * By default it is the one that the server uses, or null if it has none. With a file's `prior` as
 * `fingerprint`, it is the one that the file needs: null for none, and `wrong_model` if the server
 * lacks it.
 *
 * @param {string | URL} server
 * @param {Omit<LoadOptions, "precision" | "decodeOnly"> & {fingerprint?: string | null}} [options]
 */
export async function loadPrior(server, { fingerprint, ...options } = {}) {
  const parts = fingerprint === null ? null : await downloadPrior(server, fingerprint, options);
  return parts && new Prior(await WebAssembly.instantiate(parts.engine), parts);
}

/** Made by `loadPrior`. */
export class Prior {
  /** @type {any} */
  #c;
  #address;
  #codebooks;
  #codeBits;

  /**
   * @param {WebAssembly.Instance} instance
   * @param {PriorDownload} parts
   */
  constructor(instance, { program, fingerprint, modelFingerprint, codebooks, codeBits }) {
    this.fingerprint = fingerprint;
    this.modelFingerprint = modelFingerprint;
    this.#codebooks = codebooks;
    this.#codeBits = codeBits;
    this.#c = instance.exports;
    this.#c._initialize();
    this.#address = this.#lend([program], (at) => this.#c.tw_prior_new(at, program.length, 0, 0));
    if (!this.#address) {
      throw new TonewireError("unsupported", "The server's prior is for another version.");
    }
  }

  /** Starts a stream, which has heard nothing yet. `free` it when it is over. */
  newState() {
    return allocated(this.#c.tw_prior_state_new(this.#address));
  }

  /** @param {number} state 0 is ignored. */
  free(state) {
    this.#c.tw_prior_state_free(state);
  }

  /**
   * Codes a block as a stream of its own. Codebooks past those that the prior knows are stored
   * plain, ahead of the coded ones.
   * @param {Uint16Array} codes Frame after frame.
   * @param {number} codebooks
   */
  encode(codes, codebooks) {
    const plain = codes.filter((_, i) => i % codebooks >= this.#codebooks);
    const state = this.newState();
    const coded = rangeCode(this.observe(state, codes, codebooks));
    this.free(state);
    return Uint8Array.from([...packBits(plain, this.#codeBits), ...coded]);
  }

  /**
   * Any bytes give some codes: damage is not noticed here.
   * @param {number} state
   * @param {Uint8Array} payload
   * @param {number} frames
   * @param {number} codebooks
   */
  decode(state, payload, frames, codebooks) {
    const width = Math.min(codebooks, this.#codebooks);
    const plain = unpackBits(payload, frames * (codebooks - width), this.#codeBits);
    const coded = payload.subarray(packedSize(plain.length, this.#codeBits));
    const known = new Int32Array(frames * width);
    this.#lend([coded, known], (from, to) => {
      succeeded(this.#c.tw_prior_decode(state, from, coded.length, frames, width, to));
      known.set(new Int32Array(this.#c.memory.buffer, to, known.length));
    });
    const [nextKnown, nextPlain] = [known.values(), plain.values()];
    return Uint16Array.from(
      { length: frames * codebooks },
      (_, i) => (i % codebooks < width ? nextKnown : nextPlain).next().value ?? 0,
    );
  }

  /**
   * Takes frames in. Returns (start, count, total) for each code that the prior knows.
   * @param {number} state
   * @param {Uint16Array} codes
   * @param {number} codebooks
   */
  observe(state, codes, codebooks) {
    const width = Math.min(codebooks, this.#codebooks);
    const known = Int32Array.from(codes.filter((_, i) => i % codebooks < width));
    const intervals = new BigInt64Array(3 * known.length);
    this.#lend([known, intervals], (from, to) => {
      succeeded(this.#c.tw_prior_observe(state, from, known.length / width, width, to, 0));
      intervals.set(new BigInt64Array(this.#c.memory.buffer, to, intervals.length));
    });
    return intervals;
  }

  /**
   * Copies arrays into the module's memory for the time of one call.
   * @template T
   * @param {ArrayBufferView[]} arrays
   * @param {(...addresses: number[]) => T} use
   */
  #lend(arrays, use) {
    const addresses = arrays.map(({ buffer, byteOffset, byteLength }) => {
      const address = allocated(this.#c.malloc(byteLength || 1));
      const bytes = new Uint8Array(buffer, byteOffset, byteLength);
      new Uint8Array(this.#c.memory.buffer, address).set(bytes);
      return address;
    });
    try {
      return use(...addresses);
    } finally {
      for (const address of addresses) this.#c.free(address);
    }
  }
}

/** @param {BigInt64Array} intervals */
function rangeCode(intervals) {
  let low = 0n;
  let range = 1n << 64n;
  let size = 8;
  for (let at = 0; at < intervals.length; at += 3) {
    const [start, count, total] = intervals.subarray(at, at + 3);
    const unit = range / total;
    low += unit * start;
    for (range = unit * count; range < 1n << 56n; range <<= 8n, size++) low <<= 8n;
  }
  const roundedUp = (/** @type {bigint} */ bits) => -((-low >> bits) << bits);
  const value = roundedUp(64n) < low + range ? roundedUp(64n) : roundedUp(56n);
  const bytes = fromHex(value.toString(16).padStart(2 * size, "0"));
  while (bytes[size - 1] === 0) size--;
  return bytes.subarray(0, size);
}
