// Carries out one activity on a note: recording it, or opening its file.

import { CodeRows, Spectrogram } from "./canvases.js";
import { loadWorklets, resumeAfterInterruptions } from "./client/audio/context.js";
import { Capture } from "./client/audio/nodes.js";
import { openMicrophone } from "./client/tonewire.js";
import { element } from "./draw.js";
import { untilWarm } from "./health.js";
import { SERVER } from "./links.js";

/** @import { UnlockedAudio } from "./activity.js" */
/** @import { Model, Source } from "./client/tonewire.js" */
/** @import { Activity, Failure, PageEvent, Plan, State } from "./state.js" */

export class NoteRunner {
  #id;
  #plan;
  #dispatch;
  #isClosed = false;
  /** @type {{close: () => void} | undefined} */
  #resuming;
  /** @type {Worker | undefined} */
  #worker;
  /** @type {Source | undefined} */
  #microphone;
  /** @type {Capture | undefined} */
  #capture;
  /** @type {State["settings"] | undefined} */
  #settings;
  /** @type {Record<string, (value: any) => void>} */
  #answers = {
    download: (download) => this.#update({ download }),
    ready: ({ model, codebooks }) => this.#record(model, codebooks),
    full: () => this.#finish(),
    decoded: (decodedShare) => this.#update({ step: "decoding", decodedShare }),
    note: (note) => this.#dispatch({ type: "noted", id: this.#id, note }),
    error: (failure) => this.#fail(failure),
  };

  /**
   * @param {number} id
   * @param {Plan} plan
   * @param {UnlockedAudio | undefined} audio Only recording needs it.
   * @param {(event: PageEvent) => void} dispatch
   */
  constructor(id, plan, audio, dispatch) {
    this.#id = id;
    this.#plan = plan;
    this.audio = audio;
    this.#dispatch = dispatch;
  }

  start() {
    this.#start().catch((error) => this.#fail(error));
  }

  /** @param {State} state */
  apply({ settings, running }) {
    this.#settings = settings;
    if (running?.id === this.#id && running.step === "decoding") this.#capture?.finish();
  }

  close() {
    this.#isClosed = true;
    this.#worker?.terminate();
    this.#microphone?.close();
    this.#resuming?.close();
  }

  async #start() {
    const { source: file, token } = this.#plan;
    const access = { server: SERVER.href, token };
    if (!this.audio) return this.#startWorker("open", { ...access, file });

    this.#microphone = await openMicrophone(this.audio.context, { echoCancellation: false });
    if (this.#isClosed) return this.#microphone.close();
    this.#resuming = resumeAfterInterruptions(this.audio.context);
    this.#update({ step: "reaching" });
    const offline = await untilWarm(this.#dispatch).then(
      () => false,
      () => true,
    );
    await loadWorklets(this.audio.context);
    this.#startWorker("record", { ...access, offline, codebooks: this.#settings?.codebooks });
  }

  /**
   * @param {string} order
   * @param {unknown} value
   */
  #startWorker(order, value) {
    if (this.#isClosed) return;
    this.#worker = new Worker(new URL("./note-worker.js", import.meta.url), { type: "module" });
    this.#worker.onmessage = ({ data }) => this.#answers[data.event](data.value);
    this.#worker.onerror = () => this.#fail({ code: "unreachable", message: "" });
    this.#worker.postMessage({ order, value });
    this.#update({ step: "loading" });
  }

  /**
   * @param {Model} model
   * @param {number} codebooks
   */
  #record(model, codebooks) {
    const microphone = /** @type {Source} */ (this.#microphone);
    const spectrogram = new Spectrogram(element("original"), model.sampleRate);
    const rows = new CodeRows(element("codes"), model);
    const capture = new Capture(microphone.node, model);
    this.#capture = capture;
    capture.on("audio", (samples) => {
      if (this.#settings?.muted) samples.fill(0);
      spectrogram.add(samples);
      this.#worker?.postMessage({ order: "audio", value: samples });
    });
    capture.on("finished", () => {
      capture.close();
      microphone.close();
      this.#capture = undefined;
      this.#worker?.postMessage({ order: "finish", value: newName() });
    });
    this.#answers.codes = ({ codes, seconds }) => {
      rows.add(codes);
      this.#update({ seconds });
    };
    microphone.on("error", () => this.#finish()); // what was said until then is kept
    this.#dispatch({ type: "accepted", id: this.#id, model, codebooks });
    microphone.start();
  }

  #finish() {
    this.#update({ step: "decoding" });
  }

  /** @param {Partial<Activity>} news */
  #update(news) {
    this.#dispatch({ type: "update", id: this.#id, news });
  }

  /** @param {Failure} failure */
  #fail({ code, message }) {
    this.#dispatch({ type: "failed", id: this.#id, failure: { code, message } });
  }
}

/** By the local time, as in note-2030-01-31-142507.twr. */
function newName() {
  const now = new Date();
  const local = new Date(now.getTime() - 60_000 * now.getTimezoneOffset()).toISOString();
  return `note-${local.slice(0, 10)}-${local.slice(11, 19).replaceAll(":", "")}.twr`;
}
