// The binary messages of the wire protocol. docs/protocol.md specifies them.

import { checkCodes, checkRange, TonewireError } from "../errors.js";

export const PCM_TAG = 1;
export const MEMBER_TAG = 4;
export const FRAME_NUMBERS = 1 << 16;
export const MAX_CALL_MESSAGE_FRAMES = 125;

const HEADER_BYTES = 4;
const MAX_CODEBOOKS = 32;
const TAG_BY_BITS = new Map([
  [10, 2],
  [11, 3],
  [12, 5],
]);
const BITS_BY_TAG = new Map([...TAG_BY_BITS].map(([bits, tag]) => [tag, bits]));

/**
 * @typedef {object} Packet
 * @property {number} frame The first frame's number, which wraps at 65,536.
 * @property {number} codebooks Codes in each frame.
 * @property {Uint16Array} codes Frame after frame.
 */

/**
 * Makes a message of plain codes, or throws `bad_codes` or `bad_setting`.
 * @param {Packet} packet
 * @param {number} codeBits 10 to 12.
 */
export function packCodes({ frame, codebooks, codes }, codeBits) {
  checkRange("codeBits", codeBits, 10, 12);
  checkCodes(codes, codebooks, { codebooks: MAX_CODEBOOKS, codebookSize: 1 << codeBits });
  const message = new Uint8Array(HEADER_BYTES + packedSize(codes.length, codeBits));
  message.set([TAG_BY_BITS.get(codeBits) ?? 0, codebooks, frame & 0xff, (frame >> 8) & 0xff]);
  message.set(packBits(codes, codeBits), HEADER_BYTES);
  return message;
}

/**
 * Reads a message of plain codes of any width, or throws `bad_codes`.
 * @param {Uint8Array} message
 * @returns {Packet}
 */
export function unpackCodes(message) {
  const [tag, codebooks, frameLow, frameHigh] = message;
  const codeBits = BITS_BY_TAG.get(tag);
  if (!codeBits || !(codebooks >= 1 && codebooks <= MAX_CODEBOOKS)) {
    throw new TonewireError("bad_codes", "A message from the server is not plain codes.");
  }
  const payloadBytes = message.length - HEADER_BYTES;
  const count = codebooks * Math.floor((8 * payloadBytes) / (codebooks * codeBits));
  if (count < 1 || packedSize(count, codeBits) !== payloadBytes) {
    throw new TonewireError("bad_codes", "A message of codes from the server is truncated.");
  }
  const codes = unpackBits(message.subarray(HEADER_BYTES), count, codeBits);
  return { frame: frameLow | (frameHigh << 8), codebooks, codes };
}

/**
 * @param {number} count Of codes.
 * @param {number} codeBits
 */
export function packedSize(count, codeBits) {
  return Math.ceil((count * codeBits) / 8);
}

/**
 * Codes as bits: most significant first, with zeros up to a whole byte.
 * @param {Uint16Array} codes
 * @param {number} codeBits
 */
export function packBits(codes, codeBits) {
  const bytes = new Uint8Array(packedSize(codes.length, codeBits));
  let at = 0;
  let pending = 0;
  let pendingBits = 0;
  for (const code of codes) {
    pending = (pending << codeBits) | code;
    for (pendingBits += codeBits; pendingBits >= 8; pendingBits -= 8) {
      bytes[at++] = pending >> (pendingBits - 8);
    }
  }
  if (pendingBits) bytes[at] = pending << (8 - pendingBits);
  return bytes;
}

/**
 * @param {Uint8Array} bytes Where they end too soon, zeros follow.
 * @param {number} count Of codes.
 * @param {number} codeBits
 */
export function unpackBits(bytes, count, codeBits) {
  const codes = new Uint16Array(count);
  let at = 0;
  let pending = 0;
  let pendingBits = 0;
  for (let i = 0; i < count; i++) {
    for (; pendingBits < codeBits; pendingBits += 8) pending = (pending << 8) | bytes[at++];
    pendingBits -= codeBits;
    codes[i] = (pending >> pendingBits) & ((1 << codeBits) - 1);
  }
  return codes;
}

/** @param {Packet} packet */
export function frameCount({ codes, codebooks }) {
  return codes.length / codebooks;
}

/**
 * How many frames are missing before `frame`, given the number that was due.
 * @param {number} frame
 * @param {number | null} due Null at a stream's start.
 */
export function gapBefore(frame, due) {
  return due === null ? 0 : (frame - due) & (FRAME_NUMBERS - 1);
}

/**
 * A PCM message in s16le. What is beyond full scale is clipped.
 * @param {Float32Array} samples
 */
export function packPcm(samples) {
  const view = new DataView(new ArrayBuffer(1 + 2 * samples.length));
  view.setUint8(0, PCM_TAG);
  samples.forEach((sample, i) => {
    view.setInt16(1 + 2 * i, Math.max(-32768, Math.min(32767, Math.round(sample * 32768))), true);
  });
  return new Uint8Array(view.buffer);
}

/** @param {Uint8Array} message In s16le, with its tag. */
export function unpackPcm(message) {
  const view = new DataView(message.buffer, message.byteOffset + 1, message.length - 1);
  const samples = new Float32Array(view.byteLength >> 1);
  for (let i = 0; i < samples.length; i++) samples[i] = view.getInt16(2 * i, true) / 32768;
  return samples;
}
