/**
 * Every failure that the library reports. `code` is one of the server's (`unauthorized`, `busy`,
 * ...) or one of the library's, which docs/web.md lists. `message` can be shown to a user.
 */
export class TonewireError extends Error {
  /**
   * @param {string} code
   * @param {string} message
   * @param {ErrorOptions} [options]
   */
  constructor(code, message, options) {
    super(message, options);
    this.name = "TonewireError";
    this.code = code;
  }
}

/**
 * Returns `value` if it is a whole number from `low` to `high`, and otherwise throws `bad_setting`.
 * @param {string} name
 * @param {number} value
 * @param {number} low
 * @param {number} high
 */
export function checkRange(name, value, low, high) {
  if (!Number.isInteger(value) || value < low || value > high) {
    const rule = `${name} must be a whole number from ${low} to ${high}`;
    throw new TonewireError("bad_setting", `${rule}, not ${value}.`);
  }
  return value;
}

/**
 * Throws `bad_audio` unless `samples` is a Float32Array of finite numbers.
 * @param {Float32Array} samples
 */
export function checkSamples(samples) {
  if (!(samples instanceof Float32Array)) {
    throw new TonewireError("bad_audio", "Audio must be a Float32Array of mono samples.");
  }
  if (!samples.every(Number.isFinite)) {
    throw new TonewireError("bad_audio", "The audio holds a NaN or an infinity.");
  }
}

/**
 * Returns the number of frames in `codes`, or throws `bad_codes`.
 * @param {ArrayLike<number>} codes Frame after frame.
 * @param {number} codebooks Codes in each frame.
 * @param {{codebooks: number, codebookSize: number}} model
 */
export function checkCodes(codes, codebooks, model) {
  checkRange("codebooks", codebooks, 1, model.codebooks);
  if (codes.length % codebooks !== 0) {
    const problem = `${codes.length} codes are not whole frames of ${codebooks}.`;
    throw new TonewireError("bad_codes", problem);
  }
  for (let i = 0; i < codes.length; i++) {
    if (!Number.isInteger(codes[i]) || codes[i] < 0 || codes[i] >= model.codebookSize) {
      const rule = `Codes must be from 0 to ${model.codebookSize - 1}`;
      throw new TonewireError("bad_codes", `${rule}, not ${codes[i]}.`);
    }
  }
  return codes.length / codebooks;
}
