export declare const PCM_TAG = 1;
export declare const MEMBER_TAG = 4;
export declare const FRAME_NUMBERS: number;
export declare const MAX_CALL_MESSAGE_FRAMES = 125;
export type Packet = {
    /**
     * The first frame's number, which wraps at 65,536.
     */
    frame: number;
    /**
     * Codes in each frame.
     */
    codebooks: number;
    /**
     * Frame after frame.
     */
    codes: Uint16Array;
};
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
export declare function packCodes({ frame, codebooks, codes }: Packet, codeBits: number): Uint8Array<ArrayBuffer>;
/**
 * Reads a message of plain codes of any width, or throws `bad_codes`.
 * @param {Uint8Array} message
 * @returns {Packet}
 */
export declare function unpackCodes(message: Uint8Array): Packet;
/**
 * @param {number} count Of codes.
 * @param {number} codeBits
 */
export declare function packedSize(count: number, codeBits: number): number;
/**
 * Codes as bits: most significant first, with zeros up to a whole byte.
 * @param {Uint16Array} codes
 * @param {number} codeBits
 */
export declare function packBits(codes: Uint16Array, codeBits: number): Uint8Array<ArrayBuffer>;
/**
 * @param {Uint8Array} bytes Where they end too soon, zeros follow.
 * @param {number} count Of codes.
 * @param {number} codeBits
 */
export declare function unpackBits(bytes: Uint8Array, count: number, codeBits: number): Uint16Array<ArrayBuffer>;
/** @param {Packet} packet */
export declare function frameCount({ codes, codebooks }: Packet): number;
/**
 * How many frames are missing before `frame`, given the number that was due.
 * @param {number} frame
 * @param {number | null} due Null at a stream's start.
 */
export declare function gapBefore(frame: number, due: number | null): number;
/**
 * A PCM message in s16le. What is beyond full scale is clipped.
 * @param {Float32Array} samples
 */
export declare function packPcm(samples: Float32Array): Uint8Array<ArrayBuffer>;
/** @param {Uint8Array} message In s16le, with its tag. */
export declare function unpackPcm(message: Uint8Array): Float32Array<ArrayBuffer>;
