// What one end of a call says: from samples to bundles of codes, with silence left out.

import { SilenceGate } from "../audio/silence.js";
import { frameCount } from "../wire/packets.js";
import { Backlog } from "./lateness.js";

/** @import { WorkerStream } from "../codec/coder.js" */
/** @import { Model } from "../wire/model.js" */
/** @import { Packet } from "../wire/packets.js" */
/** @import { Stream } from "../wire/stream.js" */
/** @import { Line } from "./line.js" */

/** @typedef {Pick<WorkerStream, "on" | "sendAudio" | "sendCodes" | "set" | "flush" | "clear" | "close">} CodingStream */

export class Voice {
  #stream;
  #line;
  #drop;
  #frameSamples;
  #gate;
  #backlog;
  #isTalking = true;
  /** @type {Float32Array[]} */
  #frame = []; // the chunks of the one that is not yet whole
  /** @type {Float32Array[][]} */
  #unsent = []; // the latest frames of silence, for the pre-roll
  /** @type {number[]} */
  #bundle = [];
  #bundleCodebooks = 0;

  /**
   * @param {CodingStream} encoder
   * @param {Stream} stream The call.
   * @param {Model} model
   * @param {Line | null} line Null for a server that takes no bundles. It may be an agent, which
   *   listens for the silence.
   * @param {((samples: number) => void) | null} drop Is told of what is late. Null: none may be dropped.
   */
  constructor(encoder, stream, { frameSamples, sampleRate }, line, drop) {
    this.encoder = encoder;
    this.#stream = stream;
    this.#line = line;
    this.#drop = drop;
    this.#frameSamples = frameSamples;
    this.#gate = line && new SilenceGate(frameSamples / sampleRate, sampleRate);
    this.#backlog = new Backlog(sampleRate);
    encoder.on("codes", (packet) => this.#gather(packet));
    encoder.on("flushed", () => this.#sendBundle());
  }

  /** @param {Float32Array} samples Part of a frame, as `Capture` gives. */
  say(samples) {
    if (this.#isTalking) this.#encode(samples);
    this.#frame.push(samples);
    if (this.#frame.reduce((sum, chunk) => sum + chunk.length, 0) < this.#frameSamples) return;
    const chunks = this.#frame.splice(0);
    if (!this.#gate) return;
    const count = this.#gate.push(chunks.flatMap((chunk) => [...chunk]));
    if (!this.#isTalking) {
      this.#unsent = [...this.#unsent, chunks].slice(-(count || this.#gate.mostFrames));
      if (count) for (const chunk of this.#unsent.splice(0).flat()) this.#encode(chunk);
    } else if (!count) this.flush();
    this.#isTalking = count > 0;
  }

  /** Sends all that is held back. The encoder's `flushed` follows. */
  flush() {
    this.#frame = [];
    this.#unsent = [];
    this.encoder.flush();
  }

  /** @param {Float32Array} samples */
  #encode(samples) {
    if (this.#drop && !this.#backlog.admits(samples.length)) this.#drop(samples.length);
    else this.encoder.sendAudio(samples);
  }

  /** @param {Packet} packet */
  #gather(packet) {
    this.#backlog.done(frameCount(packet) * this.#frameSamples);
    const { bundle = 1, codebooks: most = Infinity } = this.#line?.plan ?? {};
    const codebooks = Math.min(packet.codebooks, most);
    if (codebooks !== this.#bundleCodebooks) this.#sendBundle();
    this.#bundleCodebooks = codebooks;
    this.#bundle.push(...packet.codes.filter((_, i) => i % packet.codebooks < codebooks));
    if (this.#bundle.length >= bundle * codebooks) this.#sendBundle();
  }

  #sendBundle() {
    const [codes, codebooks] = [Uint16Array.from(this.#bundle.splice(0)), this.#bundleCodebooks];
    if (!codes.length) return;
    if (this.#drop && this.#line?.isFull)
      this.#drop((codes.length / codebooks) * this.#frameSamples);
    else this.#stream.sendCodes({ codes, codebooks });
  }
}
