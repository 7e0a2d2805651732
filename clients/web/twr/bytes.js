// The fields that a .twr file is made of, written and read in turn. Integers are little-endian.

import { TonewireError } from "../errors.js";

const MAX_NUMBER_BYTES = 5;

/** @param {string} cause */
export function damaged(cause) {
  return new TonewireError("bad_file", `The file is damaged: ${cause}.`);
}

export class ByteWriter {
  /** @type {number[]} */
  bytes = [];

  /** @param {Iterable<number>} bytes */
  put(bytes) {
    for (const byte of bytes) this.bytes.push(byte);
  }

  /**
   * @param {number} size In bytes.
   * @param {number[]} values
   */
  integers(size, ...values) {
    for (const value of values) {
      for (let i = 0; i < size; i++) this.bytes.push(Math.floor(value / 256 ** i) % 256);
    }
  }

  /** @param {number[]} values Each as LEB128. */
  numbers(...values) {
    for (let value of values) {
      for (; value >= 128; value = Math.floor(value / 128)) this.bytes.push(128 + (value % 128));
      this.bytes.push(value);
    }
  }

  /** @param {ArrayLike<number> & Iterable<number>} bytes Written after their count. */
  sized(bytes) {
    this.numbers(bytes.length);
    this.put(bytes);
  }

  /** @param {string} hex */
  fingerprint(hex) {
    this.put(fromHex(hex));
  }

  /** Writes the CRC of all that came from `start` on, and returns it. */
  seal(start = 0, seed = 0) {
    const checksum = crc32(this.bytes.slice(start), seed);
    this.integers(4, checksum);
    return checksum;
  }
}

export class ByteReader {
  at = 0;
  #bytes;

  /** @param {Uint8Array} bytes */
  constructor(bytes) {
    this.#bytes = bytes;
  }

  get isAtEnd() {
    return this.at === this.#bytes.length;
  }

  /** @param {number} size */
  take(size) {
    if (this.at + size > this.#bytes.length) throw damaged("it stops too soon");
    this.at += size;
    return this.#bytes.subarray(this.at - size, this.at);
  }

  /** @param {number} size In bytes. */
  integer(size) {
    return this.take(size).reduceRight((value, byte) => 256 * value + byte, 0);
  }

  /** LEB128. */
  number() {
    let value = 0;
    for (let place = 0; place < MAX_NUMBER_BYTES; place++) {
      const byte = this.integer(1);
      value += (byte % 128) * 128 ** place;
      if (byte < 128) return value;
    }
    throw damaged("a number has no end");
  }

  text(size = this.number()) {
    return new TextDecoder("utf-8", { ignoreBOM: true }).decode(this.take(size));
  }

  fingerprint() {
    return toHex(this.take(8));
  }

  /**
   * Reads the CRC of all that came from `start` on, and returns it if it is right.
   * @param {string} part What it covers, for the message.
   */
  checksum(part, start = 0, seed = 0) {
    const checksum = crc32(this.#bytes.subarray(start, this.at), seed);
    if (this.integer(4) !== checksum) throw damaged(`${part} fails its checksum`);
    return checksum;
  }
}

/** @param {Uint8Array} bytes */
export function toHex(bytes) {
  return Array.from(bytes, (byte) => byte.toString(16).padStart(2, "0")).join("");
}

/** @param {string} hex */
export function fromHex(hex) {
  return Uint8Array.from(hex.match(/../g) ?? [], (digits) => Number.parseInt(digits, 16));
}

/**
 * As in zlib.
 * @param {Iterable<number>} bytes
 * @param {number} seed
 */
function crc32(bytes, seed) {
  let crc = ~seed;
  for (const byte of bytes) {
    crc ^= byte;
    for (let bit = 0; bit < 8; bit++) crc = (crc >>> 1) ^ (crc & 1 ? 0xedb88320 : 0);
  }
  return ~crc >>> 0;
}
