// The codec's own thread. It answers each stream as a server would: see `WorkerStream` in coder.js.

import { FRAME_NUMBERS, frameCount, gapBefore } from "../wire/packets.js";
import { buildCodec } from "./codec.js";

/** @import { Codec } from "./codec.js" */
/** @import { Packet } from "../wire/packets.js" */
/** @typedef {(event: string, value?: unknown) => void} Reply */

const TRIAL_FRAMES = 12;
const TRIAL_MS = 1000;

/** @type {Codec} */
let codec;
/** @type {Map<number, Record<string, (value: any) => void>>} */
const streams = new Map();

/** @param {Reply} reply */
function encodingStream(reply) {
  const encoder = codec.encoder();
  let frame = 0;

  /** @param {Uint16Array} codes */
  function send(codes) {
    const { codebooks } = encoder;
    for (let at = 0; at < codes.length; at += codebooks) {
      reply("codes", { frame, codebooks, codes: codes.slice(at, at + codebooks) });
      frame = (frame + 1) % FRAME_NUMBERS;
    }
  }

  return {
    /** @param {Float32Array} samples */
    audio: (samples) => send(encoder.push(samples)),
    /** @param {{codebooks: number}} changes */
    set({ codebooks }) {
      encoder.codebooks = codebooks;
    },
    flush() {
      send(encoder.flush());
      reply("flushed", {});
    },
    close: () => encoder.close(),
  };
}

/** @param {Reply} reply */
function decodingStream(reply) {
  const decoder = codec.decoder();
  /** @type {number | null} */
  let due = null;

  /** @param {Float32Array} samples None, while a look-ahead fills. */
  function send(samples) {
    if (samples.length) reply("audio", samples);
  }

  return {
    /** @param {Packet} packet */
    codes(packet) {
      const gap = gapBefore(packet.frame, due);
      if (gap) send(decoder.conceal(gap));
      send(decoder.push(packet.codes, packet.codebooks));
      due = packet.frame + frameCount(packet);
    },
    /** @param {Packet} packet Concealed, as if it had not arrived. */
    lose(packet) {
      send(decoder.conceal(gapBefore(packet.frame, due) + frameCount(packet)));
      due = packet.frame + frameCount(packet);
    },
    flush() {
      send(decoder.flush({ end: false }));
      reply("flushed", {});
    },
    clear() {
      decoder.flush({ end: false });
      due = null;
      reply("cleared", {});
    },
    close: () => decoder.close(),
  };
}

/** Warms the engine up, and returns the least time that a frame took to encode and decode. */
function timeFrame() {
  const encoder = codec.decodeOnly ? null : codec.encoder();
  const decoder = codec.decoder();
  const anyCodes = new Uint16Array(codec.defaultCodebooks);
  const noise = new Float32Array(codec.model.frameSamples).map(() => 0.1 * (Math.random() - 0.5));
  encoder?.push(new Float32Array(codec.model.lookaheadSamples)); // or no frame would come out
  const deadline = performance.now() + TRIAL_MS;
  let leastMs = Infinity;
  for (
    let frame = 0;
    frame < TRIAL_FRAMES && (frame < 3 || performance.now() < deadline);
    frame++
  ) {
    const began = performance.now();
    decoder.push(encoder?.push(noise) ?? anyCodes, codec.defaultCodebooks);
    leastMs = Math.min(leastMs, performance.now() - began);
  }
  encoder?.close();
  decoder.close();
  return leastMs;
}

globalThis.onmessage = async ({ data: { id, order, value } }) => {
  /** @type {Reply} */
  const reply = (event, value) => postMessage({ id, event, value });
  try {
    if (order === "load") {
      codec = await buildCodec(value);
      reply("loaded", timeFrame());
    } else if (order === "open") {
      streams.set(id, value === "encode" ? encodingStream(reply) : decodingStream(reply));
    } else {
      streams.get(id)?.[order](value);
      if (order === "close") streams.delete(id);
    }
  } catch (error) {
    const { code = "internal", message } = /** @type {{code?: string, message: string}} */ (error);
    reply("error", { code, message });
  }
};
