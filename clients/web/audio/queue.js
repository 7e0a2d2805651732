/** Samples, first in and first out. It allocates only to grow, as the audio thread needs. */
export class SampleQueue {
  #store = new Float32Array(4096);
  #start = 0;
  #end = 0;

  get length() {
    return this.#end - this.#start;
  }

  /** All that is queued, as a view that holds until the next `push`. */
  get samples() {
    return this.#store.subarray(this.#start, this.#end);
  }

  /** @param {Float32Array} samples */
  push(samples) {
    if (this.#end + samples.length > this.#store.length) {
      const kept = this.samples;
      const needed = 2 * (kept.length + samples.length);
      if (needed > this.#store.length) this.#store = new Float32Array(needed);
      this.#store.set(kept);
      this.#start = 0;
      this.#end = kept.length;
    }
    this.#store.set(samples, this.#end);
    this.#end += samples.length;
  }

  /**
   * Removes up to `count` samples, and returns them as a view that holds until the next `push`.
   * @param {number} count
   */
  take(count) {
    const taken = this.#store.subarray(this.#start, Math.min(this.#start + count, this.#end));
    this.#start += taken.length;
    return taken;
  }
}

/** @param {Float32Array} samples */
export function meanPower(samples) {
  let sum = 0;
  for (let i = 0; i < samples.length; i++) sum += samples[i] * samples[i];
  return sum / (samples.length || 1);
}
