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
    onProgress?: (loadedBytes: number, totalBytes: number) => void;
    signal?: AbortSignal;
};
export type ProgramFile = {
    url: string;
    bytes: number;
    sha256: string;
    precision: string;
};
export type Download = {
    engine: WebAssembly.Module;
    program: Uint8Array<ArrayBuffer>;
    model: import("../wire/model.js").Model;
    defaultCodebooks: number;
    precision: string;
    decodeOnly: boolean;
};
/**
 * @typedef {object} LoadOptions
 * @property {string} [token] The server's token, or a ticket.
 * @property {"fp32" | "compact" | "int16" | "int8" | "fp16" | "bf16"} [precision] Default: compact for
 *   `decodeOnly`; otherwise fp32 for a small model, and int8 for a large one.
 * @property {boolean} [decodeOnly] Leaves out the encoder, which a listener does not need.
 * @property {(loadedBytes: number, totalBytes: number) => void} [onProgress]
 * @property {AbortSignal} [signal]
 */
/** @typedef {{url: string, bytes: number, sha256: string, precision: string}} ProgramFile */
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
 * All that a `Codec` is made of. It can be posted to a worker.
 * @param {string | URL} server
 * @param {LoadOptions} options
 * @returns {Promise<Download>}
 */
export declare function download(server: string | URL, options: LoadOptions): Promise<Download>;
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
