import { Source } from "./audio/sources.js";
import { Live } from "./live.js";
import type { LiveEvents, LiveOptions } from "./live.js";
import type { Packet } from "./wire/packets.js";
export type CallSettings = {
    /**
     * The call. All who give this name meet in it.
     */
    name: string;
    /**
     * What the others see.
     */
    displayName?: string;
    /**
     * The line's rate each way, in IP kbit/s. Default: find it out.
     */
    line?: number;
    /**
     * One that is running. It ends, and gives up its place, only if this
     * one is let in.
     */
    replaces?: Call;
    /**
     * Default: true.
     */
    echoCancellation?: boolean;
    /**
     * To send in place of the microphone. Null: nothing.
     */
    source?: Source | AudioNode | null;
};
export type CallOptions = CallSettings & LiveOptions;
export type Member = {
    id: number;
    name: string;
    muted: boolean;
    listenOnly: boolean;
    recording: boolean;
    speaking: boolean;
};
export type CallOnlyEvents = {
    /**
     * Someone came, left, muted, or began or stopped speaking.
     */
    members: Member[];
    /**
     * This end's new `displayName`: someone's ticket holds the old one.
     */
    renamed: string;
    /**
     * What is said here, at the model's rate.
     */
    captured: Float32Array;
    /**
     * The other end was an agent, and has hung up.
     */
    finished: void;
    /**
     * What is sent of it.
     */
    codes: Packet;
    /**
     * Someone's decoded speech.
     */
    audio: {
        member: number;
        samples: Float32Array;
    };
};
/**
 * @typedef {object} CallSettings
 * @property {string} name The call. All who give this name meet in it.
 * @property {string} [displayName] What the others see.
 * @property {number} [line] The line's rate each way, in IP kbit/s. Default: find it out.
 * @property {Call} [replaces] One that is running. It ends, and gives up its place, only if this
 *   one is let in.
 * @property {boolean} [echoCancellation] Default: true.
 * @property {Source | AudioNode | null} [source] To send in place of the microphone. Null: nothing.
 */
/** @typedef {CallSettings & LiveOptions} CallOptions */
/** @typedef {{id: number, name: string, muted: boolean, listenOnly: boolean, recording: boolean, speaking: boolean}} Member */
/**
 * @typedef {object} CallOnlyEvents
 * @property {Member[]} members Someone came, left, muted, or began or stopped speaking.
 * @property {string} renamed This end's new `displayName`: someone's ticket holds the old one.
 * @property {Float32Array} captured What is said here, at the model's rate.
 * @property {void} finished The other end was an agent, and has hung up.
 * @property {Packet} codes What is sent of it.
 * @property {{member: number, samples: Float32Array}} audio Someone's decoded speech.
 */
/**
 * Joins a call, with the microphone in and the loudspeaker out. Call it in a click's handler.
 *
 * @example
 * const call = await joinCall({ url: "http://127.0.0.1:8765", name: "standup" });
 * call.on("members", (members) => console.log(members));
 * call.muted = true;
 * call.leave();
 *
 * @param {CallOptions} options
 */
export declare function joinCall(options: CallOptions): Promise<Call>;
/**
 * Made by `joinCall`, or with `new` by a caller that must hear its events from the start.
 * @extends {Live<LiveEvents & CallOnlyEvents>}
 */
export declare class Call extends Live<LiveEvents & CallOnlyEvents> {
    #private;
    /** Whether nothing is sent, because the ticket forbids it or `source` is null. */
    listenOnly: boolean;
    /** Whether this end is speaking. A change is told as `members`. */
    speaking: boolean;
    /** What the others see this end as. A ticket may fix it, and the server tells alike ones apart. */
    displayName: string;
    /** @param {CallOptions} options */
    constructor(options: CallOptions);
    /** Loads the codec and connects. Rejects with a `TonewireError`. */
    start(): Promise<this>;
    /**
     * The other people in the call.
     * @returns {Member[]}
     */
    get members(): Member[];
    /** The round trip to the server, once it is known, and the frames that share a message. */
    get line(): {
        roundTripMs: number | null;
        bundle: number;
    };
    /** How much speech, said or heard, has been dropped here for being late. */
    get droppedMs(): number;
    /** While it is set, no audio and no codes leave this end. */
    get muted(): boolean;
    set muted(muted: boolean);
    /** Codes in each frame that is sent. It may be set at any time after joining. */
    get codebooks(): number;
    set codebooks(count: number);
    leave(): void;
}
