import { ByteReader, ByteWriter } from "./bytes.js";
import type { Model } from "../wire/model.js";
export type StoredModel = Pick<Model, "name" | "fingerprint" | "sampleRate" | "frameSamples" | "delaySamples" | "codeBits">;
export type Header = {
    model: StoredModel;
    /**
     * The fingerprint of the prior that coded the blocks.
     */
    prior: string | null;
    /**
     * Codes in each frame.
     */
    codebooks: number;
    /**
     * The recording's, as is `channels`.
     */
    sampleRate: number;
    channels: number;
    tags: [name: string, text: string][];
};
/**
 * The first version of the format that can hold a header. It is the one written.
 * @param {Header} header
 */
export declare function oldestVersion({ model, codebooks, tags }: Header): 1 | 2 | 3;
/**
 * How many frames a recording of `samples` is coded in.
 * @param {Header} header
 * @param {number} samples
 */
export declare function framesFor({ model, sampleRate }: Header, samples: number): number;
/**
 * @param {StoredModel} one
 * @param {StoredModel} other
 */
export declare function hasSameCodes(one: StoredModel, other: StoredModel): boolean;
/**
 * Returns the header's CRC.
 * @param {ByteWriter} out
 * @param {Header} header
 * @param {number} [samples] Only for a short file.
 */
export declare function writeHeader(out: ByteWriter, header: Header, samples?: number): number;
/**
 * @param {ByteReader} file At its start.
 * @returns {{version: number, header: Header, checksum: number, samples?: number}} Only a short
 *   file gives its `samples` here.
 */
export declare function readHeader(file: ByteReader): {
    version: number;
    header: Header;
    checksum: number;
    samples?: number;
};
