/** Samples, first in and first out. It allocates only to grow, as the audio thread needs. */
export declare class SampleQueue {
    #private;
    get length(): number;
    /** All that is queued, as a view that holds until the next `push`. */
    get samples(): Float32Array<ArrayBuffer>;
    /** @param {Float32Array} samples */
    push(samples: Float32Array): void;
    /**
     * Removes up to `count` samples, and returns them as a view that holds until the next `push`.
     * @param {number} count
     */
    take(count: number): Float32Array<ArrayBuffer>;
}
/** @param {Float32Array} samples */
export declare function meanPower(samples: Float32Array): number;
