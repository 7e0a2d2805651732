/**
 * Every failure that the library reports. `code` is one of the server's (`unauthorized`, `busy`,
 * ...) or one of the library's, which docs/web.md lists. `message` can be shown to a user.
 */
export declare class TonewireError extends Error {
    code: string;
    /**
     * @param {string} code
     * @param {string} message
     * @param {ErrorOptions} [options]
     */
    constructor(code: string, message: string, options?: ErrorOptions);
}
/**
 * Returns `value` if it is a whole number from `low` to `high`, and otherwise throws `bad_setting`.
 * @param {string} name
 * @param {number} value
 * @param {number} low
 * @param {number} high
 */
export declare function checkRange(name: string, value: number, low: number, high: number): number;
/**
 * Throws `bad_audio` unless `samples` is a Float32Array of finite numbers.
 * @param {Float32Array} samples
 */
export declare function checkSamples(samples: Float32Array): void;
/**
 * Returns the number of frames in `codes`, or throws `bad_codes`.
 * @param {ArrayLike<number>} codes Frame after frame.
 * @param {number} codebooks Codes in each frame.
 * @param {{codebooks: number, codebookSize: number}} model
 */
export declare function checkCodes(codes: ArrayLike<number>, codebooks: number, model: {
    codebooks: number;
    codebookSize: number;
}): number;
