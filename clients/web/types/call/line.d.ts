export type Plan = {
    /**
     * Frames in a message.
     */
    bundle: number;
    /**
     * The most in a frame.
     */
    codebooks: number;
    /**
     * About what that takes each way in IP packets, with TLS and the echoes.
     */
    kbit: number;
};
export declare class Line {
    #private;
    /**
     * @param {Plan[]} plans From the widest to the thinnest.
     * @param {number} [kbit] The line's rate each way, if it is known.
     */
    constructor(plans: Plan[], kbit?: number);
    get plan(): Plan;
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
