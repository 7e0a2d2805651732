import { Emitter } from "../emitter.js";
import { TonewireError } from "../errors.js";
import type { Model } from "./model.js";
import type { Packet } from "./packets.js";
import type { Traffic } from "./connection.js";
export type StreamOptions = {
    /**
     * The server.
     */
    url: string | URL;
    mode: "encode" | "decode" | "roundtrip" | "publish" | "listen" | "call";
    /**
     * To publish or listen to.
     */
    room?: string;
    /**
     * To join.
     */
    call?: string;
    /**
     * What a room's end or a round trip carries. Default: pcm.
     */
    media?: "pcm" | "codes";
    /**
     * Of the mono PCM, both ways. Default: the model's.
     */
    sampleRate?: number;
    /**
     * Default: the model's.
     */
    codebooks?: number;
    /**
     * The server's token, or a ticket.
     */
    token?: string;
    /**
     * Refuse a server with any other model.
     */
    fingerprint?: string;
    /**
     * What the others in a call see.
     */
    displayName?: string;
    /**
     * A member's key: for one of its streams, at its call's path.
     */
    resume?: string;
    /**
     * The key of a member who is to leave, if this one is let in.
     */
    replaces?: string;
    /**
     * Ask for `speechEnd` events.
     */
    speechEnd?: boolean;
    /**
     * How long to dial again for. Default: 30.
     */
    reconnectSeconds?: number;
};
export type Ready = {
    model: Model;
    sampleRate: number;
    codebooks: number;
    features: string[];
    /**
     * Whether the ticket forbids sending.
     */
    listenOnly: boolean;
    /**
     * What the others in a call see.
     */
    displayName: string;
    /**
     * With this key, a new connection is the same member of the call.
     */
    resume?: string;
    /**
     * For a call on a thin line: kbit/s, bundle and codebooks.
     */
    plans: number[][];
};
export type State = "connecting" | "open" | "stalled" | "reconnecting" | "closed";
export type StreamEvents = {
    /**
     * After each connection. The server's codec state starts afresh with each.
     */
    ready: Ready;
    state: State;
    audio: Float32Array;
    codes: Packet & {
        member?: number;
    };
    flushed: {
        member?: number;
    };
    cleared: {
        member?: number;
    };
    member: {
        id: number;
        name: string;
        present: boolean;
        muted: boolean;
        listenOnly: boolean;
        recording: boolean;
    };
    /**
     * The others in a call now see this end by that name.
     */
    renamed: {
        name: string;
    };
    publisher: {
        present: boolean;
    };
    speechEnd: {
        frame: number;
    };
    overload: {
        lateMs: number;
    };
    done: {
        frames: number;
        concealedFrames: number;
    };
    /**
     * The stream is over.
     */
    error: TonewireError;
};
/**
 * @typedef {object} StreamOptions
 * @property {string | URL} url The server.
 * @property {"encode" | "decode" | "roundtrip" | "publish" | "listen" | "call"} mode
 * @property {string} [room] To publish or listen to.
 * @property {string} [call] To join.
 * @property {"pcm" | "codes"} [media] What a room's end or a round trip carries. Default: pcm.
 * @property {number} [sampleRate] Of the mono PCM, both ways. Default: the model's.
 * @property {number} [codebooks] Default: the model's.
 * @property {string} [token] The server's token, or a ticket.
 * @property {string} [fingerprint] Refuse a server with any other model.
 * @property {string} [displayName] What the others in a call see.
 * @property {string} [resume] A member's key: for one of its streams, at its call's path.
 * @property {string} [replaces] The key of a member who is to leave, if this one is let in.
 * @property {boolean} [speechEnd] Ask for `speechEnd` events.
 * @property {number} [reconnectSeconds] How long to dial again for. Default: 30.
 */
/**
 * @typedef {object} Ready
 * @property {Model} model
 * @property {number} sampleRate
 * @property {number} codebooks
 * @property {string[]} features
 * @property {boolean} listenOnly Whether the ticket forbids sending.
 * @property {string} displayName What the others in a call see.
 * @property {string} [resume] With this key, a new connection is the same member of the call.
 * @property {number[][]} plans For a call on a thin line: kbit/s, bundle and codebooks.
 */
/** @typedef {"connecting" | "open" | "stalled" | "reconnecting" | "closed"} State */
/**
 * @typedef {object} StreamEvents
 * @property {Ready} ready After each connection. The server's codec state starts afresh with each.
 * @property {State} state
 * @property {Float32Array} audio
 * @property {Packet & {member?: number}} codes
 * @property {{member?: number}} flushed
 * @property {{member?: number}} cleared
 * @property {{id: number, name: string, present: boolean, muted: boolean, listenOnly: boolean, recording: boolean}} member
 * @property {{name: string}} renamed The others in a call now see this end by that name.
 * @property {{present: boolean}} publisher
 * @property {{frame: number}} speechEnd
 * @property {{lateMs: number}} overload
 * @property {{frames: number, concealedFrames: number}} done
 * @property {TonewireError} error The stream is over.
 */
/**
 * What is sent before the first `ready` waits for it. What is sent while reconnecting is dropped,
 * as live audio would be too late by then; give a file `reconnectSeconds: 0`.
 *
 * @example
 * const stream = new Stream({ url, mode: "encode", sampleRate: 16000 });
 * stream.on("codes", ({ codes }) => console.log(codes));
 * await stream.open();
 * stream.sendAudio(samples);
 * stream.end();
 *
 * @extends {Emitter<StreamEvents>}
 */
export declare class Stream extends Emitter<StreamEvents> {
    #private;
    /** @type {State} */
    state: State;
    /** @type {Ready | null} */
    ready: Ready | null;
    /** @type {Traffic} */
    traffic: Traffic;
    /** @param {StreamOptions} options */
    constructor(options: StreamOptions);
    /**
     * Connects. The first attempt is not repeated: it rejects with a `TonewireError`.
     * @returns {Promise<Ready>}
     */
    open(): Promise<Ready>;
    /** What was sent and has not yet left the browser. */
    get backlogBytes(): number;
    /** The last echo's round trip, and how long the next has been awaited. */
    get echo(): {
        lastMs: number | null;
        waitedMs: number;
    };
    /** Times a round trip to the server, for `echo`. */
    askForEcho(): void;
    /** @param {Float32Array} samples Mono, from -1 to 1. Send live audio 20 ms at a time. */
    sendAudio(samples: Float32Array): void;
    /**
     * @param {{codes: Uint16Array, codebooks: number, frame?: number}} packet Frames are numbered on
     *   from the last, unless `frame` says otherwise. The receiver conceals a gap.
     */
    sendCodes({ codes, codebooks, frame }: {
        codes: Uint16Array;
        codebooks: number;
        frame?: number;
    }): void;
    /** @param {{codebooks?: number, loss?: number, muted?: boolean, bundle?: number}} changes */
    set(changes: {
        codebooks?: number;
        loss?: number;
        muted?: boolean;
        bundle?: number;
    }): void;
    /** Has the server send what it holds back, and then `flushed`. The stream goes on. */
    flush(): void;
    /** Drops all that was sent and is not yet coded, and has listeners drop what is not yet played. */
    clear(): void;
    /** Nothing more will be sent. What remains comes back, and then `done`. */
    end(): void;
    /** Hangs up at once. */
    close(): void;
}
