/**
 * Silence is what stays close to the room's noise floor.
 * A held note is its own floor, so it is told from noise by its pitch.
 */
export declare class SilenceGate {
    #private;
    /** The most that `push` returns. */
    mostFrames: number;
    /**
     * @param {number} frameSeconds
     * @param {number} sampleRate
     */
    constructor(frameSeconds: number, sampleRate: number);
    /**
     * Takes the next frame, and says how many of the latest to send. That is 0 in silence and 1 in
     * speech. Where speech begins it is more: the pre-roll.
     * @param {ArrayLike<number>} frame
     */
    push(frame: ArrayLike<number>): number;
}
