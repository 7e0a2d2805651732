// An adaptive jitter buffer: audio arrives a frame at a time, unevenly, and must leave evenly.
//
// The least that was left at any arrival in the last 1.5 s is delay that was not needed. What of it
// exceeds the cushion is won back, by shortening pauses and by leaving out single pitch periods,
// which keeps the words and the pitch. Too little is made up in the same way, so a clock that
// drifts either way is absorbed.
//
// On a lossy line, long waits come back every few seconds. So it also keeps a reserve for the second
// longest wait of the last 20 s. The longest may have been a single stall. If a wait outlasts the
// reserve, what comes late is dropped, and playback stays in time.
//
// clients/live/jitter.py does the same, and tests/clients/live/test_jitter_traces.py holds both to
// one answer.

import { meanPower, SampleQueue } from "./queue.js";

const WINDOW_SECONDS = 1.5;
const TOLERANCE_SECONDS = 0.015;
const CATCH_UP_SECONDS = 2.5; // the time in which an excess should be gone
const LEAST_SPEED_UP = 0.1; // audio that is left out of speech, for each second played
const MOST_SPEED_UP = 1;
const SKIP_SECONDS = { live: 1, room: 5, file: Infinity }; // what is later than this is dropped
const WAIT_MEMORY_SECONDS = 20; // of talk
const LONGEST_WAIT_SECONDS = 0.74; // that a reserve covers. On a good line a longer one is a stall
const MOST_SLACK_SECONDS = 0.17; // or half the reserve
const LOSSY_SLACK_SECONDS = 0.06; // with more slack than this, long waits are the rule
const SHORTFALL_SECONDS = 0.09; // how far under the reserve that dropping may leave it
const FILE_LEAD_SECONDS = 0.42; // a room sends a file 0.32 s ahead, a frame at a time
const SHORTEST_PERIOD_SECONDS = 0.005;
const LONGEST_PERIOD_SECONDS = 0.015;
const OVERLAP_SECONDS = 0.005;
const PAUSE_POWER = 1e-3; // against the recent peak
const CONCEAL_SECONDS = 0.12;

/**
 * `live` keeps its delay least. `room` may be a file that is sent ahead, so it wins back only what
 * stalls cost it, and skips only after a long one. `file` is played exactly as it is.
 * @typedef {"live" | "room" | "file"} Source
 */

export class JitterBuffer {
  /** How often audio that was expected did not come in time. */
  underruns = 0;

  #rate;
  #cushion;
  #source;
  #shortest;
  #longest;
  #audio = new SampleQueue();
  #concealment = new SampleQueue();
  #history; // the last samples played
  #peakPower = 1e-6;
  #clock = 0; // samples played
  /** @type {{at: number, before: number, after: number}[]} */
  #arrivals = []; // with the samples that were here before each, and after
  #arrivedAt = 0;
  /** @type {number[]} */
  #waits = []; // from one arrival to the next
  #reserve = 0; // what an arrival that is on time should leave here
  #slack = 0; // an excess that is kept, since the next long wait would bring it back
  /** @type {number | null} */
  #startsAt = null; // set from an arrival until the audio runs out
  #startsWith = 0; // with this much it may start sooner,
  #earliestStart = 0; // though not before this
  #isExpected = false; // whether running out is a stall, and not the end of the talk
  #isStalled = false;
  /** @type {number | null} */
  #ranOutAt = null; // from a stall until playback starts again
  #stalledSamples = 0; // not yet won back
  #toRemove = 0; // negative: to add
  #speedUp = 0;
  #allowance = 0; // samples that may be removed or added outside a pause

  /**
   * @param {number} sampleRate
   * @param {number} cushionSeconds How much should be left when more arrives.
   * @param {Source} source
   */
  constructor(sampleRate, cushionSeconds, source) {
    this.#rate = sampleRate;
    this.#cushion = this.#samples(cushionSeconds);
    this.#source = source;
    this.#shortest = this.#samples(SHORTEST_PERIOD_SECONDS);
    this.#longest = this.#samples(LONGEST_PERIOD_SECONDS);
    this.#history = new Float32Array(2 * this.#longest);
  }

  /** Samples that wait to be played. */
  get length() {
    return this.#audio.length;
  }

  /** @param {Float32Array} samples */
  put(samples) {
    if (!samples.length) return;
    const isLive = this.#source === "live";
    if (isLive && this.#isExpected) this.#noteWait(this.#clock - this.#arrivedAt);
    const wanted = Math.max(this.#cushion + samples.length, this.#reserve);
    if (this.#startsAt === null) {
      this.#startsAt = this.#clock + wanted - samples.length;
      this.#startsWith = wanted;
      this.#earliestStart = this.#clock + (this.#isStalled ? this.#cushion : 0);
      this.#arrivals = [];
      this.#toRemove = 0;
    } else if (isLive && !this.#isExpected) {
      // A short pause keeps its length.
      this.#audio.push(new Float32Array(Math.max(wanted - samples.length - this.length, 0)));
    } else if (this.#source !== "file" && this.#clock >= this.#startsAt) {
      this.#plan(samples.length);
    }
    this.#audio.push(samples);
    if (this.#isStalled) {
      crossFade(null, this.#audio.samples, this.#samples(OVERLAP_SECONDS));
      this.#stalledSamples += this.#cushion; // which playback waits for again
    }
    this.#arrivedAt = this.#clock;
    this.#isExpected = true;
    this.#isStalled = false;
  }

  /** The talker has stopped: play what is here, and then expect nothing. */
  pause() {
    this.#isExpected = false;
    this.#isStalled = false;
    this.#ranOutAt = null;
    this.#stalledSamples = 0;
  }

  /** Drops what is not yet played, fading out within 5 ms. */
  clear() {
    const last = this.#audio.take(this.length).slice(0, this.#samples(OVERLAP_SECONDS));
    this.#audio.push(last.map((sample, i) => sample * (1 - i / last.length)));
    this.#concealment.take(Infinity);
    this.pause();
  }

  /**
   * Fills `out`: with concealment and then silence, if nothing has come.
   * @param {Float32Array} out
   */
  fill(out) {
    let played = 0;
    if (this.#startsAt !== null && this.length >= this.#startsWith) {
      this.#startsAt = Math.min(this.#startsAt, this.#earliestStart);
    }
    if (this.#startsAt !== null && this.#clock >= this.#startsAt) {
      this.#dropLate();
      this.#adjust(out.length);
      played = this.#play(out);
    }
    out.fill(0, played);
    out.set(this.#concealment.take(out.length - played), played);
    if (this.#isStalled) this.#stalledSamples += out.length - played;
    this.#clock += out.length;
  }

  get #isLossy() {
    return this.#slack > this.#samples(LOSSY_SLACK_SECONDS);
  }

  /** @param {number} seconds */
  #samples(seconds) {
    return Math.round(seconds * this.#rate);
  }

  /** @param {number} wait */
  #noteWait(wait) {
    const longest = this.#samples(LONGEST_WAIT_SECONDS);
    if (wait <= 0 || wait > longest * (this.#isLossy ? 2 : 1)) return;
    this.#waits.push(Math.min(wait, longest));
    const memory = this.#samples(WAIT_MEMORY_SECONDS);
    while (this.#waits.reduce((sum, each) => sum + each) > memory) this.#waits.shift();
    if (this.#waits.length <= 4) return;
    const waits = Int32Array.from(this.#waits).sort();
    const long = waits[waits.length - 2];
    this.#reserve = long + this.#samples(TOLERANCE_SECONDS);
    const spread = long + waits[waits.length - 3] - 2 * waits[waits.length >> 1];
    this.#slack = Math.min(spread, Math.max(this.#samples(MOST_SLACK_SECONDS), this.#reserve >> 1));
  }

  #dropLate() {
    if (this.#ranOutAt === null) return;
    const late = this.#clock - this.#ranOutAt;
    this.#ranOutAt = null;
    if (!this.#isLossy) return;
    const spare = this.length - this.#reserve;
    this.#audio.take(late <= spare + this.#samples(SHORTFALL_SECONDS) ? late : Math.max(spare, 0));
    crossFade(null, this.#audio.samples, this.#samples(OVERLAP_SECONDS));
  }

  /** @param {Float32Array} out */
  #play(out) {
    const ready = this.#audio.take(out.length);
    out.set(ready);
    const newest = ready.subarray(-this.#history.length);
    this.#history.copyWithin(0, newest.length).set(newest, this.#history.length - newest.length);
    const decay = 0.5 ** (ready.length / this.#rate);
    this.#peakPower = Math.max(this.#peakPower * decay, meanPower(ready), 1e-6);
    this.#concealment.take(Infinity);
    if (ready.length < out.length) {
      this.#startsAt = null;
      if (this.#isExpected) this.#stall(this.#clock + ready.length);
    }
    return ready.length;
  }

  /**
   * Plays the last pitch period again and again, fading out.
   * @param {number} at
   */
  #stall(at) {
    this.underruns++;
    if (this.#source === "file") return;
    this.#isStalled = true;
    this.#ranOutAt = at;
    const last = this.#history.subarray(-this.#period(this.#history.slice().reverse()));
    const count = this.#samples(CONCEAL_SECONDS);
    const repeated = new Float32Array(count);
    for (let i = 0; i < count; i++) repeated[i] = last[i % last.length] * (1 - i / count) ** 2;
    this.#concealment.push(repeated);
  }

  /**
   * Decides how much delay to shed or to add.
   * @param {number} coming The samples that are arriving.
   */
  #plan(coming) {
    this.#arrivals.push({ at: this.#clock, before: this.length, after: this.length + coming });
    const windowStart = this.#clock - this.#samples(WINDOW_SECONDS);
    if (this.#toRemove || this.#arrivals[0].at > windowStart) return;
    this.#arrivals = this.#arrivals.filter(({ at }) => at > windowStart);
    let excess = Math.min(
      Math.min(...this.#arrivals.map(({ before }) => before)) - this.#cushion,
      Math.max(...this.#arrivals.map(({ after }) => after)) - this.#reserve,
    );
    if (excess > 0 && this.#source === "room") {
      const beyondAFilesLead = excess - this.#samples(FILE_LEAD_SECONDS);
      excess = Math.max(Math.min(excess, this.#stalledSamples), beyondAFilesLead);
    }
    // Ordinary jitter is the cushion's to take.
    const tolerance = this.#samples(TOLERANCE_SECONDS);
    const least = -Math.max(this.#cushion >> 1, tolerance);
    const most = Math.max(this.#cushion >> 2, tolerance, this.#slack);
    if (excess > this.#samples(SKIP_SECONDS[this.#source])) {
      this.#splice(excess);
    } else if (excess < least || excess > most) {
      const wanted = excess / this.#samples(CATCH_UP_SECONDS);
      this.#toRemove = excess;
      this.#speedUp = Math.min(Math.max(wanted, LEAST_SPEED_UP), MOST_SPEED_UP);
    }
  }

  /**
   * Removes or repeats a few pitch periods at the front.
   * @param {number} playing The samples that are about to be played.
   */
  #adjust(playing) {
    if (!this.#toRemove) return;
    const longest = this.#longest;
    const sign = Math.sign(this.#toRemove);
    this.#allowance = Math.min(this.#allowance + this.#speedUp * playing, playing + longest);
    const most = sign > 0 ? 2 + Math.floor(playing / this.#shortest) : 1;
    for (let splices = most; splices && this.#toRemove; splices--) {
      if (this.length < 2 * longest + (sign > 0 ? playing : 0)) return;
      const front = this.#audio.samples.subarray(0, 2 * longest);
      const isPause = meanPower(front) < this.#peakPower * PAUSE_POWER;
      if (!isPause && this.#allowance < longest) return;
      const period = this.#period(front);
      if (!isPause) this.#allowance -= period;
      const left = Math.abs(this.#toRemove) - period;
      this.#splice(sign * period);
      this.#toRemove = left >= this.#shortest ? sign * left : 0;
    }
  }

  /**
   * The lag at which the start of `audio` is most like itself.
   * @param {Float32Array} audio Two of the longest periods.
   */
  #period(audio) {
    let best = { lag: this.#longest, likeness: -Infinity };
    for (let lag = this.#shortest; lag <= this.#longest; lag++) {
      let match = 0;
      let energy = 1e-9;
      for (let i = 0; i < this.#longest; i++) {
        match += audio[i] * audio[i + lag];
        energy += audio[i + lag] * audio[i + lag];
      }
      const likeness = match / Math.sqrt(energy);
      if (likeness >= best.likeness) best = { lag, likeness };
    }
    return best.lag;
  }

  /**
   * Cross-fades from the front to `count` samples further on.
   * @param {number} count If negative, that many are played twice.
   */
  #splice(count) {
    const overlap = this.#samples(OVERLAP_SECONDS);
    if (count > 0) {
      const fading = this.#audio.samples.slice(0, overlap);
      this.#audio.take(count);
      crossFade(fading, this.#audio.samples, overlap);
    } else {
      const all = this.#audio.take(this.length).slice();
      this.#audio.push(all.subarray(0, -count));
      crossFade(all.slice(-count, overlap - count), all, overlap);
      this.#audio.push(all);
    }
    for (const arrival of this.#arrivals) {
      arrival.before -= count;
      arrival.after -= count;
    }
    this.#stalledSamples = Math.max(this.#stalledSamples - Math.max(count, 0), 0);
  }
}

/**
 * Makes the first `count` samples of `rising` take over from `fading`, in place.
 * @param {Float32Array | null} fading Null is silence.
 * @param {Float32Array} rising
 * @param {number} count
 */
export function crossFade(fading, rising, count) {
  for (let i = 0; i < Math.min(count, rising.length); i++) {
    const from = fading?.[i] ?? 0;
    rising[i] = from + ((rising[i] - from) * i) / count;
  }
}
