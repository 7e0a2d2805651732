// Fetches from a server, and keeps what came in the browser's Cache Storage.
//
// Only bodies are kept, never a request, so no token is ever stored. Where Cache Storage is
// missing, full or forbidden, everything is fetched each time.

import { TonewireError } from "../errors.js";
import { toHex } from "../twr/bytes.js";
import { httpUrl } from "../wire/address.js";

/** @import { LoadOptions } from "./download.js" */

/** @typedef {{url: string, bytes: number, sha256: string, precision: string}} ProgramFile */

const DESCRIPTIONS = "tonewire-descriptions";
const PROGRAMS = "tonewire-programs";
const KEPT_PROGRAMS = 6; // a whole model, its decoder and two priors, with room to spare
const STALL_MS = 60_000; // a server first has to build a large model's program

/**
 * One of a server's JSON files. A browser that the server turns away forgets them all.
 * @param {string | URL} server
 * @param {string} route Under `client/`.
 * @param {LoadOptions} options
 * @returns {Promise<any>}
 */
export async function fetchDescription(server, route, { token, signal, offline }) {
  const folder = httpUrl(server, "client/");
  const url = new URL(route, folder);
  const cache = await openCache(DESCRIPTIONS);
  if (offline) {
    const kept = await cache?.match(url);
    if (!kept) throw notKept();
    return kept.json();
  }
  const body = await get(url, { token, signal }).catch(async (error) => {
    for (const key of (error.code === "unauthorized" && (await cache?.keys())) || []) {
      if (key.url.startsWith(folder.href)) await cache?.delete(key);
    }
    throw error;
  });
  const description = await new Response(body).json().catch((cause) => {
    const message = "What answers at this address is not a Tonewire server.";
    throw new TonewireError("unreachable", message, { cause });
  });
  await cache?.put(url, new Response(body)).catch(() => {});
  return description;
}

/**
 * A program is kept by its hash, whichever server it came from. The HTTP cache would refuse a
 * large one.
 * @param {string | URL} server
 * @param {ProgramFile} file
 * @param {LoadOptions} options
 */
export async function fetchProgram(server, file, { token, signal, offline, onProgress }) {
  const cache = await openCache(PROGRAMS);
  const kept = await (await cache?.match(keyOf(file)))?.arrayBuffer();
  if (kept?.byteLength === file.bytes) {
    onProgress?.(file.bytes, file.bytes);
    return new Uint8Array(kept);
  }
  if (offline) throw notKept();
  const url = new URL(file.url, httpUrl(server, "client/"));
  const program = await get(url, {
    token,
    signal,
    onProgress: (loaded) => onProgress?.(loaded, file.bytes),
  });
  if (program.length !== file.bytes || !(await hasHash(program, file.sha256))) {
    throw new TonewireError("bad_program", "The model was damaged on its way from the server.");
  }
  for (const old of (await cache?.keys())?.slice(0, 1 - KEPT_PROGRAMS) ?? [])
    await cache?.delete(old);
  await cache?.put(keyOf(file), new Response(program)).catch(() => {});
  return program;
}

/** @param {ProgramFile} file */
export async function isKept(file) {
  return Boolean(await (await openCache(PROGRAMS))?.match(keyOf(file)));
}

/** @param {string} name */
async function openCache(name) {
  return globalThis.caches?.open(name).catch(() => undefined);
}

/** @param {ProgramFile} file */
function keyOf({ sha256 }) {
  return `/${PROGRAMS}/${sha256}`;
}

function notKept() {
  return new TonewireError("unreachable", "This browser has not kept the server's model.");
}

/**
 * @param {Uint8Array<ArrayBuffer>} bytes
 * @param {string} sha256
 */
async function hasHash(bytes, sha256) {
  if (!globalThis.crypto?.subtle) return true; // a page on plain HTTP has no digests
  return toHex(new Uint8Array(await crypto.subtle.digest("SHA-256", bytes))) === sha256;
}

/**
 * A response's whole body. It gives up on a server that sends nothing for a minute.
 * @param {URL} url
 * @param {{token?: string, signal?: AbortSignal, onProgress?: (loadedBytes: number) => void}} options
 */
export async function get(url, { token, signal, onProgress }) {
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
export function unsupported(message, cause) {
  return new TonewireError("unsupported", message, { cause });
}
