import type { Header } from "./header.js";
export type Block = {
    kind: number;
    frames: number;
    payload: Uint8Array;
};
export type Container = {
    header: Header;
    blocks: Block[];
    /**
     * The recording's length.
     */
    samples: number;
    /**
     * Whether it has version 3's short form, with one block at most.
     */
    isShort: boolean;
};
/** @import { Header } from "./header.js" */
/** @typedef {{kind: number, frames: number, payload: Uint8Array}} Block */
/**
 * @typedef {object} Container
 * @property {Header} header
 * @property {Block[]} blocks
 * @property {number} samples The recording's length.
 * @property {boolean} isShort Whether it has version 3's short form, with one block at most.
 */
export declare const MAX_BLOCK_FRAMES = 1024;
export declare const PLAIN = 1;
export declare const RESTARTED = 2;
export declare const RECOUNTED = 4;
/** @param {Container} container */
export declare function packContainer({ header, blocks, samples, isShort }: Container): Uint8Array<ArrayBuffer>;
/**
 * Checks every byte, or throws `bad_file`.
 * @param {Uint8Array} bytes
 * @returns {Container}
 */
export declare function unpackContainer(bytes: Uint8Array): Container;
