export type Model = {
    name: string;
    /**
     * What .twr files call it. Only model.json gives it.
     */
    storedName?: string;
    /**
     * Codes mean something only to a model with the same one.
     */
    fingerprint: string;
    sampleRate: number;
    frameSamples: number;
    /**
     * How far decoded audio lags its frames.
     */
    delaySamples: number;
    /**
     * How long an encoder waits for what follows, and a decoder too.
     */
    lookaheadSamples: number;
    /**
     * The most codes that a frame may have.
     */
    codebooks: number;
    codebookSize: number;
    /**
     * A code's width on the wire.
     */
    codeBits: number;
};
/**
 * @typedef {object} Model
 * @property {string} name
 * @property {string} [storedName] What .twr files call it. Only model.json gives it.
 * @property {string} fingerprint Codes mean something only to a model with the same one.
 * @property {number} sampleRate
 * @property {number} frameSamples
 * @property {number} delaySamples How far decoded audio lags its frames.
 * @property {number} lookaheadSamples How long an encoder waits for what follows, and a decoder too.
 * @property {number} codebooks The most codes that a frame may have.
 * @property {number} codebookSize
 * @property {number} codeBits A code's width on the wire.
 */
/**
 * @param {Record<string, any>} said A `ready` message, or model.json.
 * @returns {Model}
 */
export declare function readModel(said: Record<string, any>): Model;
/**
 * The codes' own rate in bit/s, without the headers that carry them.
 * @param {Model} model
 * @param {number} codebooks
 */
export declare function codeBitrate(model: Model, codebooks: number): number;
