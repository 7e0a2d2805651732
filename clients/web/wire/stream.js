// The protocol client: one stream of any mode, which dials again when its connection is lost.

import { Emitter } from "../emitter.js";
import { checkCodes, checkSamples, TonewireError } from "../errors.js";
import { socketUrl } from "./address.js";
import { Connection } from "./connection.js";
import { readModel } from "./model.js";
import * as packets from "./packets.js";

/** @import { Model } from "./model.js" */
/** @import { Packet } from "./packets.js" */
/** @import { Traffic } from "./connection.js" */

const FIRST_WAIT_MS = 100;
const LONGEST_WAIT_MS = 2000;
const MESSAGE_SAMPLES = 1 << 14;
// A taken room or a full call may hold our own last connection, until the server misses it.
const RETRYABLE_CODES = new Set([
  "unreachable",
  "connection_lost",
  "shutting_down",
  "busy",
  "slow_reader",
  "room_taken",
  "call_full",
]);

/**
 * @typedef {object} StreamOptions
 * @property {string | URL} url The server.
 * @property {"encode" | "decode" | "roundtrip" | "publish" | "listen" | "call"} mode
 * @property {string} [room] To publish or listen to.
 * @property {string} [call] To join.
 * @property {"pcm" | "codes"} [media] What a room's end or a round trip carries. Default: pcm.
 * @property {number} [sampleRate] Of the mono PCM, both ways. Default: the model's.
 * @property {number} [codebooks] Default: the model's.
 * @property {string} [token] The server's token, or a ticket.
 * @property {string} [fingerprint] Refuse a server with any other model.
 * @property {string} [displayName] What the others in a call see.
 * @property {string} [resume] A member's key: for one of its streams, at its call's path.
 * @property {string} [replaces] The key of a member who is to leave, if this one is let in.
 * @property {boolean} [speechEnd] Ask for `speechEnd` events.
 * @property {number} [reconnectSeconds] How long to dial again for. Default: 30.
 */

/**
 * @typedef {object} Ready
 * @property {Model} model
 * @property {number} sampleRate
 * @property {number} codebooks
 * @property {string[]} features
 * @property {boolean} listenOnly Whether the ticket forbids sending.
 * @property {string} displayName What the others in a call see.
 * @property {string} [resume] With this key, a new connection is the same member of the call.
 * @property {number[][]} plans For a call on a thin line: kbit/s, bundle and codebooks.
 */

/** @typedef {"connecting" | "open" | "stalled" | "reconnecting" | "closed"} State */

/**
 * @typedef {object} StreamEvents
 * @property {Ready} ready After each connection. The server's codec state starts afresh with each.
 * @property {State} state
 * @property {Float32Array} audio
 * @property {Packet & {member?: number}} codes
 * @property {{member?: number}} flushed
 * @property {{member?: number}} cleared
 * @property {{id: number, name: string, present: boolean, muted: boolean, listenOnly: boolean, recording: boolean}} member
 * @property {{name: string}} renamed The others in a call now see this end by that name.
 * @property {{present: boolean}} publisher
 * @property {{frame: number}} speechEnd
 * @property {{lateMs: number}} overload
 * @property {{frames: number, concealedFrames: number}} done
 * @property {TonewireError} error The stream is over.
 */

/**
 * What is sent before the first `ready` waits for it. What is sent while reconnecting is dropped,
 * as live audio would be too late by then; give a file `reconnectSeconds: 0`.
 *
 * @example
 * const stream = new Stream({ url, mode: "encode", sampleRate: 16000 });
 * stream.on("codes", ({ codes }) => console.log(codes));
 * await stream.open();
 * stream.sendAudio(samples);
 * stream.end();
 *
 * @extends {Emitter<StreamEvents>}
 */
export class Stream extends Emitter {
  /** @type {State} */
  state = "connecting";
  /** @type {Ready | null} */
  ready = null;
  /** @type {Traffic} */
  traffic = { sent: 0, received: 0, ipSent: 0, ipReceived: 0 };

  #options;
  #url;
  /** @type {Connection | null} */
  #connection = null;
  /** @type {Promise<Ready> | null} */
  #opened = null;
  /** @type {((ready: Ready) => void)[]} */
  #waiting = [];
  #changes = {}; // all that `set` was given, to say again on a new connection
  #nextFrame = 0;
  #isEnding = false;
  #giveUpAt = 0;
  #waitMs = 0;
  /** @type {ReturnType<typeof setTimeout> | undefined} */
  #redial;

  /** @param {StreamOptions} options */
  constructor(options) {
    super();
    this.#options = options;
    this.#url = socketUrl(options);
  }

  /**
   * Connects. The first attempt is not repeated: it rejects with a `TonewireError`.
   * @returns {Promise<Ready>}
   */
  open() {
    this.#opened ??= new Promise((resolve, reject) => {
      const closed = new TonewireError("closed", "The stream was closed before it opened.");
      if (this.state === "closed") throw closed;
      this.on("ready", resolve);
      this.on("error", reject);
      // A failure's own event follows the change of state at once, and comes first.
      this.on("state", (state) => state === "closed" && queueMicrotask(() => reject(closed)));
      this.#dial();
    });
    return this.#opened;
  }

  /** What was sent and has not yet left the browser. */
  get backlogBytes() {
    return this.#connection?.backlogBytes ?? 0;
  }

  /** The last echo's round trip, and how long the next has been awaited. */
  get echo() {
    return this.#connection?.echo ?? { lastMs: null, waitedMs: 0 };
  }

  /** Times a round trip to the server, for `echo`. */
  askForEcho() {
    this.#connection?.askForEcho();
  }

  /** @param {Float32Array} samples Mono, from -1 to 1. Send live audio 20 ms at a time. */
  sendAudio(samples) {
    checkSamples(samples);
    for (let at = 0; at < samples.length; at += MESSAGE_SAMPLES) {
      const message = packets.packPcm(samples.subarray(at, at + MESSAGE_SAMPLES));
      this.#whenOpen(() => this.#connection?.send(message));
    }
  }

  /**
   * @param {{codes: Uint16Array, codebooks: number, frame?: number}} packet Frames are numbered on
   *   from the last, unless `frame` says otherwise. The receiver conceals a gap.
   */
  sendCodes({ codes, codebooks, frame }) {
    const kept = codes.slice();
    this.#whenOpen(({ model }) => {
      const frames = checkCodes(kept, codebooks, model);
      const first = frame ?? this.#nextFrame;
      this.#nextFrame = first + frames;
      for (let at = 0; at < frames; at += packets.MAX_CALL_MESSAGE_FRAMES) {
        const some = kept.slice(at * codebooks, (at + packets.MAX_CALL_MESSAGE_FRAMES) * codebooks);
        const packet = { frame: first + at, codebooks, codes: some };
        this.#connection?.send(packets.packCodes(packet, model.codeBits));
      }
    });
  }

  /** @param {{codebooks?: number, loss?: number, muted?: boolean, bundle?: number}} changes */
  set(changes) {
    Object.assign(this.#changes, changes);
    if (this.ready) this.#sendText({ type: "set", ...changes });
  }

  /** Has the server send what it holds back, and then `flushed`. The stream goes on. */
  flush() {
    this.#sendText({ type: "flush" });
  }

  /** Drops all that was sent and is not yet coded, and has listeners drop what is not yet played. */
  clear() {
    this.#sendText({ type: "clear" });
  }

  /** Nothing more will be sent. What remains comes back, and then `done`. */
  end() {
    this.#isEnding = true;
    this.#sendText({ type: "end" });
  }

  /** Hangs up at once. */
  close() {
    clearTimeout(this.#redial);
    this.#connection?.close();
    this.#waiting = [];
    this.#setState("closed");
  }

  /** @param {(ready: Ready) => void} send */
  #whenOpen(send) {
    if (this.state === "connecting") this.#waiting.push(send);
    else if (this.ready && (this.state === "open" || this.state === "stalled")) send(this.ready);
  }

  /** @param {object} message */
  #sendText(message) {
    this.#whenOpen(() => this.#connection?.send(JSON.stringify(message)));
  }

  #dial() {
    const options = this.#options;
    const start = {
      type: "start",
      mode: options.mode,
      media: options.media,
      channels: 1,
      sample_rate: options.sampleRate,
      codebooks: options.codebooks,
      token: options.token || undefined,
      fingerprint: options.fingerprint ?? this.ready?.model.fingerprint,
      name: options.displayName || undefined,
      resume: this.ready?.resume ?? options.resume,
      replaces: options.replaces,
      speech_end: options.speechEnd,
    };
    this.#connection = new Connection(this.#url, start, this.traffic, {
      text: (message) => this.#receiveText(message),
      binary: (message) => this.#receiveBinary(message),
      stalled: (isStalled) => this.#setState(isStalled ? "stalled" : "open"),
      failed: (error) => this.#recover(error),
    });
  }

  /** @param {{type: string} & Record<string, any>} message */
  #receiveText(message) {
    const {
      type,
      id,
      name,
      present,
      muted,
      member,
      frame,
      frames,
      listen_only: listenOnly,
      recording = false,
    } = message;
    if (type === "ready") this.#begin(message);
    else if (type === "flushed" || type === "cleared") this.emit(type, { member });
    else if (type === "member")
      this.emit(type, { id, name, present, muted, listenOnly, recording });
    else if (type === "renamed") this.emit(type, { name });
    else if (type === "publisher") this.emit(type, { present });
    else if (type === "speech_end") this.emit("speechEnd", { frame });
    else if (type === "overload") this.emit(type, { lateMs: message.late_ms });
    else if (type === "done") {
      this.close();
      this.emit(type, { frames, concealedFrames: message.concealed_frames });
    }
  }

  /** @param {Uint8Array} message */
  #receiveBinary(message) {
    if (message[0] === packets.PCM_TAG) {
      this.emit("audio", packets.unpackPcm(message));
      return;
    }
    const member = message[0] === packets.MEMBER_TAG ? message[1] : undefined;
    let packet;
    try {
      packet = packets.unpackCodes(member === undefined ? message : message.subarray(2));
    } catch (error) {
      this.#fail(/** @type {TonewireError} */ (error));
      return;
    }
    this.emit("codes", { ...packet, member });
  }

  /** @param {Record<string, any>} message */
  #begin(message) {
    const ready = {
      model: readModel(message),
      sampleRate: message.sample_rate,
      codebooks: message.codebooks,
      features: message.features,
      listenOnly: message.listen_only,
      displayName: message.name ?? "",
      resume: message.resume,
      plans: message.plans ?? [],
    };
    this.ready = ready;
    this.#nextFrame = 0;
    this.state = "open";
    if (Object.keys(this.#changes).length) this.#sendText({ type: "set", ...this.#changes });
    try {
      for (const send of this.#waiting.splice(0)) send(ready);
    } catch (error) {
      this.#fail(/** @type {TonewireError} */ (error));
      return;
    }
    this.emit("ready", ready);
    this.emit("state", this.state);
  }

  /** @param {TonewireError} error */
  #recover(error) {
    const now = performance.now();
    if (this.state !== "reconnecting") {
      this.#giveUpAt = now + 1000 * (this.#options.reconnectSeconds ?? 30);
      this.#waitMs = FIRST_WAIT_MS;
    }
    if (
      !this.ready ||
      this.#isEnding ||
      !RETRYABLE_CODES.has(error.code) ||
      now >= this.#giveUpAt
    ) {
      this.#fail(error);
      return;
    }
    // The random share spreads out a dead server's clients.
    this.#redial = setTimeout(() => this.#dial(), this.#waitMs * (0.5 + Math.random() / 2));
    this.#waitMs = Math.min(2 * this.#waitMs, LONGEST_WAIT_MS);
    this.#setState("reconnecting");
  }

  /** @param {TonewireError} error */
  #fail(error) {
    this.close();
    this.emit("error", error);
  }

  /** @param {State} state */
  #setState(state) {
    if (state === this.state) return;
    this.state = state;
    this.emit("state", state);
  }
}
