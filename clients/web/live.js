// What calls and sessions share: an audio context, a coder, a stream, and one way to end.

import {
  holdAudioSession,
  loadWorklets,
  resumeAfterInterruptions,
  startAudio,
} from "./audio/context.js";
import { Player } from "./audio/nodes.js";
import { loadCoder } from "./codec/coder.js";
import { Emitter } from "./emitter.js";
import { TonewireError } from "./errors.js";

/** @import { Coder, CoderOptions } from "./codec/coder.js" */
/** @import { Model } from "./wire/model.js" */
/** @import { State, Stream } from "./wire/stream.js" */

/**
 * @typedef {object} LiveSettings
 * @property {string | URL} url The server.
 * @property {number} [codebooks] To send. Default: the model's.
 * @property {Coder} [coder] Default: a new one, from `url`.
 * @property {AudioContext} [context] Default: a new one, so begin within a click's handler.
 * @property {AudioNode} [destination] Default: the loudspeaker.
 * @property {number} [bufferMs] The jitter buffer's cushion. Default: 40.
 * @property {number} [reconnectSeconds] Default: 30.
 */

/** @typedef {LiveSettings & CoderOptions} LiveOptions */

/**
 * @typedef {object} Stats
 * @property {number} bytesSent On all its websockets, with their framing.
 * @property {number} bytesReceived
 * @property {number} ipBytesSent The same with an estimate of the headers and acknowledgements.
 * @property {number} ipBytesReceived
 * @property {number} underruns How often audio came too late to play.
 * @property {number} bufferedMs Audio that waits in the jitter buffer.
 */

/**
 * @typedef {object} LiveEvents
 * @property {State} state
 * @property {{lateMs: number}} overload The server is this late, or 0 once it has caught up.
 * @property {TonewireError} error It is over.
 */

/**
 * @template {LiveEvents} Events
 * @extends {Emitter<Events>}
 */
export class Live extends Emitter {
  /** @type {State} */
  state = "connecting";
  /** @type {Coder | null} */
  coder = null;
  /** @type {Model | null} */
  model = null;
  /**
   * @protected
   * @type {Player | null}
   */
  player = null;

  #options;
  #stopping = new AbortController();
  /** @type {Set<{close: () => unknown}>} */
  #owned = new Set();
  /** @type {import("./wire/connection.js").Traffic[]} */
  #traffic = [];

  /**
   * @param {LiveOptions} options
   * @param {AudioNode} [input] What is to be sent. Its context is used.
   */
  constructor(options, input) {
    super();
    this.#options = options;
    const given = options.context ?? (input ?? options.destination)?.context;
    this.context = /** @type {AudioContext} */ (given ?? this.own(startAudio()));
    // Any input but a file may have a microphone behind it.
    const records = Boolean(input) && !(input instanceof MediaElementAudioSourceNode);
    this.own(holdAudioSession({ records }));
    this.own(resumeAfterInterruptions(this.context));
    options.signal?.addEventListener("abort", () => this.close(), {
      signal: this.#stopping.signal,
    });
    if (options.signal?.aborted) this.close();
  }

  /** @returns {Stats} */
  get stats() {
    return {
      bytesSent: this.#traffic.reduce((sum, { sent }) => sum + sent, 0),
      bytesReceived: this.#traffic.reduce((sum, { received }) => sum + received, 0),
      ipBytesSent: this.#traffic.reduce((sum, { ipSent }) => sum + ipSent, 0),
      ipBytesReceived: this.#traffic.reduce((sum, { ipReceived }) => sum + ipReceived, 0),
      underruns: this.player?.underruns ?? 0,
      bufferedMs: 1000 * (this.player?.bufferedSeconds ?? 0),
    };
  }

  /** Hangs up, and releases the microphone and all else that it was not lent. */
  close() {
    this.#closeWith(new TonewireError("closed", "It was stopped before it had started."));
  }

  /**
   * Runs `start`, and closes if that fails.
   * @protected
   * @param {() => Promise<void>} start
   */
  async starting(start) {
    const { signal } = this.#stopping;
    try {
      signal.throwIfAborted();
      await start();
      signal.throwIfAborted();
      return this;
    } catch (error) {
      this.#closeWith(error);
      throw signal.reason;
    }
  }

  /**
   * Loads the worklets, and a coder unless one was given.
   * @protected
   */
  async prepare() {
    const { url, coder } = this.#options;
    const { signal } = this.#stopping;
    await loadWorklets(this.context);
    this.coder = coder ?? this.own(await loadCoder(url, { ...this.#options, signal }));
    signal.throwIfAborted();
    return this.coder;
  }

  /**
   * Has `thing` closed along with this: at once, if this is closed already.
   * @protected
   * @template {{close: () => unknown}} Thing
   * @param {Thing} thing
   */
  own(thing) {
    if (this.state === "closed") thing.close();
    else this.#owned.add(thing);
    return thing;
  }

  /**
   * Closes something that it owns, ahead of the rest.
   * @protected
   * @param {{close: () => unknown} | null | undefined} thing
   */
  release(thing) {
    if (thing && this.#owned.delete(thing)) thing.close();
  }

  /**
   * Owns a source, a worker's stream or a server's, whose failure is then the end of this.
   * @protected
   * @template {{close: () => unknown, on: (name: "error", listener: (error: TonewireError) => void) => unknown}} Part
   * @param {Part} part
   */
  dependOn(part) {
    part.on("error", (error) => this.fail(error));
    if ("traffic" in part) this.#traffic.push(/** @type {any} */ (part.traffic));
    return this.own(part);
  }

  /**
   * Depends on the main stream, and takes its state as this one's.
   * @protected
   * @param {Stream} stream
   */
  follow(stream) {
    stream.on("state", (state) => state !== "closed" && this.#setState(state));
    stream.on("overload", (overload) => this.emit("overload", overload));
    return this.dependOn(stream);
  }

  /**
   * @protected
   * @param {import("./audio/jitter.js").Source} source
   * @param {Model} model
   */
  startPlayer(source, { sampleRate }) {
    const { destination = this.context.destination, bufferMs = 40 } = this.#options;
    const options = { sampleRate, cushionSeconds: bufferMs / 1000, source };
    this.player = this.own(new Player(destination, options));
    return this.player;
  }

  /**
   * @protected
   * @param {TonewireError} error
   */
  fail(error) {
    if (this.state === "closed") return;
    this.#closeWith(error);
    this.emit("error", error);
  }

  /** @param {unknown} reason */
  #closeWith(reason) {
    this.#stopping.abort(reason);
    for (const thing of [...this.#owned].reverse()) this.release(thing);
    this.#setState("closed");
  }

  /** @param {State} state */
  #setState(state) {
    if (this.state === state || this.state === "closed") return;
    this.state = state;
    this.emit("state", state);
  }
}
