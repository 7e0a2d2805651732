/** A Kaiser-windowed sinc. Output `n` stands at the time `n / outRate`, and waits 4.5 ms at most. */
export declare class Resampler {
    #private;
    /**
     * @param {number} inRate
     * @param {number} outRate
     */
    constructor(inRate: number, outRate: number);
    /**
     * How many more samples must go in before `outputs` have come out, counted from the start.
     * @param {number} outputs
     */
    inputsUntil(outputs: number): number;
    /**
     * Returns the output that is now complete: `samples` itself, if the rates are equal.
     * @param {Float32Array} samples
     */
    push(samples: Float32Array): Float32Array<ArrayBufferLike>;
    /** Returns the samples that were still waiting. This ends the stream. */
    flush(): Float32Array<ArrayBufferLike>;
}
