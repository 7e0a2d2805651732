// What a server says of its model, in `ready` and in model.json.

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
export function readModel(said) {
  return {
    name: said.model,
    storedName: said.stored_name,
    fingerprint: said.fingerprint,
    sampleRate: said.model_sample_rate ?? said.sample_rate,
    frameSamples: said.frame_samples,
    delaySamples: said.delay_samples,
    lookaheadSamples: said.model_lookahead_samples ?? 0,
    codebooks: said.max_codebooks ?? said.codebooks,
    codebookSize: said.codebook_size,
    codeBits: said.code_bits,
  };
}

/**
 * The codes' own rate in bit/s, without the headers that carry them.
 * @param {Model} model
 * @param {number} codebooks
 */
export function codeBitrate(model, codebooks) {
  return (codebooks * model.codeBits * model.sampleRate) / model.frameSamples;
}
