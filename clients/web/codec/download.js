// Fetches the WebAssembly modules, and a server's programs for them: its model and its priors.

import { TonewireError } from "../errors.js";
import { readModel } from "../wire/model.js";
import { fetchDescription, fetchProgram, get, isKept, unsupported } from "./fetching.js";

/** @import { ProgramFile } from "./fetching.js" */

const DECODER = { precision: "compact", towers: "decoder" };
// A model that is no larger than this in int8 is fetched in fp32, whose codes are Python's.
const SMALL_MODEL_BYTES = 16e6;

/**
 * @typedef {object} LoadOptions
 * @property {string} [token] The server's token, or a ticket.
 * @property {"fp32" | "compact" | "int16" | "int8" | "fp16" | "bf16"} [precision] Default: compact for
 *   `decodeOnly`; otherwise fp32 for a small model, and int8 for a large one.
 * @property {boolean} [decodeOnly] Leaves out the encoder, which a listener does not need.
 * @property {boolean} [offline] Asks the server nothing, and uses what this browser kept of an
 *   earlier load. Without that, it rejects with `unreachable`.
 * @property {(loadedBytes: number, totalBytes: number) => void} [onProgress]
 * @property {AbortSignal} [signal]
 */

/**
 * @typedef {object} Download
 * @property {WebAssembly.Module} engine
 * @property {Uint8Array<ArrayBuffer>} program
 * @property {import("../wire/model.js").Model} model
 * @property {number} defaultCodebooks
 * @property {string} precision
 * @property {boolean} decodeOnly
 */

/**
 * @typedef {object} PriorDownload
 * @property {WebAssembly.Module} engine
 * @property {Uint8Array} program
 * @property {string} fingerprint
 * @property {string} modelFingerprint
 * @property {number} codebooks That it predicts.
 * @property {number} codeBits
 */

/**
 * All that a `Codec` is made of. It can be posted to a worker.
 * @param {string | URL} server
 * @param {LoadOptions} options
 * @returns {Promise<Download>}
 */
export async function download(server, options) {
  const engine = await compile(new URL("../engine.wasm", import.meta.url), options);
  const { precision, decodeOnly = false } = options;
  const wanted = decodeOnly
    ? { ...DECODER, precision: precision ?? DECODER.precision }
    : { precision: precision ?? "int8", towers: "both" };
  let description = await describe(server, wanted, options);
  if (!description.program) throw unsupported("The server has no program of its model.");
  if (!precision && !decodeOnly && description.program.bytes <= SMALL_MODEL_BYTES) {
    description = await describe(server, { precision: "fp32" }, options);
  }
  return {
    engine,
    program: await fetchProgram(server, description.program, options),
    model: readModel(description),
    defaultCodebooks: description.default_codebooks,
    precision: description.program.precision,
    decodeOnly,
  };
}

/**
 * All that a `Prior` is made of.
 * @param {string | URL} server
 * @param {string | undefined} wanted Its fingerprint. Default: the server's own, or else null.
 * @param {LoadOptions} options
 * @returns {Promise<PriorDownload | null>}
 */
export async function downloadPrior(server, wanted, options) {
  const description = await describePriors(server, options);
  const fingerprint = wanted ?? description.default;
  if (!fingerprint) return null;
  const prior = description.priors.find((each) => each.fingerprint === fingerprint);
  if (!prior) {
    const message = `The file needs the prior ${fingerprint}, which the server does not have.`;
    throw new TonewireError("wrong_model", message);
  }
  if (!prior.program) throw unsupported("The server has no program of its prior.");
  const engine = await compile(new URL("../prior.wasm", import.meta.url), options);
  const deflated = new Blob([await fetchProgram(server, prior.program, options)]);
  const inflated = new Response(deflated.stream().pipeThrough(new DecompressionStream("deflate")));
  return {
    engine,
    program: new Uint8Array(await inflated.arrayBuffer()),
    fingerprint,
    modelFingerprint: description.model_fingerprint,
    codebooks: prior.codebooks,
    codeBits: description.code_bits,
  };
}

/**
 * Has this browser keep the decoder and the priors, so that they load with `offline`. If that takes
 * more than `maxBytes`, nothing is fetched. Returns the bytes that are still missing.
 * @param {string | URL} server
 * @param {Pick<LoadOptions, "token" | "signal" | "onProgress"> & {maxBytes?: number}} [options]
 */
export async function keepDecoder(server, { maxBytes = Infinity, onProgress, ...options } = {}) {
  const { program } = await describe(server, DECODER, options);
  const { priors } = await describePriors(server, options);
  const files = [program, ...priors.map((prior) => prior.program)];
  if (!files.every(Boolean)) throw unsupported("The server has no program of its model.");

  async function missingBytes() {
    const sizes = files.map(async (file) => ((await isKept(file)) ? 0 : file.bytes));
    return (await Promise.all(sizes)).reduce((sum, size) => sum + size);
  }

  const total = await missingBytes();
  if (total > maxBytes) return total;
  let done = 0;
  for (const file of files) {
    if (await isKept(file)) continue;
    const report = (/** @type {number} */ loaded) => onProgress?.(done + loaded, total);
    await fetchProgram(server, file, { ...options, onProgress: report });
    done += file.bytes;
  }
  return missingBytes();
}

/**
 * Asks a server which model it runs, without loading it.
 * @param {string | URL} server
 * @param {{token?: string, signal?: AbortSignal}} [options]
 * @returns {Promise<{model: import("../wire/model.js").Model, defaultCodebooks: number}>}
 */
export async function describeModel(server, options = {}) {
  const description = await describe(server, { towers: "none" }, options);
  return { model: readModel(description), defaultCodebooks: description.default_codebooks };
}

/**
 * @param {URL} url
 * @param {LoadOptions} options
 */
async function compile(url, { signal }) {
  if (!globalThis.WebAssembly) throw unsupported("This browser has no WebAssembly.");
  const nodeFiles = "node:fs/promises"; // in a variable, which bundlers do not follow
  const bytes =
    url.protocol === "file:"
      ? await (await import(/* @vite-ignore */ /* webpackIgnore: true */ nodeFiles)).readFile(url)
      : await get(url, { signal });
  return WebAssembly.compile(bytes).catch((cause) => {
    throw unsupported("This browser will not run WebAssembly with SIMD.", cause);
  });
}

/**
 * @param {string | URL} server
 * @param {{precision?: string, towers?: string}} program
 * @param {LoadOptions} options
 * @returns {Promise<Record<string, any> & {program: ProgramFile}>}
 */
function describe(server, program, options) {
  return fetchDescription(server, `model.json?${new URLSearchParams(program)}`, options);
}

/**
 * @param {string | URL} server
 * @param {LoadOptions} options
 * @returns {Promise<Record<string, any> & {priors: {fingerprint: string, codebooks: number, program: ProgramFile}[]}>}
 */
function describePriors(server, options) {
  return fetchDescription(server, "priors.json", options);
}
