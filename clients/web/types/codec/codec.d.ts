import { Engine } from "./engine.js";
import type { Download, LoadOptions } from "./download.js";
import type { Model } from "../wire/model.js";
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
export declare function loadCodec(server: string | URL, options?: LoadOptions): Promise<Codec>;
/** @param {Download} parts */
export declare function buildCodec(parts: Download): Promise<Codec>;
export declare class Codec {
    #private;
    model: Model;
    defaultCodebooks: number;
    precision: string;
    decodeOnly: boolean;
    /**
     * @param {Engine} engine
     * @param {Download} parts
     */
    constructor(engine: Engine, { model, defaultCodebooks, precision, decodeOnly }: Download);
    /** @param {{sampleRate?: number, codebooks?: number}} [options] Both default to the model's. */
    encoder({ sampleRate, codebooks }?: {
        sampleRate?: number;
        codebooks?: number;
    }): Encoder;
    /** @param {{sampleRate?: number}} [options] */
    decoder({ sampleRate }?: {
        sampleRate?: number;
    }): Decoder;
}
/** One stream of audio on its way to codes. Made by `Codec.encoder`. */
export declare class Encoder {
    #private;
    /**
     * @param {Engine} engine
     * @param {Model} model
     * @param {number} sampleRate
     * @param {number} codebooks
     */
    constructor(engine: Engine, model: Model, sampleRate: number, codebooks: number);
    /** Codes in each frame. It may be set at any time. */
    get codebooks(): number;
    set codebooks(count: number);
    /**
     * Returns the codes of the frames that are now complete, frame after frame. There may be none.
     * @param {Float32Array} samples Mono, from -1 to 1, of any length.
     */
    push(samples: Float32Array): Uint16Array<ArrayBuffer>;
    /** Pads the audio with silence until its last sample is coded. More may follow the padding. */
    flush(): Uint16Array<ArrayBuffer>;
    /** Frees the stream's memory now, and not when it is collected. */
    close(): void;
}
/** One stream of codes on its way to audio. Made by `Codec.decoder`. */
export declare class Decoder {
    #private;
    /**
     * @param {Engine} engine
     * @param {Model} model
     * @param {number} sampleRate
     */
    constructor(engine: Engine, model: Model, sampleRate: number);
    /**
     * Returns mono samples, which lag the frames by the model's `delaySamples` and `lookaheadSamples`.
     * @param {Uint16Array | number[]} codes Frame after frame.
     * @param {number} codebooks Codes in each frame. It may differ from push to push.
     */
    push(codes: Uint16Array | number[], codebooks: number): Float32Array<ArrayBufferLike>;
    /** Stands in for frames that never arrived: the last one again, fading to silence. */
    conceal(frames?: number): Float32Array<ArrayBufferLike>;
    /**
     * Returns the samples that were held back.
     * @param {{end?: boolean}} [options] Unless `end` is false, the stream ends. Otherwise only an
     *   utterance does: a model that looks ahead finishes it, and begins the next afresh.
     */
    flush({ end }?: {
        end?: boolean;
    }): Float32Array<ArrayBuffer>;
    /** Frees the stream's memory now, and not when it is collected. */
    close(): void;
}
