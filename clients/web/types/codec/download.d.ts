export type LoadOptions = {
    /**
     * The server's token, or a ticket.
     */
    token?: string;
    /**
     * Default: compact for
     * `decodeOnly`; otherwise fp32 for a small model, and int8 for a large one.
     */
    precision?: "fp32" | "compact" | "int16" | "int8" | "fp16" | "bf16";
    /**
     * Leaves out the encoder, which a listener does not need.
     */
    decodeOnly?: boolean;
    /**
     * Asks the server nothing, and uses what this browser kept of an
     * earlier load. Without that, it rejects with `unreachable`.
     */
    offline?: boolean;
    onProgress?: (loadedBytes: number, totalBytes: number) => void;
    signal?: AbortSignal;
};
export type Download = {
    engine: WebAssembly.Module;
    program: Uint8Array<ArrayBuffer>;
    model: import("../wire/model.js").Model;
    defaultCodebooks: number;
    precision: string;
    decodeOnly: boolean;
};
export type PriorDownload = {
    engine: WebAssembly.Module;
    program: Uint8Array;
    fingerprint: string;
    modelFingerprint: string;
    /**
     * That it predicts.
     */
    codebooks: number;
    codeBits: number;
};
/**
 * @typedef {object} LoadOptions
 * @property {string} [token] The server's token, or a ticket.
 * @property {"fp32" | "compact" | "int16" | "int8" | "fp16" | "bf16"} [precision] Default: compact for
 *   `decodeOnly`; otherwise fp32 for a small model, and int8 for a large one.
 * @property {boolean} [decodeOnly] Leaves out the encoder, which a listener does not need.
 * @property {boolean} [offline] Asks the server nothing, and uses what this browser kept of an
 *   earlier load. Without that, it rejects with `unreachable`.
 * @property {(loadedBytes: number, totalBytes: number) => void} [onProgress]
 * @property {AbortSignal} [signal]
 */
/**
 * @typedef {object} Download
 * @property {WebAssembly.Module} engine
 * @property {Uint8Array<ArrayBuffer>} program
 * @property {import("../wire/model.js").Model} model
 * @property {number} defaultCodebooks
 * @property {string} precision
 * @property {boolean} decodeOnly
 */
/**
 * @typedef {object} PriorDownload
 * @property {WebAssembly.Module} engine
 * @property {Uint8Array} program
 * @property {string} fingerprint
 * @property {string} modelFingerprint
 * @property {number} codebooks That it predicts.
 * @property {number} codeBits
 */
/**
 * All that a `Codec` is made of. It can be posted to a worker.
 * @param {string | URL} server
 * @param {LoadOptions} options
 * @returns {Promise<Download>}
 */
export declare function download(server: string | URL, options: LoadOptions): Promise<Download>;
/**
 * All that a `Prior` is made of.
 * @param {string | URL} server
 * @param {string | undefined} wanted Its fingerprint. Default: the server's own, or else null.
 * @param {LoadOptions} options
 * @returns {Promise<PriorDownload | null>}
 */
export declare function downloadPrior(server: string | URL, wanted: string | undefined, options: LoadOptions): Promise<PriorDownload | null>;
/**
 * Has this browser keep the decoder and the priors, so that they load with `offline`. If that takes
 * more than `maxBytes`, nothing is fetched. Returns the bytes that are still missing.
 * @param {string | URL} server
 * @param {Pick<LoadOptions, "token" | "signal" | "onProgress"> & {maxBytes?: number}} [options]
 */
export declare function keepDecoder(server: string | URL, { maxBytes, onProgress, ...options }?: Pick<LoadOptions, "token" | "signal" | "onProgress"> & {
    maxBytes?: number;
}): Promise<number>;
/**
 * Asks a server which model it runs, without loading it.
 * @param {string | URL} server
 * @param {{token?: string, signal?: AbortSignal}} [options]
 * @returns {Promise<{model: import("../wire/model.js").Model, defaultCodebooks: number}>}
 */
export declare function describeModel(server: string | URL, options?: {
    token?: string;
    signal?: AbortSignal;
}): Promise<{
    model: import("../wire/model.js").Model;
    defaultCodebooks: number;
}>;
