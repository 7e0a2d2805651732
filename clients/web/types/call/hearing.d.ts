import { Emitter } from "../emitter.js";
import type { Player } from "../audio/nodes.js";
import type { Model } from "../wire/model.js";
import type { Packet } from "../wire/packets.js";
import type { CodingStream } from "./voice.js";
export type HearingEvents = {
    audio: Float32Array;
};
/** @typedef {{audio: Float32Array}} HearingEvents */
/** @extends {Emitter<HearingEvents>} */
export declare class Hearing extends Emitter<HearingEvents> {
    #private;
    decoder: CodingStream;
    /**
     * @param {CodingStream} decoder
     * @param {Model} model
     * @param {Player} player
     * @param {number} id The member's, and so the player's voice.
     */
    constructor(decoder: CodingStream, model: Model, player: Player, id: number);
    /** @param {Packet} packet It is dropped, and false returned, if the decoder is behind. */
    hear(packet: Packet): boolean;
}
