import { TonewireError } from "../errors.js";
import type { LoadOptions } from "./download.js";
export type ProgramFile = {
    url: string;
    bytes: number;
    sha256: string;
    precision: string;
};
/**
 * One of a server's JSON files. A browser that the server turns away forgets them all.
 * @param {string | URL} server
 * @param {string} route Under `client/`.
 * @param {LoadOptions} options
 * @returns {Promise<any>}
 */
export declare function fetchDescription(server: string | URL, route: string, { token, signal, offline }: LoadOptions): Promise<any>;
/**
 * A program is kept by its hash, whichever server it came from. The HTTP cache would refuse a
 * large one.
 * @param {string | URL} server
 * @param {ProgramFile} file
 * @param {LoadOptions} options
 */
export declare function fetchProgram(server: string | URL, file: ProgramFile, { token, signal, offline, onProgress }: LoadOptions): Promise<Uint8Array<ArrayBuffer>>;
/** @param {ProgramFile} file */
export declare function isKept(file: ProgramFile): Promise<boolean>;
/**
 * A response's whole body. It gives up on a server that sends nothing for a minute.
 * @param {URL} url
 * @param {{token?: string, signal?: AbortSignal, onProgress?: (loadedBytes: number) => void}} options
 */
export declare function get(url: URL, { token, signal, onProgress }: {
    token?: string;
    signal?: AbortSignal;
    onProgress?: (loadedBytes: number) => void;
}): Promise<Uint8Array<ArrayBuffer>>;
/**
 * @param {string} message
 * @param {unknown} [cause]
 */
export declare function unsupported(message: string, cause?: unknown): TonewireError;
