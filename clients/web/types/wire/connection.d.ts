import { TonewireError } from "../errors.js";
export type Traffic = {
    sent: number;
    received: number;
};
export type ConnectionHandlers = {
    text: (message: {
        type: string;
    } & Record<string, any>) => void;
    binary: (message: Uint8Array) => void;
    stalled: (isStalled: boolean) => void;
    /**
     * Called at most once, and last.
     */
    failed: (error: TonewireError) => void;
};
/**
 * Bytes of TCP payload: the messages and their websocket framing. A browser does not show the HTTP
 * upgrade, pings or TLS.
 * @typedef {{sent: number, received: number}} Traffic
 */
/**
 * @typedef {object} ConnectionHandlers
 * @property {(message: {type: string} & Record<string, any>) => void} text
 * @property {(message: Uint8Array) => void} binary
 * @property {(isStalled: boolean) => void} stalled
 * @property {(error: TonewireError) => void} failed Called at most once, and last.
 */
export declare class Connection {
    #private;
    /**
     * @param {string} url
     * @param {object} start The first message.
     * @param {Traffic} traffic Added to.
     * @param {ConnectionHandlers} handlers
     */
    constructor(url: string, start: object, traffic: Traffic, handlers: ConnectionHandlers);
    /** What was sent and has not yet left the browser. */
    get backlogBytes(): number;
    /** @param {string | Uint8Array<ArrayBuffer>} message */
    send(message: string | Uint8Array<ArrayBuffer>): void;
    close(): void;
}
