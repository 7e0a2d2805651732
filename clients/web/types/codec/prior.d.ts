import type { LoadOptions, PriorDownload } from "./download.js";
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
export declare function loadPrior(server: string | URL, { fingerprint, ...options }?: Omit<LoadOptions, "precision" | "decodeOnly"> & {
    fingerprint?: string | null;
}): Promise<Prior | null>;
/** Made by `loadPrior`. */
export declare class Prior {
    #private;
    fingerprint: string;
    modelFingerprint: string;
    /**
     * @param {WebAssembly.Instance} instance
     * @param {PriorDownload} parts
     */
    constructor(instance: WebAssembly.Instance, { program, fingerprint, modelFingerprint, codebooks, codeBits }: PriorDownload);
    /** Starts a stream, which has heard nothing yet. `free` it when it is over. */
    newState(): number;
    /** @param {number} state 0 is ignored. */
    free(state: number): void;
    /**
     * Codes a block as a stream of its own. Codebooks past those that the prior knows are stored
     * plain, ahead of the coded ones.
     * @param {Uint16Array} codes Frame after frame.
     * @param {number} codebooks
     */
    encode(codes: Uint16Array, codebooks: number): Uint8Array<ArrayBuffer>;
    /**
     * Any bytes give some codes: damage is not noticed here.
     * @param {number} state
     * @param {Uint8Array} payload
     * @param {number} frames
     * @param {number} codebooks
     */
    decode(state: number, payload: Uint8Array, frames: number, codebooks: number): Uint16Array<ArrayBuffer>;
    /**
     * Takes frames in. Returns (start, count, total) for each code that the prior knows.
     * @param {number} state
     * @param {Uint16Array} codes
     * @param {number} codebooks
     */
    observe(state: number, codes: Uint16Array, codebooks: number): BigInt64Array<ArrayBuffer>;
}
