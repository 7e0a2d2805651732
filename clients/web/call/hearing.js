// What one end of a call hears of one other: from codes to the player.

import { Emitter } from "../emitter.js";
import { frameCount } from "../wire/packets.js";
import { Timeline } from "../wire/timeline.js";
import { Backlog } from "./lateness.js";

/** @import { Player } from "../audio/nodes.js" */
/** @import { Model } from "../wire/model.js" */
/** @import { Packet } from "../wire/packets.js" */
/** @import { CodingStream } from "./voice.js" */

const LONGEST_GAP = 7; // a longer one has been heard as silence already

/** @typedef {{audio: Float32Array}} HearingEvents */

/** @extends {Emitter<HearingEvents>} */
export class Hearing extends Emitter {
  #frameSamples;
  #timeline;
  #backlog;

  /**
   * @param {CodingStream} decoder
   * @param {Model} model
   * @param {Player} player
   * @param {number} id The member's, and so the player's voice.
   */
  constructor(decoder, model, player, id) {
    super();
    this.decoder = decoder;
    this.#frameSamples = model.frameSamples;
    this.#timeline = new Timeline(model, LONGEST_GAP);
    this.#backlog = new Backlog(model.sampleRate);
    decoder.on("audio", (samples) => {
      this.#backlog.done(samples.length);
      player.play(samples, id);
      this.emit("audio", samples);
    });
    decoder.on("flushed", () => player.pause(id));
    decoder.on("cleared", () => {
      this.#backlog.done(Infinity);
      player.clear(id);
    });
  }

  /** @param {Packet} packet It is dropped, and false returned, if the decoder is behind. */
  hear(packet) {
    const isTaken = this.#backlog.admits(frameCount(packet) * this.#frameSamples);
    if (isTaken) this.decoder.sendCodes(this.#timeline.place(packet));
    return isTaken;
  }
}
