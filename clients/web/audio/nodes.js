// The page's handles on the two processors in worklets.js.

import { Emitter } from "../emitter.js";

/** @import { Model } from "../wire/model.js" */
/** @typedef {{audio: Float32Array, finished: void}} CaptureEvents */
/** @typedef {{drained: void, report: void}} PlayerEvents */

/**
 * Taps a node, as mono at the model's rate. Each chunk is a quarter of a frame, so a frame's last
 * sample never waits for a chunk to fill.
 * @extends {Emitter<CaptureEvents>}
 */
export class Capture extends Emitter {
  #source;
  #node;

  /**
   * @param {AudioNode} source
   * @param {Model} model
   */
  constructor(source, { sampleRate, frameSamples }) {
    super();
    this.#source = source;
    this.#node = new AudioWorkletNode(source.context, "tonewire-capture", {
      channelCountMode: "max", // every channel, for our own mix
      outputChannelCount: [1],
      processorOptions: { sampleRate, chunkSamples: Math.floor(frameSamples / 4) },
    });
    this.#node.port.onmessage = ({ data }) =>
      data ? this.emit("audio", data) : this.emit("finished");
    source.connect(this.#node).connect(source.context.destination); // silent, but it keeps the node pulled
  }

  /** Emits what is left, and then `finished`. */
  finish() {
    this.#node.port.postMessage("finish");
  }

  close() {
    this.#node.port.onmessage = null;
    this.finish();
    try {
      this.#source.disconnect(this.#node);
    } catch {
      // The app has disconnected its node already.
    }
    this.#node.disconnect();
  }
}

/**
 * @typedef {object} PlayerOptions
 * @property {number} sampleRate Of the audio that it is given.
 * @property {number} cushionSeconds
 * @property {import("./jitter.js").Source} source
 */

/**
 * Plays any number of voices, each through an adaptive jitter buffer.
 * @extends {Emitter<PlayerEvents>}
 */
export class Player extends Emitter {
  underruns = 0;
  /** The most that any voice has waiting. */
  bufferedSeconds = 0;
  #node;

  /**
   * @param {AudioNode} destination
   * @param {PlayerOptions} options
   */
  constructor(destination, options) {
    super();
    this.#node = new AudioWorkletNode(destination.context, "tonewire-player", {
      numberOfInputs: 0,
      outputChannelCount: [1],
      processorOptions: options,
    });
    this.#node.port.onmessage = ({ data }) => {
      this.underruns = data.underruns;
      this.bufferedSeconds = data.bufferedSeconds;
      this.emit("report");
      if (data.isDrained) this.emit("drained");
    };
    this.#node.connect(destination);
  }

  /** @param {Float32Array} samples */
  play(samples, voice = 0) {
    this.#node.port.postMessage({ order: "play", voice, samples });
  }

  /** The voice has stopped on purpose, so its silence is not concealed. */
  pause(voice = 0) {
    this.#node.port.postMessage({ order: "pause", voice });
  }

  /** Drops what the voice has waiting. */
  clear(voice = 0) {
    this.#node.port.postMessage({ order: "clear", voice });
  }

  remove(voice = 0) {
    this.#node.port.postMessage({ order: "remove", voice });
  }

  /** Plays what is left, and then emits `drained`. */
  drain() {
    this.#node.port.postMessage({ order: "drain" });
  }

  close() {
    this.#node.port.onmessage = null;
    this.#node.port.postMessage({ order: "close" });
    this.#node.disconnect();
  }
}
