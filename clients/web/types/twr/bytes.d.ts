import { TonewireError } from "../errors.js";
/** @param {string} cause */
export declare function damaged(cause: string): TonewireError;
export declare class ByteWriter {
    /** @type {number[]} */
    bytes: number[];
    /** @param {Iterable<number>} bytes */
    put(bytes: Iterable<number>): void;
    /**
     * @param {number} size In bytes.
     * @param {number[]} values
     */
    integers(size: number, ...values: number[]): void;
    /** @param {number[]} values Each as LEB128. */
    numbers(...values: number[]): void;
    /** @param {ArrayLike<number> & Iterable<number>} bytes Written after their count. */
    sized(bytes: ArrayLike<number> & Iterable<number>): void;
    /** @param {string} hex */
    fingerprint(hex: string): void;
    /** Writes the CRC of all that came from `start` on, and returns it. */
    seal(start?: number, seed?: number): number;
}
export declare class ByteReader {
    #private;
    at: number;
    /** @param {Uint8Array} bytes */
    constructor(bytes: Uint8Array);
    get isAtEnd(): boolean;
    /** @param {number} size */
    take(size: number): Uint8Array<ArrayBufferLike>;
    /** @param {number} size In bytes. */
    integer(size: number): number;
    /** LEB128. */
    number(): number;
    text(size?: number): string;
    fingerprint(): string;
    /**
     * Reads the CRC of all that came from `start` on, and returns it if it is right.
     * @param {string} part What it covers, for the message.
     */
    checksum(part: string, start?: number, seed?: number): number;
}
/** @param {Uint8Array} bytes */
export declare function toHex(bytes: Uint8Array): string;
/** @param {string} hex */
export declare function fromHex(hex: string): Uint8Array<ArrayBuffer>;
