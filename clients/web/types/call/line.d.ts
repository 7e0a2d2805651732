export declare class Line {
    #private;
    /**
     * @param {number[][]} plans From the widest to the thinnest: the IP kbit/s that each takes each
     *   way, its frames in a message, and its most codebooks in a frame.
     * @param {number} [kbit] The line's rate each way, if it is known.
     */
    constructor(plans: number[][], kbit?: number);
    get plan(): {
        kbit: number;
        bundle: number;
        codebooks: number;
    };
    /** Whether what is sent now would come too late to be of use. */
    get isFull(): boolean;
    /**
     * Call it often.
     * @param {{lastMs: number | null, waitedMs: number}} echo The last round trip, and how long the
     *   next has taken so far.
     * @param {number} now In milliseconds.
     */
    observe({ lastMs, waitedMs }: {
        lastMs: number | null;
        waitedMs: number;
    }, now: number): void;
}
