// One stream of the wire protocol, in mono float samples: a roundtrip, or either end of a room.

const PCM = 1;
const CODES = 2;
const MAX_BACKLOG_BYTES = 1 << 20;

const EXPLANATIONS = {
  unauthorized: "The server refused the token. Enter the right one and try again.",
  busy: "The server is full. Try again in a moment.",
  room_taken: "Someone else is publishing to that room.",
  shutting_down: "The server is shutting down.",
};

export class Stream {
  #socket;
  #sends = []; // [samples sent so far, when]
  #samples = 0;
  #frames = 0;
  #over = false;

  // `on` has ready(settings), codes(codes), audio(samples, milliseconds), publisher(present),
  // done() and error(text).
  constructor({ room, ...settings }, on) {
    const url = new URL(room ? `v1/rooms/${encodeURIComponent(room)}` : "v1/stream", location.href);
    url.protocol = url.protocol.replace("http", "ws");
    this.on = on;
    this.#socket = new WebSocket(url);
    this.#socket.binaryType = "arraybuffer";
    this.#socket.onopen = () =>
      this.#sendText({ type: "start", channels: 1, format: "f32le", ...settings });
    this.#socket.onmessage = ({ data }) =>
      typeof data === "string" ? this.#receiveText(JSON.parse(data)) : this.#receiveBinary(data);
    this.#socket.onclose = () =>
      this.#fail(this.ready ? "The connection to the server was lost." : "Cannot connect to the server.");
  }

  send(samples) {
    if (this.#socket.bufferedAmount > MAX_BACKLOG_BYTES) {
      return this.#fail("The connection is too slow for live audio.");
    }
    const message = new Uint8Array(1 + samples.byteLength);
    message[0] = PCM;
    message.set(new Uint8Array(samples.buffer), 1);
    this.#samples += samples.length;
    if (this.ready.mode === "roundtrip") this.#sends.push([this.#samples, performance.now()]);
    this.#socket.send(message);
  }

  set({ codebooks, loss }) {
    if (this.ready?.mode === "roundtrip") this.#sendText({ type: "set", codebooks, loss });
    if (this.ready?.mode === "publish") this.#sendText({ type: "set", codebooks });
  }

  end() {
    this.#sendText({ type: "end" });
  }

  close() {
    this.#over = true;
    this.#socket.close();
  }

  #sendText(message) {
    if (this.#socket.readyState === WebSocket.OPEN) this.#socket.send(JSON.stringify(message));
  }

  #fail(text) {
    if (!this.#over) this.on.error(text);
    this.close();
  }

  #receiveText(message) {
    if (message.type === "ready") {
      this.ready = message;
      this.on.ready(message);
    } else if (message.type === "publisher") {
      this.on.publisher(message.present);
    } else if (message.type === "done") {
      this.close();
      this.on.done();
    } else if (message.type === "error") {
      this.#fail(EXPLANATIONS[message.code] ?? `The server reports: ${message.message}`);
    }
  }

  #receiveBinary(buffer) {
    const bytes = new Uint8Array(buffer);
    if (bytes[0] === CODES) {
      this.#frames += 1;
      this.on.codes(unpackFrame(bytes));
    } else if (bytes[0] === PCM) {
      this.on.audio(new Float32Array(buffer.slice(1)), this.#roundTripMs());
    }
  }

  // Since the newest frame's last needed sample was sent.
  #roundTripMs() {
    const { lookahead_samples, frame_samples, sample_rate, model_sample_rate } = this.ready;
    const last = this.#frames * frame_samples - 1;
    const needed = lookahead_samples + Math.floor((last * sample_rate) / model_sample_rate) + 1;
    while (this.#sends.length && this.#sends[0][0] < needed) this.#sends.shift();
    return this.#sends.length ? performance.now() - this.#sends[0][1] : null;
  }
}

function unpackFrame(bytes) {
  return Array.from({ length: bytes[1] }, (_, index) => {
    const bit = 32 + 10 * index;
    const pair = (bytes[bit >> 3] << 8) | bytes[(bit >> 3) + 1];
    return (pair >> (6 - (bit & 7))) & 1023;
  });
}
