export declare const ENCODE = 0;
export declare const DECODE = 1;
export declare class Engine {
    #private;
    /** Whether decoding gives audio. A spectral model with no vocoder stops at magnitudes. */
    synthesizes: boolean;
    /**
     * @param {WebAssembly.Instance} instance
     * @param {Uint8Array} program
     */
    constructor(instance: WebAssembly.Instance, program: Uint8Array);
    /** @param {typeof ENCODE | typeof DECODE} direction */
    newStream(direction: typeof ENCODE | typeof DECODE): number;
    /** @param {number} stream */
    freeStream(stream: number): void;
    /** @param {number} stream Taken back to its start. */
    resetStream(stream: number): void;
    /**
     * @param {number} stream
     * @param {number} frames Its length. A model that looks ahead finds its padding past them.
     */
    endStream(stream: number, frames: number): void;
    /**
     * @param {number} stream
     * @param {Float32Array} samples One mono frame, which each of the model's channels is given.
     * @param {Uint16Array} codes Filled. Its length is the count of codebooks.
     */
    encode(stream: number, samples: Float32Array, codes: Uint16Array): void;
    /**
     * @param {number} stream
     * @param {ArrayLike<number>} codes One frame. -1 omits a code.
     * @param {Float32Array} samples Filled with the mean of the model's channels.
     */
    decode(stream: number, codes: ArrayLike<number>, samples: Float32Array): void;
    /**
     * @param {number} stream
     * @param {Float32Array} samples Filled with the model's delay, which a stream holds back.
     */
    tail(stream: number, samples: Float32Array): void;
}
/** @param {number} address WebAssembly returns those past 2 GiB as negative numbers. */
export declare function allocated(address: number): number;
/** @param {number} status */
export declare function succeeded(status: number): void;
