// One end of a call: encodes what is said here, and decodes and mixes what the others say.

import { Capture } from "./audio/nodes.js";
import { meanPower } from "./audio/queue.js";
import { openMicrophone, Source } from "./audio/sources.js";
import { Hearing } from "./call/hearing.js";
import { StallWatch } from "./call/lateness.js";
import { Line } from "./call/line.js";
import { Voice } from "./call/voice.js";
import { checkRange } from "./errors.js";
import { Live } from "./live.js";
import { checkName } from "./wire/address.js";
import { frameCount } from "./wire/packets.js";
import { Stream } from "./wire/stream.js";

/** @import { CodingStream } from "./call/voice.js" */
/** @import { LiveEvents, LiveOptions } from "./live.js" */
/** @import { Model } from "./wire/model.js" */
/** @import { Packet } from "./wire/packets.js" */
/** @import { Ready, StreamEvents } from "./wire/stream.js" */

const SPEAKING_POWER = 10 ** (-45 / 10);
const SPEAKING_HOLD_MS = 400; // longer than the gaps between words
const LAST_WORDS_MS = 200;
const TICK_MS = 100;
const ECHO_MS = 2000;

/**
 * @typedef {object} CallSettings
 * @property {string} name The call. All who give this name meet in it.
 * @property {string} [displayName] What the others see.
 * @property {number} [line] The line's rate each way, in IP kbit/s. Default: find it out.
 * @property {Call} [replaces] One that is running. It ends, and gives up its place, only if this
 *   one is let in.
 * @property {boolean} [echoCancellation] Default: true.
 * @property {Source | AudioNode | null} [source] To send in place of the microphone. Null: nothing.
 */

/** @typedef {CallSettings & LiveOptions} CallOptions */

/** @typedef {{id: number, name: string, muted: boolean, listenOnly: boolean, recording: boolean, speaking: boolean}} Member */

/**
 * @typedef {object} CallOnlyEvents
 * @property {Member[]} members Someone came, left, muted, or began or stopped speaking.
 * @property {string} renamed This end's new `displayName`: someone's ticket holds the old one.
 * @property {Float32Array} captured What is said here, at the model's rate.
 * @property {void} finished The other end was an agent, and has hung up.
 * @property {Packet} codes What is sent of it.
 * @property {{member: number, samples: Float32Array}} audio Someone's decoded speech.
 */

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
  /** What the others see this end as. A ticket may fix it, and the server tells alike ones apart. */
  displayName = "";

  #options;
  #codebooks;
  #muted = false;
  #droppedMs = 0;
  /** @type {WeakMap<object, number>} When a member, or this end, was last loud. */
  #spokeAt = new WeakMap();
  /** @type {Float32Array[]} */
  #unsaid = []; // of a file, while there is no connection
  /** @type {Stream | null} */
  #stream = null;
  /** @type {Voice | null} */
  #voice = null;
  /** @type {Line | null} */
  #line = null;
  #stalls = new StallWatch();
  #echoAskedAt = -Infinity;
  /** @type {Map<number, Member & {hearing?: Hearing}>} */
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
      const timer = setInterval(() => this.#tick(), TICK_MS);
      this.own({ close: () => clearInterval(timer) });
      const stream = this.#connect(worker?.model.fingerprint);
      const { model, listenOnly } = await stream.open();
      const source = listenOnly ? null : await this.#openSource();
      this.listenOnly = !source;
      if (this.state === "closed") return;
      if (!source) {
        this.muted = true;
        return;
      }
      const capture = this.own(new Capture(source.node, model));
      capture.on("audio", (samples) => this.#talk(samples, source.isLive));
      capture.on("finished", () => this.#voice?.flush());
      source.on("ended", () => capture.finish());
      source.start();
    });
  }

  /**
   * The other people in the call.
   * @returns {Member[]}
   */
  get members() {
    return [...this.#members.values()].map(({ hearing, ...member }) => member);
  }

  /** The round trip to the server, once it is known, and the frames that share a message. */
  get line() {
    return { roundTripMs: this.#stream?.echo.lastMs ?? null, bundle: this.#line?.plan.bundle ?? 1 };
  }

  /** How much speech, said or heard, has been dropped here for being late. */
  get droppedMs() {
    return this.#droppedMs;
  }

  /** While it is set, no audio and no codes leave this end. */
  get muted() {
    return this.#muted;
  }

  set muted(muted) {
    if (muted === this.#muted) return;
    this.#muted = muted;
    // The others are told once the last words have gone.
    if (muted && this.#voice) this.#voice.flush();
    else this.#stream?.set({ muted });
  }

  /** Codes in each frame that is sent. It may be set at any time after joining. */
  get codebooks() {
    return this.#codebooks ?? 0;
  }

  set codebooks(count) {
    this.#codebooks = checkRange("codebooks", count, 1, this.model?.codebooks ?? 32);
    this.#voice?.encoder.set({ codebooks: count });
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
    const old = this.#options.replaces;
    const replaces =
      old && `${old.#options.url}` === `${url}` ? old.#stream?.ready?.resume : undefined;
    const stream = this.follow(new Stream({ ...settings, replaces, mode: "call", call: name }));
    stream.on("ready", () => old?.close());
    stream.on("ready", (ready) => this.#begin(ready));
    stream.on("state", (state) => state === "reconnecting" && this.#forgetAll());
    stream.on("member", (member) => this.#meet(member));
    stream.on("renamed", ({ name }) => {
      this.displayName = name;
      this.emit("renamed", name);
      this.emit("members", this.members);
    });
    stream.on("codes", (packet) => this.#hear(packet));
    stream.on("flushed", ({ member = -1 }) => this.#members.get(member)?.hearing?.decoder.flush());
    stream.on("cleared", ({ member = -1 }) => this.#interrupt(member));
    stream.on("done", () => this.#playOut());
    this.#stream = stream;
    return stream;
  }

  /** @param {Ready} ready */
  #begin({ model, codebooks, plans, displayName }) {
    this.model = model;
    this.displayName = displayName;
    this.#codebooks ??= codebooks;
    // The player reports even while a hidden tab's timers are held back.
    if (!this.player) this.startPlayer("live", model).on("report", () => this.#stalls.isStale());
    if (this.#muted) this.#stream?.set({ muted: true });
    if (plans.length) this.#line ??= new Line(plans, this.#options.line);
    if (this.#line && this.#line.plan.bundle > 1) this.#askForPlan(this.#line);
    for (const samples of this.#unsaid.splice(0)) this.#talk(samples, false);
    this.#voice?.flush();
  }

  #tick() {
    this.#updateSpeaking();
    const now = performance.now();
    const [line, stream] = [this.#line, this.#stream];
    if (this.#stalls.isStale(now) || !line || !stream || stream.state === "reconnecting") return;
    if (now - this.#echoAskedAt >= ECHO_MS) {
      this.#echoAskedAt = now;
      stream.askForEcho();
    }
    const { plan } = line;
    line.observe(stream.echo, now);
    if (line.plan !== plan) this.#askForPlan(line);
  }

  /**
   * Has the server send the others' codes as this end sends its own.
   * @param {Line} line
   */
  #askForPlan({ plan: { bundle, codebooks } }) {
    this.#stream?.set({ bundle, codebooks: Math.min(codebooks, this.model?.codebooks ?? 1) });
  }

  // The other end has hung up, as an agent does.
  #playOut() {
    this.player?.on("drained", () => {
      this.close();
      this.emit("finished");
    });
    this.#afterLastWords(() => this.player?.drain());
  }

  // On a new connection everyone is introduced again.
  #forgetAll() {
    this.release(this.#voice?.encoder);
    this.#voice = null;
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
    const settings = { url, token, reconnectSeconds, resume: this.#stream?.ready?.resume };
    const stream = this.dependOn(new Stream({ ...settings, mode, call: name }));
    stream.on("overload", (overload) => this.emit("overload", overload));
    stream.open().catch(() => {}); // its `error` event ends the call
    return /** @type {CodingStream} */ (stream);
  }

  /**
   * @param {Float32Array} samples
   * @param {boolean} isLive
   */
  #talk(samples, isLive) {
    const isAway = this.#stream?.state === "reconnecting";
    if (this.#muted) return;
    if (isLive && (isAway || this.#stalls.isStale())) this.#drop(samples.length);
    else if (isAway) this.#unsaid.push(samples);
    else {
      this.#voice ??= this.#newVoice(isLive);
      this.#voice.say(samples);
      if (meanPower(samples) > SPEAKING_POWER) this.#spokeAt.set(this, performance.now());
      this.emit("captured", samples);
    }
  }

  /** @param {number} samples */
  #drop = (samples) => {
    this.#droppedMs += (1000 * samples) / /** @type {Model} */ (this.model).sampleRate;
  };

  /** @param {boolean} isLive */
  #newVoice(isLive) {
    const encoder = this.#openCoding("encode");
    const [stream, model] = /** @type {[Stream, Model]} */ ([this.#stream, this.model]);
    const voice = new Voice(encoder, stream, model, this.#line, isLive ? this.#drop : null);
    encoder.set({ codebooks: this.codebooks });
    encoder.on("codes", (packet) => this.emit("codes", packet));
    encoder.on("flushed", () => (this.#muted ? stream.set({ muted: true }) : stream.flush()));
    return voice;
  }

  /** @param {StreamEvents["member"]} news */
  #meet({ present, ...member }) {
    const known = this.#members.get(member.id);
    this.#members.set(member.id, Object.assign(known ?? { speaking: false }, member));
    if (!present) this.#forget(member.id);
    else if (member.muted) known?.hearing?.decoder.flush();
    this.emit("members", this.members);
  }

  /** @param {number} id */
  #forget(id) {
    const decoder = this.#members.get(id)?.hearing?.decoder;
    this.#members.delete(id);
    this.#afterLastWords(() => {
      this.release(decoder);
      this.player?.pause(id);
      const playedMs = 1000 * (this.player?.bufferedSeconds ?? 0) + LAST_WORDS_MS;
      setTimeout(() => this.#members.has(id) || this.player?.remove(id), playedMs);
    });
  }

  /**
   * Waits for what may still be in a decoder.
   * @param {() => void} then
   */
  #afterLastWords(then) {
    const timer = setTimeout(then, LAST_WORDS_MS);
    this.own({ close: () => clearTimeout(timer) });
  }

  /** @param {StreamEvents["codes"]} packet */
  #hear(packet) {
    const member = this.#members.get(packet.member ?? -1);
    if (!member || !this.model || !this.player) return;
    if (!member.hearing) {
      member.hearing = new Hearing(this.#openCoding("decode"), this.model, this.player, member.id);
      member.hearing.on("audio", (samples) => {
        if (meanPower(samples) > SPEAKING_POWER) this.#spokeAt.set(member, performance.now());
        this.emit("audio", { member: member.id, samples });
      });
    }
    if (this.#stalls.isStale() || !member.hearing.hear(packet)) {
      this.#drop(frameCount(packet) * this.model.frameSamples);
    }
  }

  /**
   * Silences a member now, and again when the decoder has given up what it was working on.
   * @param {number} id
   */
  #interrupt(id) {
    this.#members.get(id)?.hearing?.decoder.clear();
    this.player?.clear(id);
  }

  #updateSpeaking() {
    const since = performance.now() - SPEAKING_HOLD_MS;
    let hasChanged = false;
    for (const talker of [this, ...this.#members.values()]) {
      const speaking = (this.#spokeAt.get(talker) ?? -Infinity) > since;
      hasChanged ||= speaking !== talker.speaking;
      talker.speaking = speaking;
    }
    if (hasChanged) this.emit("members", this.members);
  }
}
