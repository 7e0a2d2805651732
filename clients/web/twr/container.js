// A .twr file's bytes as a header and blocks, and back. docs/file-format.md specifies them.

import { packedSize } from "../wire/packets.js";
import { ByteReader, ByteWriter, damaged } from "./bytes.js";
import { framesFor, oldestVersion, readHeader, writeHeader } from "./header.js";

/** @import { Header } from "./header.js" */

/** @typedef {{kind: number, frames: number, payload: Uint8Array}} Block */

/**
 * @typedef {object} Container
 * @property {Header} header
 * @property {Block[]} blocks
 * @property {number} samples The recording's length.
 * @property {boolean} isShort Whether it has version 3's short form, with one block at most.
 */

export const MAX_BLOCK_FRAMES = 1024;

// The kinds of block. Two are entropy-coded: the prior starts afresh, or goes on.
const END = 0;
export const PLAIN = 1;
export const RESTARTED = 2;
const CONTINUED = 3;
export const RECOUNTED = 4; // plain, after a byte with its own count of codebooks

const MAX_CODEBOOKS = 32;
const SYNC = 0x57f7;
const SAMPLES_BYTES = 8;

/** @param {Container} container */
export function packContainer({ header, blocks, samples, isShort }) {
  const out = new ByteWriter();
  let link = writeHeader(out, header, isShort ? samples : undefined);
  if (isShort) {
    const start = out.bytes.length;
    out.sized(blocks[0]?.payload ?? []);
    out.seal(start, link);
    return Uint8Array.from(out.bytes);
  }
  const isChained = oldestVersion(header) > 1;
  const seed = isChained ? link : 0;
  const end = new ByteWriter();
  end.integers(SAMPLES_BYTES, samples);
  let position = 0;
  for (const { kind, frames, payload } of [
    ...blocks,
    { kind: END, frames: 0, payload: end.bytes },
  ]) {
    const start = out.bytes.length;
    out.integers(2, SYNC);
    out.integers(1, kind);
    out.integers(4, position);
    out.integers(2, frames, payload.length);
    if (isChained) out.integers(4, link);
    out.put(payload);
    link = out.seal(start, seed);
    position += frames;
  }
  return Uint8Array.from(out.bytes);
}

/**
 * Checks every byte, or throws `bad_file`.
 * @param {Uint8Array} bytes
 * @returns {Container}
 */
export function unpackContainer(bytes) {
  const file = new ByteReader(bytes);
  const { version, header, checksum, samples } = readHeader(file);
  const body =
    samples === undefined
      ? readBlocks(file, header, version > 1 ? checksum : null)
      : readOnlyBlock(file, header, checksum, samples);
  if (!file.isAtEnd) throw damaged("there are bytes after its end");
  return { header, ...body, isShort: samples !== undefined };
}

/**
 * @param {ByteReader} file
 * @param {Header} header
 * @param {number | null} seed The header's CRC. Null in version 1, whose blocks have no links.
 */
function readBlocks(file, header, seed) {
  const { frameSamples, sampleRate } = header.model;
  /** @type {Block[]} */
  const blocks = [];
  let position = 0;
  let link = seed;
  let hasPriorStarted = false;
  for (;;) {
    const part = `the block at ${((position * frameSamples) / sampleRate).toFixed(2)} s`;
    const start = file.at;
    const [sync, kind, firstFrame, frames, size] = [2, 1, 4, 2, 2].map((n) => file.integer(n));
    hasPriorStarted ||= kind === RESTARTED;
    if (sync !== SYNC || !isPossible(header, kind, frames, size)) {
      throw damaged(`${part} has an impossible header`);
    }
    const isLinked = seed === null || file.integer(4) === link;
    const payload = file.take(size);
    link = file.checksum(part, start, seed ?? 0);
    if (firstFrame !== position || !isLinked || (kind === CONTINUED && !hasPriorStarted)) {
      throw damaged(`${part} is missing, or comes from another file`);
    }
    if (kind === RECOUNTED && !fitsItsCount(header, frames, payload)) {
      throw damaged(`${part} has an impossible header`);
    }
    if (kind === END) {
      const samples = new ByteReader(payload).integer(SAMPLES_BYTES);
      if (framesFor(header, samples) !== position) throw damaged("its codes do not fit its length");
      return { blocks, samples };
    }
    blocks.push({ kind, frames, payload });
    position += frames;
  }
}

/**
 * A short file's. It is entropy-coded if it is shorter than plain codes would be.
 * @param {ByteReader} file
 * @param {Header} header
 * @param {number} seed
 * @param {number} samples
 */
function readOnlyBlock(file, header, seed, samples) {
  const start = file.at;
  const payload = file.take(file.number());
  file.checksum("its sound", start, seed);
  const frames = framesFor(header, samples);
  if (!frames && !payload.length) return { blocks: [], samples };
  const kind = payload.length < plainSize(header, frames) ? RESTARTED : PLAIN;
  if (!isPossible(header, kind, frames, payload.length)) {
    throw damaged("its codes do not fit its length");
  }
  return { blocks: [{ kind, frames, payload }], samples };
}

/**
 * @param {Header} header
 * @param {number} kind
 * @param {number} frames
 * @param {number} size The payload's.
 */
function isPossible(header, kind, frames, size) {
  if (kind === END) return frames === 0 && size === SAMPLES_BYTES;
  if (kind > RECOUNTED || frames < 1 || frames > MAX_BLOCK_FRAMES) return false;
  if (kind === RECOUNTED) return header.prior === null && size > 1;
  if (kind === PLAIN) return size === plainSize(header, frames);
  return header.prior !== null && size < plainSize(header, frames);
}

/**
 * @param {Header} header
 * @param {number} frames
 * @param {Uint8Array} payload
 */
function fitsItsCount(header, frames, payload) {
  const codebooks = payload[0];
  const size = plainSize({ ...header, codebooks }, frames);
  return codebooks <= MAX_CODEBOOKS && payload.length === 1 + size;
}

/**
 * @param {Header} header
 * @param {number} frames
 */
function plainSize({ codebooks, model }, frames) {
  return packedSize(frames * codebooks, model.codeBits);
}
