// Who does the coding for live audio: a worker in this browser or, failing that, the server.

import { bundledUrl } from "../bundling.js";
import { Emitter } from "../emitter.js";
import { TonewireError } from "../errors.js";
import { download } from "./download.js";

/** @import { Download, LoadOptions } from "./download.js" */
/** @import { Packet } from "../wire/packets.js" */

// Of a frame's length. The rest is for a call's other voices, and for slower moments.
const MOST_LOAD = 0.6;

/**
 * `auto` falls back to the server where `browser` would reject, or would not keep up.
 * @typedef {LoadOptions & {coding?: "auto" | "browser" | "server"}} CoderOptions
 */

/**
 * Loads a server's model into a worker, and times it. One coder can serve many calls and sessions.
 *
 * @example
 * const coder = await loadCoder(url, { onProgress: (loaded, total) => show(loaded / total) });
 * if (coder.location === "server") console.log(coder.reason);
 * const call = await joinCall({ url, name: "standup", coder });
 *
 * @param {string | URL} server
 * @param {CoderOptions} [options]
 */
export async function loadCoder(server, { coding = "auto", ...options } = {}) {
  if (coding === "server") return new Coder(null, "");
  try {
    const worker = await CodecWorker.start(await download(server, options));
    const { name, frameSamples, sampleRate } = worker.model;
    const budgetMs = (1000 * frameSamples) / sampleRate;
    if (coding === "browser" || worker.frameMs <= MOST_LOAD * budgetMs)
      return new Coder(worker, "");
    worker.close();
    const took = `${Math.round(worker.frameMs)} ms for each ${Math.round(budgetMs)} ms frame`;
    return new Coder(null, `${name} is too slow in this browser: it takes ${took}.`);
  } catch (error) {
    if (coding === "browser" || !(error instanceof TonewireError) || error.code !== "unsupported") {
      throw error;
    }
    return new Coder(null, error.message);
  }
}

/** Made by `loadCoder`. */
export class Coder {
  /**
   * @param {CodecWorker | null} worker
   * @param {string} reason
   */
  constructor(worker, reason) {
    this.worker = worker;
    /** @type {"browser" | "server"} */
    this.location = worker ? "browser" : "server";
    /** Whether it serves only listeners. */
    this.decodeOnly = worker?.decodeOnly ?? false;
    /** Why it fell back to the server, as a sentence for the user. Otherwise empty. */
    this.reason = reason;
  }

  close() {
    this.worker?.close();
  }
}

export class CodecWorker {
  /** The time to decode one frame, and to encode it unless `decodeOnly`, as measured at the start. */
  frameMs = 0;
  #thread = startThread();
  /** @type {Map<number, WorkerStream>} */
  #streams = new Map();
  #lastId = 0;

  /** @param {Download} parts */
  static async start(parts) {
    const worker = new CodecWorker(parts);
    const thread = worker.#thread;
    const { event, value } = await new Promise((resolve) => {
      const unloaded = { code: "unsupported", message: "This browser would not start a worker." };
      thread.onerror = () => resolve({ event: "error", value: unloaded });
      thread.onmessage = ({ data }) => resolve(data);
      thread.postMessage({ order: "load", value: parts }, [parts.program.buffer]);
    });
    if (event === "error") {
      worker.close();
      throw new TonewireError(value.code, value.message);
    }
    worker.frameMs = value;
    thread.onmessage = ({ data }) => worker.#deliver(data);
    return worker;
  }

  /** @param {Download} parts */
  constructor({ model, precision, decodeOnly }) {
    this.model = model;
    this.precision = precision;
    this.decodeOnly = decodeOnly;
  }

  /**
   * A new stream, of mono audio at the model's rate.
   * @param {"encode" | "decode"} mode
   */
  open(mode) {
    const id = ++this.#lastId;
    const stream = new WorkerStream((order, value) => {
      if (order === "close") this.#streams.delete(id);
      this.#thread.postMessage({ id, order, value });
    });
    this.#streams.set(id, stream);
    this.#thread.postMessage({ id, order: "open", value: mode });
    return stream;
  }

  close() {
    this.#thread.terminate();
  }

  /** @param {{id: number, event: keyof CodingEvents, value: any}} message */
  #deliver({ id, event, value }) {
    const given = event === "error" ? new TonewireError(value.code, value.message) : value;
    this.#streams.get(id)?.emit(event, given);
  }
}

/** @typedef {{audio: Float32Array, codes: Packet, flushed: {}, cleared: {}, error: TonewireError}} CodingEvents */

/**
 * An encoder or a decoder in the worker. It is used just as a `Stream` of that mode is, so that
 * either can stand in for the other.
 * @extends {Emitter<CodingEvents>}
 */
export class WorkerStream extends Emitter {
  #post;

  /** @param {(order: string, value?: unknown) => void} post */
  constructor(post) {
    super();
    this.#post = post;
  }

  /** @param {Float32Array} samples */
  sendAudio(samples) {
    this.#post("audio", samples);
  }

  /** @param {Packet} packet */
  sendCodes(packet) {
    this.#post("codes", packet);
  }

  /** @param {Packet} packet To conceal, as if it had not arrived. */
  lose(packet) {
    this.#post("lose", packet);
  }

  /** @param {{codebooks: number}} changes */
  set(changes) {
    this.#post("set", changes);
  }

  flush() {
    this.#post("flush");
  }

  clear() {
    this.#post("clear");
  }

  close() {
    this.#post("close");
  }
}

function startThread() {
  const url = bundledUrl(
    () => new Worker(new URL("./worker.js", import.meta.url), { type: "module" }),
  );
  if (url.origin === location.origin) return new Worker(url, { type: "module" });
  // A worker's script must be of the page's origin, but what it imports need not be.
  const script = new Blob([`import ${JSON.stringify(url)};`], { type: "text/javascript" });
  return new Worker(URL.createObjectURL(script), { type: "module" });
}
