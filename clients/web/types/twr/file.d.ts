import type { Codec } from "../codec/codec.js";
import type { Prior } from "../codec/prior.js";
import type { Model } from "../wire/model.js";
import type { Container } from "./container.js";
export type Recording = {
    model: Model;
    /**
     * All that an encoder gave, with its `flush`.
     */
    codes: Uint16Array | number[];
    /**
     * Codes in each frame.
     */
    codebooks: number;
    /**
     * How many the encoder was given.
     */
    samples: number;
    /**
     * Of those samples. Default: the model's.
     */
    sampleRate?: number;
    /**
     * What `tonewire decode` is to give. Default: 1.
     */
    channels?: number;
    tags?: [name: string, text: string][];
};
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
export declare function writeTwr(recording: Recording, { prior, short }?: {
    prior?: Prior | null;
    short?: boolean;
}): Uint8Array<ArrayBuffer>;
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
export declare function readTwr(bytes: Uint8Array | ArrayBuffer): TwrFile;
/** Made by `readTwr`. */
export declare class TwrFile {
    #private;
    model: import("./header.js").StoredModel;
    /** The fingerprint of the prior that its codes need, or null if they are all plain. */
    prior: string | null;
    codebooks: number;
    /** The recording's, as are `channels` and `samples`. */
    sampleRate: number;
    channels: number;
    samples: number;
    seconds: number;
    tags: [name: string, text: string][];
    /** @param {Container} container */
    constructor({ header, blocks, samples }: Container);
    /**
     * Throws `wrong_model` unless `model` gives this file's codes their meaning.
     * @param {Model} model
     */
    checkModel(model: Model): void;
    /**
     * Its codes, frame after frame.
     * @param {Prior | null} [prior]
     */
    codes(prior?: Prior | null): Uint16Array<ArrayBuffer>;
    /**
     * Its sound, as mono at the model's rate, in pieces of up to two seconds or so.
     * @param {Codec} codec
     * @param {Prior | null} [prior]
     * @returns {Generator<Float32Array>}
     */
    decode(codec: Codec, prior?: Prior | null): Generator<Float32Array>;
}
