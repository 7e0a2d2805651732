// Carries out one activity with the library, and reports all that happens to it as events.

import * as tonewire from "./client/tonewire.js";
import { watchFigures } from "./figures.js";
import { untilWarm, watchForHang } from "./health.js";
import { SERVER } from "./links.js";
import { drawPictures } from "./pictures.js";
import { codebooksInUse, isSamePlace } from "./state.js";

/** @import { Call, Coder, Session, Source } from "./client/tonewire.js" */
/** @import { Activity, Failure, PageEvent, Plan, State } from "./state.js" */

/** @typedef {{context: AudioContext, player: HTMLAudioElement}} UnlockedAudio */

const RAW_MICROPHONE = { echoCancellation: false, noiseSuppression: false, autoGainControl: false };
// Refusals that come only once the ticket has passed, and that this page's own broadcast causes.
const NO_ROOM_CODES = ["room_taken", "busy"];

/** @type {Set<Coder>} The browser's own, kept for later: a whole one, or a listener's, or both. */
const keptCoders = new Set();

/**
 * Call this in a click's handler: Safari lets neither part make a sound if it is made later.
 * @returns {UnlockedAudio}
 */
export function unlockAudio() {
  const player = new Audio();
  player.load();
  return { context: tonewire.startAudio(), player };
}

export class Runner {
  #id;
  #plan;
  #dispatch;
  #stopping = new AbortController();
  /** @type {Call | Session | null} */
  #live = null;
  #loadedBytes = 0;

  /**
   * @param {number} id
   * @param {Plan} plan
   * @param {UnlockedAudio} audio
   * @param {(event: PageEvent) => void} dispatch
   */
  constructor(id, plan, audio, dispatch) {
    this.#id = id;
    this.#plan = plan;
    this.audio = audio;
    this.#dispatch = dispatch;
  }

  /** @param {Runner} [running] What it is to replace, if the server accepts it. */
  start(running) {
    const old = running && isSamePlace(running.#plan, this.#plan) ? running.#live : null;
    const progress = () => (this.#live || this.#stopping.signal.aborted ? null : this.#loadedBytes);
    Promise.all([this.#start(old), watchForHang(progress)]).catch((error) => this.#fail(error));
  }

  /** @param {State} state Whose settings are to hold from now on. */
  apply(state) {
    const live = this.#live;
    if (!live) return;
    const { muted, loss, playsOriginal } = state.settings;
    if (live instanceof tonewire.Call) live.muted = muted || live.listenOnly;
    else live.muted = muted && this.#plan.source === "microphone";
    if (!live.model) return;
    const codebooks = Math.min(codebooksInUse(state), live.model.codebooks);
    if (state.settings.codebooks && live.codebooks !== codebooks) live.codebooks = codebooks;
    if (live instanceof tonewire.Call) return;
    if (live.loss !== loss) live.loss = loss;
    live.playsOriginal = playsOriginal;
  }

  /** Ends it at whatever step it has reached. */
  close() {
    this.#stopping.abort();
  }

  /** @param {Call | Session | null} old What this page already has in the same call or room. */
  async #start(old) {
    const { signal } = this.#stopping;
    const source = await this.#openSource();
    if (signal.aborted) return source?.close();
    signal.addEventListener("abort", () => source?.close());

    this.#update({ step: "reaching" });
    await untilWarm(this.#dispatch);
    signal.throwIfAborted();
    this.#update({ step: "loading" });
    const coder = await this.#chooseCoder();
    if (old && this.#plan.mode === "publish") await this.#checkTicket();

    const live = this.#makeLive(coder, source, old);
    this.#follow(live);
    this.#live = live;
    // Every event applies the settings, so a muted page is muted before it connects.
    this.#dispatch({ type: "connecting", id: this.#id });
    await live.start();
    if (!live.model) return;
    this.#dispatch({
      type: "accepted",
      id: this.#id,
      model: live.model,
      codebooks: live.codebooks,
    });
    drawPictures(live, live.model);
    watchFigures(live, live.model, (figures) => this.#update({ figures }));
    if (live instanceof tonewire.Call) this.#updateMembers(live);
  }

  /** A call opens its own microphone, once it knows that the ticket lets it talk. */
  async #openSource() {
    const { mode, source } = this.#plan;
    const { context, player } = this.audio;
    if (!source || mode === "call") return undefined;
    if (source === "microphone") return tonewire.openMicrophone(context, RAW_MICROPHONE);
    return tonewire.openFile(context, source === "sample" ? await fetchSample() : source, player);
  }

  async #chooseCoder() {
    const { signal } = this.#stopping;
    const { mode, token, coding } = this.#plan;
    const decodeOnly = mode === "listen";
    const kept = [...keptCoders].find((coder) => decodeOnly || !coder.decodeOnly);
    if (coding === "auto" && kept) return kept;
    const coder = await tonewire.loadCoder(SERVER, {
      token,
      coding,
      decodeOnly,
      signal,
      onProgress: (loadedBytes, totalBytes) => {
        this.#loadedBytes = loadedBytes;
        this.#update({ download: { loadedBytes, totalBytes } });
      },
    });
    if (signal.aborted) coder.close();
    signal.throwIfAborted();
    if (coder.location === "browser") keptCoders.add(coder);
    this.#update({ fallback: coder.reason });
    return coder;
  }

  /** A room has one publisher, so the old must go first. It stays if the new would be refused. */
  async #checkTicket() {
    const { name: room, token } = this.#plan;
    const trial = new tonewire.Stream({
      url: SERVER,
      mode: "publish",
      media: "codes",
      room,
      token,
    });
    await trial.open().catch((error) => {
      if (!NO_ROOM_CODES.includes(error.code)) throw error;
    });
    trial.close();
  }

  /**
   * @param {Coder} coder
   * @param {Source | undefined} source
   * @param {Call | Session | null} old
   */
  #makeLive(coder, source, old) {
    const { mode, name, token, displayName, echoCancellation, line } = this.#plan;
    const { context } = this.audio;
    const common = { url: SERVER, token, coder, context, signal: this.#stopping.signal };
    if (mode !== "call")
      return new tonewire.Session({ ...common, source, room: name || undefined });
    const replaces = old instanceof tonewire.Call ? old : undefined;
    return new tonewire.Call({ ...common, name, displayName, echoCancellation, line, replaces });
  }

  /** @param {Call | Session} live */
  #follow(live) {
    const common = /** @type {Session} */ (live); // a call has these events too
    common.on("state", (connection) => {
      this.#update(connection === "reconnecting" ? { connection, lateMs: 0 } : { connection });
    });
    common.on("overload", ({ lateMs }) => this.#update({ lateMs }));
    common.on("finished", () => this.#dispatch({ type: "finished", id: this.#id }));
    common.on("error", (error) => this.#fail(error));
    if (live instanceof tonewire.Call) live.on("members", () => this.#updateMembers(live));
    else live.on("publisher", ({ present }) => this.#update({ hasPublisher: present }));
    live.context.addEventListener("statechange", () => {
      this.#update({ isInterrupted: live.context.state !== "running" });
    });
  }

  /** @param {Call} call */
  #updateMembers({ members, displayName, listenOnly, speaking }) {
    this.#update({ members, self: { name: displayName, listenOnly, speaking } });
  }

  /** @param {Partial<Activity>} news */
  #update(news) {
    this.#dispatch({ type: "update", id: this.#id, news });
  }

  /** @param {Failure} failure */
  #fail({ code, message }) {
    if (code === "wrong_model") {
      for (const coder of keptCoders) coder.close();
      keptCoders.clear();
    }
    this.#dispatch({ type: "failed", id: this.#id, failure: { code, message } });
  }
}

async function fetchSample() {
  const response = await fetch(new URL("speech.wav", SERVER)).catch(() => null);
  if (!response?.ok) throw new Error("Cannot connect to the server.");
  return new File([await response.blob()], "the sample", { type: "audio/wav" });
}
