import type { WorkerStream } from "../codec/coder.js";
import type { Model } from "../wire/model.js";
import type { Stream } from "../wire/stream.js";
import type { Line } from "./line.js";
export type CodingStream = Pick<WorkerStream, "on" | "sendAudio" | "sendCodes" | "set" | "flush" | "clear" | "close">;
/** @import { WorkerStream } from "../codec/coder.js" */
/** @import { Model } from "../wire/model.js" */
/** @import { Packet } from "../wire/packets.js" */
/** @import { Stream } from "../wire/stream.js" */
/** @import { Line } from "./line.js" */
/** @typedef {Pick<WorkerStream, "on" | "sendAudio" | "sendCodes" | "set" | "flush" | "clear" | "close">} CodingStream */
export declare class Voice {
    #private;
    encoder: CodingStream;
    /**
     * @param {CodingStream} encoder
     * @param {Stream} stream The call.
     * @param {Model} model
     * @param {Line | null} line Null for a server that takes no bundles. It may be an agent, which
     *   listens for the silence.
     * @param {((samples: number) => void) | null} drop Is told of what is late. Null: none may be dropped.
     */
    constructor(encoder: CodingStream, stream: Stream, { frameSamples, sampleRate }: Model, line: Line | null, drop: ((samples: number) => void) | null);
    /** @param {Float32Array} samples Part of a frame, as `Capture` gives. */
    say(samples: Float32Array): void;
    /** Sends all that is held back. The encoder's `flushed` follows. */
    flush(): void;
}
