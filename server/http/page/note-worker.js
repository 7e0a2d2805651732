// Makes or opens one note, on a thread of its own. `NoteRunner` in notes.js gives the orders.

import * as tonewire from "./client/tonewire.js";
import { packPcm } from "./client/wire/packets.js";

/** @import { Codec, Prior, TwrFile } from "./client/tonewire.js" */

/** @typedef {{server: string, token: string, offline?: boolean}} Access */

const MAX_SECONDS = 3600; // all of a note's sound is held at once, so that one can seek in it
const WAV_HEADER_BYTES = 44;

/** @type {Record<string, (value: any) => unknown>} */
const orders = { open, record };

/** @param {Access & {file: File}} order */
async function open({ file, server, token }) {
  // What is not a note may be gigabytes of video, so its first bytes are judged first.
  const isTwr = (await file.slice(1, 4).text()) === "TWR";
  const twr = tonewire.readTwr(await (isTwr ? file : file.slice(0, 4)).arrayBuffer());
  if (twr.seconds > MAX_SECONDS) {
    const message = "The page opens up to an hour of sound. For more, use tonewire decode.";
    throw new tonewire.TonewireError("bad_file", message);
  }
  const options = { token, onProgress };
  const codec = await keptFirst(async (offline) => {
    if (!offline) twr.checkModel((await tonewire.describeModel(server, options)).model);
    const load = (decodeOnly = true) =>
      tonewire.loadCodec(server, { ...options, offline, decodeOnly });
    const loaded = await (offline ? load().catch(() => load(false)) : load());
    twr.checkModel(loaded.model);
    return loaded;
  });
  const prior = await keptFirst((offline) =>
    tonewire.loadPrior(server, { ...options, offline, fingerprint: twr.prior }),
  );
  present(file, twr, codec, prior);
}

/** @param {Access & {codebooks: number | null}} order */
async function record({ server, token, offline, codebooks: wanted }) {
  /** @param {boolean | undefined} offline */
  async function load(offline) {
    const options = { token, offline, onProgress };
    const codec = await tonewire.loadCodec(server, options);
    return { codec, prior: await tonewire.loadPrior(server, options) };
  }
  const { codec, prior } = await load(offline).catch((error) => {
    if (error.code !== "unreachable") throw error;
    return load(true);
  });
  codec.decoder().close(); // a model that cannot be heard here must say so before one speaks
  const { model } = codec;
  const codebooks = Math.min(wanted ?? codec.defaultCodebooks, model.codebooks);
  const encoder = codec.encoder({ codebooks });
  /** @type {number[]} */
  const codes = [];
  let samples = 0;

  orders.audio = (/** @type {Float32Array} */ audio) => {
    if (samples + audio.length > MAX_SECONDS * model.sampleRate) return reply("full");
    const coded = encoder.push(audio);
    samples += audio.length;
    codes.push(...coded);
    if (coded.length) reply("codes", { codes: coded, seconds: samples / model.sampleRate });
  };
  orders.finish = (/** @type {string} */ name) => {
    codes.push(...encoder.flush());
    const bytes = tonewire.writeTwr({ model, codes, codebooks, samples }, { prior });
    present(new File([bytes], name), tonewire.readTwr(bytes), codec, prior);
  };
  reply("ready", { model, codebooks });
}

/**
 * What this browser has kept needs no server, and so waits for none that hangs.
 * @template T
 * @param {(offline: boolean) => Promise<T>} load
 */
async function keptFirst(load) {
  try {
    return await load(true);
  } catch (/** @type {any} */ keptError) {
    return load(false).catch((error) => {
      throw error.code === "unreachable" && keptError.code === "wrong_model" ? keptError : error;
    });
  }
}

/**
 * @param {File} file
 * @param {TwrFile} twr
 * @param {Codec} codec
 * @param {Prior | null} prior
 */
function present(file, twr, codec, prior) {
  const { seconds, tags } = twr;
  const { sampleRate } = codec.model;
  const pieces = [];
  let samples = 0;
  for (const audio of twr.decode(codec, prior)) {
    pieces.push(new Blob([packPcm(audio).subarray(1)]));
    samples += audio.length;
    reply("decoded", samples / sampleRate / seconds);
  }
  const sound = new Blob([wavHeader(samples, sampleRate), ...pieces], { type: "audio/wav" });
  reply("note", { file, sound, seconds, tags });
}

/**
 * For mono in 16 bits.
 * @param {number} samples
 * @param {number} sampleRate
 */
function wavHeader(samples, sampleRate) {
  const pcmMono = 0x0001_0001;
  const twoBytesOf16Bits = 0x0010_0002;
  return new Blob([
    "RIFF",
    Uint32Array.of(WAV_HEADER_BYTES - 8 + 2 * samples),
    "WAVEfmt ",
    Uint32Array.of(16, pcmMono, sampleRate, 2 * sampleRate, twoBytesOf16Bits),
    "data",
    Uint32Array.of(2 * samples),
  ]);
}

/**
 * @param {number} loadedBytes
 * @param {number} totalBytes
 */
function onProgress(loadedBytes, totalBytes) {
  reply("download", { loadedBytes, totalBytes });
}

/**
 * @param {string} event
 * @param {unknown} [value]
 */
function reply(event, value) {
  postMessage({ event, value });
}

globalThis.onmessage = async ({ data: { order, value } }) => {
  try {
    await orders[order](value);
  } catch (error) {
    const { code, message } = /** @type {{code?: string, message: string}} */ (error);
    reply("error", { code, message });
  }
};
