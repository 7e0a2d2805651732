// The two ends that run on the audio thread.

// Posts its input in chunks of 20 ms at most. The message "end" posts the rest, and then null.
class Capture extends AudioWorkletProcessor {
  chunk = new Float32Array(Math.floor(sampleRate * 0.02));
  filled = 0;
  running = true;

  constructor() {
    super();
    this.port.onmessage = () => {
      this.running = false;
      this.port.postMessage(this.chunk.slice(0, this.filled));
      this.port.postMessage(null);
    };
  }

  process([input]) {
    for (const sample of (this.running && input[0]) || []) {
      this.chunk[this.filled++] = sample;
      if (this.filled === this.chunk.length) {
        this.port.postMessage(this.chunk.slice());
        this.filled = 0;
      }
    }
    return this.running;
  }
}

const CUSHION_SECONDS = 0.08;
const MAX_QUEUE_SECONDS = 0.6;

// Plays {original, decoded} pairs without gaps, so that switching between them keeps the place.
class Player extends AudioWorkletProcessor {
  queue = [];
  offset = 0; // into the first pair
  wait = 0; // samples of cushion still to pass
  playing = false;
  ending = false;
  mix = 1;
  goal = 1; // 1 is decoded, 0 original

  constructor() {
    super();
    this.port.onmessage = ({ data }) => {
      if (data.listen) this.goal = data.listen === "decoded" ? 1 : 0;
      else if (data.end) this.ending = true;
      else this.enqueue(data);
    };
  }

  enqueue(pair) {
    const queued = this.queue.reduce((total, { decoded }) => total + decoded.length, 0);
    if (!this.playing || queued > MAX_QUEUE_SECONDS * sampleRate) {
      this.queue = [];
      this.offset = 0;
      this.wait = Math.round(CUSHION_SECONDS * sampleRate);
      this.playing = true;
    }
    this.queue.push(pair);
  }

  process(_, [[output]]) {
    for (let i = 0; i < output.length && this.playing; i++) {
      if (this.wait > 0) {
        this.wait--;
      } else if (this.queue.length) {
        output[i] = this.nextSample();
      } else {
        this.playing = false;
        if (!this.ending) this.port.postMessage("underrun");
      }
    }
    if (this.ending && !this.playing) this.port.postMessage("drained");
    return this.playing || !this.ending;
  }

  nextSample() {
    const { original, decoded } = this.queue[0];
    this.mix += (this.goal - this.mix) * 0.005; // a quick crossfade, so switching does not click
    const sample = this.mix * decoded[this.offset] + (1 - this.mix) * original[this.offset];
    if (++this.offset === decoded.length) {
      this.queue.shift();
      this.offset = 0;
    }
    return sample;
  }
}

registerProcessor("capture", Capture);
registerProcessor("player", Player);
