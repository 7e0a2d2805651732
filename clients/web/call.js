// One end of a call: encodes what is said here, and decodes and mixes what the others say.

import { Capture } from "./audio/nodes.js";
import { meanPower } from "./audio/queue.js";
import { openMicrophone, Source } from "./audio/sources.js";
import { checkRange } from "./errors.js";
import { Live } from "./live.js";
import { checkName } from "./wire/address.js";
import { frameCount, gapBefore, MAX_GAP_FRAMES } from "./wire/packets.js";
import { Stream } from "./wire/stream.js";

/** @import { WorkerStream } from "./codec/coder.js" */
/** @import { LiveEvents, LiveOptions } from "./live.js" */
/** @import { Packet } from "./wire/packets.js" */
/** @import { Ready, StreamEvents } from "./wire/stream.js" */

const SPEAKING_POWER = 10 ** (-45 / 10);
const LAST_WORDS_MS = 200;
const SPEAKING_HOLD_MS = 400; // longer than the gaps between words

/**
 * @typedef {object} CallSettings
 * @property {string} name The call. All who give this name meet in it.
 * @property {string} [displayName] What the others see.
 * @property {boolean} [echoCancellation] Default: true.
 * @property {Source | AudioNode | null} [source] To send in place of the microphone. Null: nothing.
 */

/** @typedef {CallSettings & LiveOptions} CallOptions */

/** @typedef {{id: number, name: string, muted: boolean, speaking: boolean}} Member */

/**
 * @typedef {object} CallOnlyEvents
 * @property {Member[]} members Someone came, left, muted, or began or stopped speaking.
 * @property {Float32Array} captured What is said here, at the model's rate.
 * @property {void} finished The other end was an agent, and has hung up.
 * @property {Packet} codes What is sent of it.
 * @property {{member: number, samples: Float32Array}} audio Someone's decoded speech.
 */

/** @typedef {Pick<WorkerStream, "on" | "sendAudio" | "sendCodes" | "set" | "flush" | "clear" | "close">} CodingStream */

/**
 * Joins a call, with the microphone in and the loudspeaker out. Call it in a click's handler.
 *
 * @example
 * const call = await joinCall({ url: "http://127.0.0.1:8765", name: "standup" });
 * call.on("members", (members) => console.log(members));
 * call.muted = true;
 * call.leave();
 *
 * @param {CallOptions} options
 */
export async function joinCall(options) {
  return new Call(options).start();
}

/**
 * Made by `joinCall`, or with `new` by a caller that must hear its events from the start.
 * @extends {Live<LiveEvents & CallOnlyEvents>}
 */
export class Call extends Live {
  /** Whether nothing is sent, because the ticket forbids it or `source` is null. */
  listenOnly = false;
  /** Whether this end is speaking. A change is told as `members`. */
  speaking = false;

  #options;
  #codebooks;
  #muted = false;
  #spokeAt = -Infinity;
  /** @type {Stream | null} */
  #stream = null;
  /** @type {CodingStream | null} */
  #encoder = null;
  /** @type {Map<number, Member & {decoder?: CodingStream, due: number | null, spokeAt: number}>} */
  #members = new Map();

  /** @param {CallOptions} options */
  constructor(options) {
    checkName(options.name);
    super(
      options,
      options.source instanceof Source ? options.source.node : (options.source ?? undefined),
    );
    this.#options = options;
    this.#codebooks = options.codebooks;
    if (options.source instanceof Source) this.dependOn(options.source);
  }

  /** Loads the codec and connects. Rejects with a `TonewireError`. */
  start() {
    return this.starting(async () => {
      const { worker } = await this.prepare();
      const stream = this.#connect(worker?.model.fingerprint);
      const { model, listenOnly } = await stream.open();
      const source = listenOnly ? null : await this.#openSource();
      this.listenOnly = !source;
      if (this.state === "closed") return;
      const timer = setInterval(() => this.#updateSpeaking(), SPEAKING_HOLD_MS / 4);
      this.own({ close: () => clearInterval(timer) });
      if (!source) {
        this.muted = true;
        return;
      }
      const capture = this.own(new Capture(source.node, model));
      capture.on("audio", (samples) => this.#talk(samples));
      capture.on("finished", () => this.#encoder?.flush());
      source.on("ended", () => capture.finish());
      source.start();
    });
  }

  /**
   * The other people in the call.
   * @returns {Member[]}
   */
  get members() {
    return [...this.#members.values()].map(({ id, name, muted, speaking }) => ({
      id,
      name,
      muted,
      speaking,
    }));
  }

  /** While it is set, no audio and no codes leave this end. */
  get muted() {
    return this.#muted;
  }

  set muted(muted) {
    if (muted === this.#muted) return;
    this.#muted = muted;
    // The others are told once the last words have gone.
    if (muted && this.#encoder) this.#encoder.flush();
    else this.#stream?.set({ muted });
  }

  /** Codes in each frame that is sent. It may be set at any time after joining. */
  get codebooks() {
    return this.#codebooks ?? 0;
  }

  set codebooks(count) {
    this.#codebooks = checkRange("codebooks", count, 1, this.model?.codebooks ?? 32);
    this.#encoder?.set({ codebooks: count });
  }

  leave() {
    this.close();
  }

  async #openSource() {
    const { source, echoCancellation = true } = this.#options;
    if (source instanceof Source || source === null) return source;
    if (source) return new Source(source);
    return this.dependOn(await openMicrophone(this.context, { echoCancellation }));
  }

  /** @param {string | undefined} fingerprint */
  #connect(fingerprint) {
    const { url, name, token, displayName, codebooks, reconnectSeconds } = this.#options;
    const settings = { url, token, displayName, codebooks, reconnectSeconds, fingerprint };
    const stream = this.follow(new Stream({ ...settings, mode: "call", call: name }));
    stream.on("ready", (ready) => this.#begin(ready));
    stream.on("state", (state) => state === "reconnecting" && this.#forgetAll());
    stream.on("member", (member) => this.#meet(member));
    stream.on("codes", (packet) => this.#hear(packet));
    stream.on("flushed", ({ member = -1 }) => this.#members.get(member)?.decoder?.flush());
    stream.on("cleared", ({ member = -1 }) => this.#interrupt(member));
    stream.on("done", () => this.#playOut());
    this.#stream = stream;
    return stream;
  }

  /** @param {Ready} ready */
  #begin({ model, codebooks }) {
    this.model = model;
    this.#codebooks ??= codebooks;
    if (!this.player) this.startPlayer("live", model);
    if (this.#muted) this.#stream?.set({ muted: true });
  }

  // The other end has hung up, as an agent does. Its last words may still be in the decoder.
  #playOut() {
    this.player?.on("drained", () => {
      this.close();
      this.emit("finished");
    });
    const timer = setTimeout(() => this.player?.drain(), LAST_WORDS_MS);
    this.own({ close: () => clearTimeout(timer) });
  }

  // On a new connection everyone is introduced again, and meets this end as a new member.
  #forgetAll() {
    this.release(this.#encoder);
    this.#encoder = null;
    for (const id of this.#members.keys()) this.#forget(id);
    this.emit("members", []);
  }

  /**
   * An encoder or a decoder: in the worker, or else a stream of the server's at the call's own
   * path, which the call's ticket covers.
   * @param {"encode" | "decode"} mode
   * @returns {CodingStream}
   */
  #openCoding(mode) {
    if (this.coder?.worker) return this.dependOn(this.coder.worker.open(mode));
    const { url, name, token, reconnectSeconds } = this.#options;
    const stream = this.dependOn(new Stream({ url, token, reconnectSeconds, mode, call: name }));
    stream.on("overload", (overload) => this.emit("overload", overload));
    stream.open().catch(() => {}); // its `error` event ends the call
    return /** @type {CodingStream} */ (stream);
  }

  /** @param {Float32Array} samples */
  #talk(samples) {
    if (this.#muted || this.state === "reconnecting") return;
    this.#encoder ??= this.#newEncoder();
    this.#encoder.sendAudio(samples);
    if (meanPower(samples) > SPEAKING_POWER) this.#spokeAt = performance.now();
    this.emit("captured", samples);
  }

  #newEncoder() {
    const encoder = this.#openCoding("encode");
    encoder.set({ codebooks: this.codebooks });
    encoder.on("codes", (packet) => {
      this.#stream?.sendCodes({ codes: packet.codes, codebooks: packet.codebooks });
      this.emit("codes", packet);
    });
    encoder.on("flushed", () =>
      this.#muted ? this.#stream?.set({ muted: true }) : this.#stream?.flush(),
    );
    return encoder;
  }

  /** @param {StreamEvents["member"]} member */
  #meet({ id, name, present, muted }) {
    const known = this.#members.get(id) ?? {
      id,
      name,
      muted,
      speaking: false,
      due: null,
      spokeAt: -Infinity,
    };
    this.#members.set(id, Object.assign(known, { name, muted }));
    if (!present) this.#forget(id);
    else if (muted) this.#members.get(id)?.decoder?.flush();
    this.emit("members", this.members);
  }

  /** @param {number} id */
  #forget(id) {
    this.release(this.#members.get(id)?.decoder);
    this.#members.delete(id);
    this.player?.remove(id);
  }

  /** @param {StreamEvents["codes"]} packet */
  #hear(packet) {
    const member = this.#members.get(packet.member ?? -1);
    if (!member) return;
    if (!member.decoder || gapBefore(packet.frame, member.due) > MAX_GAP_FRAMES) {
      this.release(member.decoder);
      member.decoder = this.#openCoding("decode");
      member.decoder.on("audio", (samples) => {
        this.player?.play(samples, member.id);
        if (meanPower(samples) > SPEAKING_POWER) member.spokeAt = performance.now();
        this.emit("audio", { member: member.id, samples });
      });
      member.decoder.on("flushed", () => this.player?.pause(member.id));
      member.decoder.on("cleared", () => this.player?.clear(member.id));
    }
    member.due = packet.frame + frameCount(packet);
    member.decoder.sendCodes(packet);
  }

  /**
   * Silences a member now, and again when the decoder has given up what it was working on.
   * @param {number} id
   */
  #interrupt(id) {
    const member = this.#members.get(id);
    if (!member) return;
    member.due = null;
    member.decoder?.clear();
    this.player?.clear(id);
  }

  #updateSpeaking() {
    const since = performance.now() - SPEAKING_HOLD_MS;
    let hasChanged = this.speaking !== this.#spokeAt > since;
    this.speaking = this.#spokeAt > since;
    for (const member of this.#members.values()) {
      hasChanged ||= member.speaking !== member.spokeAt > since;
      member.speaking = member.spokeAt > since;
    }
    if (hasChanged) this.emit("members", this.members);
  }
}
