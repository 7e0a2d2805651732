// .twr files as users meet them: codes to bytes, and bytes to codes or to sound.

import { checkCodes, checkRange, TonewireError } from "../errors.js";
import { packBits, unpackBits } from "../wire/packets.js";
import {
  MAX_BLOCK_FRAMES,
  PLAIN,
  packContainer,
  RECOUNTED,
  RESTARTED,
  unpackContainer,
} from "./container.js";
import { framesFor, hasSameCodes } from "./header.js";

/** @import { Codec } from "../codec/codec.js" */
/** @import { Prior } from "../codec/prior.js" */
/** @import { Model } from "../wire/model.js" */
/** @import { Block, Container } from "./container.js" */

const BLOCK_FRAMES = 125; // damage costs 10 s at most
const DECODED_FRAMES = 25; // in each piece of sound

/**
 * @typedef {object} Recording
 * @property {Model} model
 * @property {Uint16Array | number[]} codes All that an encoder gave, with its `flush`.
 * @property {number} codebooks Codes in each frame.
 * @property {number} samples How many the encoder was given.
 * @property {number} [sampleRate] Of those samples. Default: the model's.
 * @property {number} [channels] What `tonewire decode` is to give. Default: 1.
 * @property {[name: string, text: string][]} [tags]
 */

/**
 * The bytes of a .twr file, as Python writes them.
 *
 * @example
 * const codes = [...encoder.push(audio), ...encoder.flush()];
 * const recording = { model: codec.model, codes, codebooks: 16, samples: audio.length };
 * const bytes = writeTwr(recording, { prior: await loadPrior(url) });
 *
 * @param {Recording} recording
 * @param {{prior?: Prior | null, short?: boolean}} [options] With a `prior`, it is entropy-coded.
 *   Up to 1,024 frames take the short form of version 3, unless `short` is false.
 */
export function writeTwr(recording, { prior = null, short = true } = {}) {
  const { model, codebooks, samples, sampleRate = model.sampleRate } = recording;
  const { channels = 1, tags = [] } = recording;
  const frames = checkCodes(recording.codes, codebooks, model);
  checkRange("sampleRate", sampleRate, 1000, 384_000);
  checkRange("channels", channels, 1, 1024);
  checkRange("samples", samples, 0, Number.MAX_SAFE_INTEGER);
  if (!Array.isArray(tags) || !tags.every((tag) => Array.isArray(tag) && tag.length === 2)) {
    throw new TonewireError("bad_setting", "tags must be a list of [name, text] pairs.");
  }
  if (prior && prior.modelFingerprint !== model.fingerprint) {
    throw new TonewireError("wrong_model", `The prior is not for the model ${model.name}.`);
  }
  const header = {
    model: asStored(model),
    prior: prior?.fingerprint ?? null,
    codebooks,
    sampleRate,
    channels,
    tags,
  };
  const needed = framesFor(header, samples);
  // An encoder's flush also codes what the model looks ahead to, which a file leaves out.
  const spare = Math.ceil((model.lookaheadSamples ?? 0) / model.frameSamples);
  if (frames < needed || frames > needed + spare) {
    const problem = `${samples} samples take ${needed} frames, not ${frames}.`;
    throw new TonewireError("bad_codes", `${problem} Was the encoder flushed, once?`);
  }

  const isShort = short && needed <= MAX_BLOCK_FRAMES;
  /** @type {Block[]} */
  const blocks = [];
  const span = codebooks * (isShort ? MAX_BLOCK_FRAMES : BLOCK_FRAMES);
  const stored = Uint16Array.from(recording.codes.slice(0, needed * codebooks));
  for (const codes of inPieces(stored, span)) {
    const plain = packBits(codes, header.model.codeBits);
    const coded = prior?.encode(codes, codebooks) ?? plain;
    const [kind, payload] = coded.length < plain.length ? [RESTARTED, coded] : [PLAIN, plain];
    blocks.push({ kind, frames: codes.length / codebooks, payload });
  }
  return packContainer({ header, blocks, samples, isShort });
}

/**
 * Opens a .twr file of any version, and checks all of it. Throws `bad_file`.
 *
 * @example
 * const file = readTwr(await blob.arrayBuffer());
 * const prior = await loadPrior(url, { fingerprint: file.prior });
 * for (const samples of file.decode(codec, prior)) play(samples);
 *
 * @param {Uint8Array | ArrayBuffer} bytes
 */
export function readTwr(bytes) {
  if (bytes instanceof Blob) {
    throw new TonewireError("bad_file", "Give readTwr the file's bytes: await blob.arrayBuffer().");
  }
  return new TwrFile(unpackContainer(new Uint8Array(bytes)));
}

/** Made by `readTwr`. */
export class TwrFile {
  #blocks;

  /** @param {Container} container */
  constructor({ header, blocks, samples }) {
    this.#blocks = blocks;
    this.model = header.model;
    /** The fingerprint of the prior that its codes need, or null if they are all plain. */
    this.prior = blocks.some(({ kind }) => kind !== PLAIN) ? header.prior : null;
    this.codebooks = header.codebooks;
    /** The recording's, as are `channels` and `samples`. */
    this.sampleRate = header.sampleRate;
    this.channels = header.channels;
    this.samples = samples;
    this.seconds = samples / header.sampleRate;
    this.tags = header.tags;
  }

  /**
   * Throws `wrong_model` unless `model` gives this file's codes their meaning.
   * @param {Model} model
   */
  checkModel(model) {
    if (hasSameCodes(this.model, asStored(model)) && this.codebooks <= model.codebooks) return;
    const { name, fingerprint } = this.model;
    const needed = `The file was made with the model ${name.slice(0, 64)} (${fingerprint})`;
    const given = `the server has ${model.name} (${model.fingerprint})`;
    throw new TonewireError("wrong_model", `${needed}, but ${given}.`);
  }

  /**
   * Its codes, frame after frame.
   * @param {Prior | null} [prior]
   */
  codes(prior = null) {
    if (this.#blocks.some(({ kind }) => kind === RECOUNTED)) {
      throw new TonewireError("bad_codes", "The file's count of codebooks changes. Decode it.");
    }
    const frames = this.#blocks.reduce((sum, block) => sum + block.frames, 0);
    const codes = new Uint16Array(frames * this.codebooks);
    let at = 0;
    for (const [block] of this.#codesByBlock(prior)) {
      codes.set(block, at);
      at += block.length;
    }
    return codes;
  }

  /**
   * Its sound, as mono at the model's rate, in pieces of up to two seconds or so.
   * @param {Codec} codec
   * @param {Prior | null} [prior]
   * @returns {Generator<Float32Array>}
   */
  *decode(codec, prior = null) {
    this.checkModel(codec.model);
    const decoder = codec.decoder();
    let left = Math.ceil((this.samples * this.model.sampleRate) / this.sampleRate);
    for (const [block, codebooks] of this.#codesByBlock(prior)) {
      for (const codes of inPieces(block, DECODED_FRAMES * codebooks)) {
        const samples = decoder.push(codes, codebooks).subarray(0, left);
        left -= samples.length;
        yield samples;
      }
    }
    yield decoder.flush().subarray(0, left);
  }

  /**
   * @param {Prior | null} prior
   * @returns {Generator<[codes: Uint16Array, codebooks: number]>}
   */
  *#codesByBlock(prior) {
    if (this.prior && prior?.fingerprint !== this.prior) {
      throw new TonewireError("wrong_model", `The file needs the prior ${this.prior}.`);
    }
    const { codebooks } = this;
    let state = 0; // the prior's, from the first entropy-coded block on
    try {
      for (const { kind, frames, payload } of this.#blocks) {
        if (prior && kind === RESTARTED) {
          prior.free(state);
          state = prior.newState();
        }
        if (kind === RECOUNTED) {
          const count = payload[0];
          yield [unpackBits(payload.subarray(1), frames * count, this.model.codeBits), count];
        } else if (prior && kind !== PLAIN) {
          yield [prior.decode(state, payload, frames, codebooks), codebooks];
        } else {
          const codes = unpackBits(payload, frames * codebooks, this.model.codeBits);
          if (state) prior?.observe(state, codes, codebooks);
          yield [codes, codebooks];
        }
      }
    } finally {
      prior?.free(state);
    }
  }
}

/** @param {Model} model A file's codes may be narrower than the wire's. */
function asStored(model) {
  const codeBits = Math.ceil(Math.log2(model.codebookSize));
  return { ...model, name: model.storedName ?? model.name, codeBits };
}

/**
 * @param {Uint16Array} codes
 * @param {number} size
 */
function* inPieces(codes, size) {
  for (let at = 0; at < codes.length; at += size) yield codes.subarray(at, at + size);
}
