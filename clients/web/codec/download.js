// Fetches the engine and a server's program for it.

import { TonewireError } from "../errors.js";
import { httpUrl } from "../wire/address.js";
import { readModel } from "../wire/model.js";

const CACHE_NAME = "tonewire-programs";
const CACHED_PROGRAMS = 3;
const STALL_MS = 60_000; // a server first has to build a large model's program
// A model that is no larger than this in int8 is fetched in fp32, whose codes are Python's.
const SMALL_MODEL_BYTES = 16e6;

/**
 * @typedef {object} LoadOptions
 * @property {string} [token] The server's token, or a ticket.
 * @property {"fp32" | "compact" | "int16" | "int8" | "fp16" | "bf16"} [precision] Default: compact for
 *   `decodeOnly`; otherwise fp32 for a small model, and int8 for a large one.
 * @property {boolean} [decodeOnly] Leaves out the encoder, which a listener does not need.
 * @property {(loadedBytes: number, totalBytes: number) => void} [onProgress]
 * @property {AbortSignal} [signal]
 */

/** @typedef {{url: string, bytes: number, sha256: string, precision: string}} ProgramFile */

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
 * All that a `Codec` is made of. It can be posted to a worker.
 * @param {string | URL} server
 * @param {LoadOptions} options
 * @returns {Promise<Download>}
 */
export async function download(server, options) {
  const engine = await compileEngine(options);
  const { precision, decodeOnly = false } = options;
  const wanted = decodeOnly
    ? { precision: precision ?? "compact", towers: "decoder" }
    : { precision: precision ?? "int8", towers: "both" };
  let description = await describe(server, wanted, options);
  if (!description.program) throw unsupported("The server has no program of its model.");
  if (!precision && !decodeOnly && description.program.bytes <= SMALL_MODEL_BYTES) {
    description = await describe(server, { precision: "fp32" }, options);
  }
  return {
    engine,
    program: await cachedProgram(server, description.program, options),
    model: readModel(description),
    defaultCodebooks: description.default_codebooks,
    precision: description.program.precision,
    decodeOnly,
  };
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

/** @param {LoadOptions} options */
async function compileEngine({ signal }) {
  if (!globalThis.WebAssembly) throw unsupported("This browser has no WebAssembly.");
  const url = new URL("../engine.wasm", import.meta.url);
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
async function describe(server, program, { token, signal }) {
  const url = httpUrl(server, `client/model.json?${new URLSearchParams(program)}`);
  const description = JSON.parse(new TextDecoder().decode(await get(url, { token, signal })));
  return description;
}

/**
 * Cache Storage keeps a program by its hash, whichever server it came from. The HTTP cache would
 * refuse a large one. Where it is missing, full or forbidden, the program is fetched each time.
 * @param {string | URL} server
 * @param {ProgramFile} file
 * @param {LoadOptions} options
 */
async function cachedProgram(server, file, { token, signal, onProgress }) {
  const cache = await globalThis.caches?.open(CACHE_NAME).catch(() => undefined);
  const key = `/tonewire-programs/${file.sha256}`;
  const kept = await (await cache?.match(key))?.arrayBuffer();
  if (kept?.byteLength === file.bytes) {
    onProgress?.(file.bytes, file.bytes);
    return new Uint8Array(kept);
  }
  const url = new URL(file.url, httpUrl(server, "client/"));
  const program = await get(url, {
    token,
    signal,
    onProgress: (loaded) => onProgress?.(loaded, file.bytes),
  });
  if (program.length !== file.bytes || !(await hasHash(program, file.sha256))) {
    throw new TonewireError("bad_program", "The model was damaged on its way from the server.");
  }
  for (const old of (await cache?.keys())?.slice(0, 1 - CACHED_PROGRAMS) ?? [])
    await cache?.delete(old);
  await cache?.put(key, new Response(program)).catch(() => {});
  return program;
}

/**
 * @param {Uint8Array<ArrayBuffer>} bytes
 * @param {string} sha256
 */
async function hasHash(bytes, sha256) {
  if (!globalThis.crypto?.subtle) return true; // a page on plain HTTP has no digests
  const digest = new Uint8Array(await crypto.subtle.digest("SHA-256", bytes));
  return Array.from(digest, (byte) => byte.toString(16).padStart(2, "0")).join("") === sha256;
}

/**
 * A response's whole body. It gives up on a server that sends nothing for a minute.
 * @param {URL} url
 * @param {{token?: string, signal?: AbortSignal, onProgress?: (loadedBytes: number) => void}} options
 */
async function get(url, { token, signal, onProgress }) {
  signal?.throwIfAborted();
  const request = new AbortController();
  const abort = () => request.abort();
  let watchdog = setTimeout(abort, STALL_MS);
  signal?.addEventListener("abort", abort);
  try {
    // A header holds only ASCII, so the server reads the token percent-encoded.
    const response = await fetch(url, {
      signal: request.signal,
      headers: token ? { Authorization: `Bearer ${encodeURIComponent(token)}` } : {},
    });
    if (!response.ok || !response.body) throw await refusal(response);
    const reader = response.body.getReader();
    const chunks = [];
    let loaded = 0;
    for (let read = await reader.read(); !read.done; read = await reader.read()) {
      clearTimeout(watchdog);
      watchdog = setTimeout(abort, STALL_MS);
      chunks.push(read.value);
      loaded += read.value.length;
      onProgress?.(loaded);
    }
    return new Uint8Array(await new Blob(chunks).arrayBuffer());
  } catch (cause) {
    signal?.throwIfAborted();
    if (cause instanceof TonewireError) throw cause;
    // A browser does not say which of the two it was.
    const isForeign = globalThis.location && location.origin !== url.origin;
    const hint = isForeign
      ? ` It may be down, or not started with --origin ${location.origin}.`
      : "";
    throw new TonewireError("unreachable", `Cannot connect to the server.${hint}`, { cause });
  } finally {
    clearTimeout(watchdog);
    signal?.removeEventListener("abort", abort);
  }
}

/** @param {Response} response */
async function refusal(response) {
  const reason = `The server reports: ${(await response.text()).trim().slice(0, 200)}`;
  if (response.status === 400) return new TonewireError("bad_setting", reason);
  if (response.status === 401 || response.status === 403)
    return new TonewireError("unauthorized", reason);
  if (response.status === 404) return unsupported("The server does not offer its model.");
  return new TonewireError("unreachable", `The server answers with HTTP ${response.status}.`);
}

/**
 * @param {string} message
 * @param {unknown} [cause]
 */
function unsupported(message, cause) {
  return new TonewireError("unsupported", message, { cause });
}
