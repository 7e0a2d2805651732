// Live audio one way: a source heard back through the server, or either end of a room.

import { crossFade } from "./audio/jitter.js";
import { Capture } from "./audio/nodes.js";
import { SampleQueue } from "./audio/queue.js";
import { StallWatch } from "./call/lateness.js";
import { checkRange, TonewireError } from "./errors.js";
import { Live } from "./live.js";
import { checkName } from "./wire/address.js";
import { Stream } from "./wire/stream.js";
import { Timeline } from "./wire/timeline.js";

/** @import { Source } from "./audio/sources.js" */
/** @import { CodecWorker, WorkerStream } from "./codec/coder.js" */
/** @import { LiveEvents, LiveOptions } from "./live.js" */
/** @import { Model } from "./wire/model.js" */
/** @import { Packet } from "./wire/packets.js" */
/** @import { Ready } from "./wire/stream.js" */

const MAX_BACKLOG_BYTES = 1 << 20;
const MAX_LOSS = 0.5;
const SWITCH_SECONDS = 0.01;

/**
 * A source alone is heard back. A room alone is listened to. With both, the source is published.
 * @typedef {{source?: Source, room?: string} & LiveOptions} SessionOptions
 */

/**
 * @typedef {object} SessionOnlyEvents
 * @property {Float32Array} captured The source, at the model's rate.
 * @property {Packet} codes
 * @property {{decoded: Float32Array, original?: Float32Array}} audio As it is queued to play.
 * @property {{present: boolean}} publisher To a listener, at once and on every change.
 * @property {void} finished A file has been sent and heard to its end.
 */

/**
 * Only codes cross the network if the coder is in the browser. If not, PCM does, as s16 at the
 * model's rate.
 *
 * @example
 * const source = await openMicrophone(startAudio());
 * const session = await new Session({ url, source, room: "lecture" }).start();
 * session.close();
 *
 * @extends {Live<LiveEvents & SessionOnlyEvents>}
 */
export class Session extends Live {
  /** While it is set, silence is sent in place of the source. */
  muted = false;
  /** In a round trip, whether to play the original in place of its decoded twin. */
  playsOriginal = false;
  /** In a round trip: from a frame's last sample to the return of its codes, smoothed. */
  roundTripMs = NaN;

  #options;
  #codebooks;
  #loss = 0;
  /** @type {Stream | null} */
  #stream = null;
  /** @type {WorkerStream | null} */
  #encoder = null;
  /** @type {WorkerStream | null} */
  #decoder = null;
  /** @type {Timeline | null} Null until a sender's first frame. */
  #timeline = null;
  #samplesSent = 0;
  /** @type {number[]} */
  #frameTimes = []; // when each unanswered frame was complete
  #originals = new SampleQueue(); // sent, and waiting for their decoded twins
  #playedOriginal = false;
  #stalls = new StallWatch();

  /** @param {SessionOptions} options */
  constructor(options) {
    const { source, room } = options;
    if (room !== undefined || !source) checkName(room ?? "");
    super({ decodeOnly: !source, ...options }, source?.node);
    this.#options = options;
    this.#codebooks = options.codebooks;
    /** @type {"roundtrip" | "publish" | "listen"} */
    this.mode = room === undefined ? "roundtrip" : source ? "publish" : "listen";
    if (source) this.dependOn(source);
  }

  /** Loads the codec and connects. Rejects with a `TonewireError`. */
  start() {
    return this.starting(async () => {
      const { worker } = await this.prepare();
      const { source, url, room, token, reconnectSeconds } = this.#options;
      const { model } = await this.#connect(worker).open();
      if (source) {
        this.#capture(source, model);
      } else if (!worker) {
        // The server's PCM does not say how many codes it was made from.
        const codes = new Stream({
          url,
          room,
          token,
          reconnectSeconds,
          mode: "listen",
          media: "codes",
        });
        this.dependOn(codes).on("codes", (packet) => this.emit("codes", packet));
        await codes.open();
      }
    });
  }

  /** Codes in each frame that is sent. It may be set at any time. */
  get codebooks() {
    return this.#codebooks ?? 0;
  }

  set codebooks(count) {
    this.#codebooks = checkRange("codebooks", count, 1, this.model?.codebooks ?? 32);
    this.#applySettings();
  }

  /** In a round trip, the share of frames to drop before the decoder, up to 0.5. */
  get loss() {
    return this.#loss;
  }

  set loss(share) {
    if (!(share >= 0 && share <= MAX_LOSS)) {
      throw new TonewireError("bad_setting", `loss must be from 0 to ${MAX_LOSS}, not ${share}.`);
    }
    this.#loss = share;
    this.#applySettings();
  }

  #applySettings() {
    const { codebooks, loss, mode } = this;
    if (!this.model || mode === "listen") return;
    if (this.coder?.worker) this.#encoder?.set({ codebooks });
    else this.#stream?.set(mode === "roundtrip" ? { codebooks, loss } : { codebooks });
  }

  /** @param {CodecWorker | null} worker */
  #connect(worker) {
    const { url, room, token, source, reconnectSeconds } = this.#options;
    const stream = new Stream({
      url,
      room,
      token,
      mode: this.mode,
      media: worker ? "codes" : "pcm",
      fingerprint: worker?.model.fingerprint,
      // What was in flight is lost with a connection, and a file must not be skipped.
      reconnectSeconds: source && !source.isLive ? 0 : reconnectSeconds,
    });
    stream.on("ready", (ready) => this.#begin(ready));
    stream.on("codes", (packet) => this.#dropsStale() || this.#receive(packet));
    stream.on("audio", (samples) => this.#dropsStale() || this.#play(samples));
    stream.on("flushed", () => this.#afterDecoding());
    stream.on("cleared", () => this.#clear());
    stream.on("done", () => (this.player ? this.#afterDecoding() : this.#finish()));
    stream.on("publisher", (publisher) => {
      this.#timeline = null;
      this.#afterDecoding();
      this.emit("publisher", publisher);
    });
    this.#stream = this.follow(stream);
    return stream;
  }

  /** @param {Ready} ready On each connection. */
  #begin({ model, codebooks }) {
    this.model = model;
    this.#codebooks = Math.min(this.#codebooks ?? codebooks, model.codebooks);
    this.#timeline = null;
    this.#samplesSent = 0;
    this.#frameTimes = [];
    this.#originals = new SampleQueue();
    if (this.mode !== "publish" && !this.player) {
      const { source } = this.#options;
      const kind = source ? (source.isLive ? "live" : "file") : "room";
      const player = this.startPlayer(kind, model);
      player.on("drained", () => this.#finish());
      player.on("report", () => this.#stalls.isStale()); // which shows that the tab is awake
    }
    if (this.mode !== "listen" && this.coder?.worker) this.#newEncoder(this.coder.worker);
    this.#applySettings();
  }

  /** @param {CodecWorker} worker */
  #newEncoder(worker) {
    this.release(this.#encoder);
    this.#encoder = this.dependOn(worker.open("encode"));
    this.#encoder.on("codes", (packet) => {
      this.#stream?.sendCodes(packet);
      if (this.mode === "publish") this.emit("codes", packet);
    });
    this.#encoder.on("flushed", () => this.#stream?.end());
  }

  /** @param {CodecWorker} worker */
  #newDecoder(worker) {
    this.release(this.#decoder);
    this.#decoder = this.dependOn(worker.open("decode"));
    this.#decoder.on("audio", (samples) => this.#play(samples));
    this.#decoder.on("flushed", () => this.#playOut());
    this.#decoder.on("cleared", () => this.player?.clear());
  }

  /**
   * @param {Source} source
   * @param {Model} model
   */
  #capture(source, model) {
    const capture = this.own(new Capture(source.node, model));
    capture.on("audio", (samples) => this.#send(this.muted ? samples.fill(0) : samples, model));
    capture.on("finished", () => (this.#encoder ? this.#encoder.flush() : this.#stream?.end()));
    source.on("ended", () => capture.finish());
    source.start();
  }

  /**
   * @param {Float32Array} samples
   * @param {Model} model
   */
  #send(samples, { frameSamples }) {
    if (this.state === "reconnecting") return;
    if ((this.#stream?.backlogBytes ?? 0) > MAX_BACKLOG_BYTES) {
      this.fail(new TonewireError("slow_link", "The connection is too slow for live audio."));
      return;
    }
    (this.#encoder ?? this.#stream)?.sendAudio(samples);
    this.#samplesSent += samples.length;
    if (this.mode === "roundtrip") {
      this.#originals.push(samples);
      if (this.#samplesSent % frameSamples < samples.length)
        this.#frameTimes.push(performance.now());
    }
    this.emit("captured", samples);
  }

  /** Whether to drop what a room has sent, because it has waited out a stall of this tab. */
  #dropsStale() {
    if (this.mode !== "listen" || !this.#stalls.isStale()) return false;
    this.#timeline = null; // so that what is dropped is not concealed instead
    return true;
  }

  /** @param {Packet} packet */
  #receive(packet) {
    const completeAt = this.#frameTimes.shift();
    if (completeAt !== undefined) {
      const tookMs = performance.now() - completeAt;
      this.roundTripMs = 0.8 * (this.roundTripMs || tookMs) + 0.2 * tookMs;
    }
    this.emit("codes", packet);
    const worker = this.coder?.worker;
    if (!worker) return;
    if (!this.#timeline) {
      this.#timeline = new Timeline(worker.model);
      this.#newDecoder(worker);
    }
    const placed = this.#timeline.place(packet);
    if (this.mode === "roundtrip" && Math.random() < this.#loss) this.#decoder?.lose(placed);
    else this.#decoder?.sendCodes(placed);
  }

  /** @param {Float32Array} decoded */
  #play(decoded) {
    if (this.mode !== "roundtrip") {
      this.player?.play(decoded);
      this.emit("audio", { decoded });
      return;
    }
    const original = this.#originals.take(decoded.length).slice();
    const played = (this.playsOriginal ? original : decoded).slice();
    if (this.playsOriginal !== this.#playedOriginal) {
      const count = SWITCH_SECONDS * (this.model?.sampleRate ?? 0);
      crossFade(this.playsOriginal ? decoded : original, played, count);
      this.#playedOriginal = this.playsOriginal;
    }
    this.player?.play(played);
    this.emit("audio", { decoded, original });
  }

  #clear() {
    this.#decoder?.clear();
    this.player?.clear();
  }

  // Plays out, once the frames that the worker still has are decoded.
  #afterDecoding() {
    if (this.#decoder) this.#decoder.flush();
    else this.#playOut();
  }

  #playOut() {
    if (this.#stream?.state === "closed") this.player?.drain();
    else this.player?.pause();
  }

  #finish() {
    this.close();
    this.emit("finished");
  }
}
