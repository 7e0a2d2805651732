// Joins a source, a stream, the player and the pictures to the controls.

import { Stream } from "./stream.js";
import { CodeRows, Spectrogram, concatenate } from "./views.js";

const MAX_FILE_BYTES = 100e6; // the browser decodes a file whole, into memory
const MICROPHONE_FAILURES = {
  NotAllowedError: "The microphone was refused. Allow it in the browser's settings for this page.",
  NotFoundError: "No microphone was found.",
  NotReadableError: "The microphone is in use by another program.",
};

const $ = (id) => document.getElementById(id);
const listening = () => document.querySelector("[name=listen]:checked").value;
const choices = () => ({ codebooks: $("codebooks").valueAsNumber, loss: Number($("loss").value) });

let call = null;
let bitsPerCodebook = 125;

function tell(text, isError = false) {
  $("status").textContent = text;
  $("status").classList.toggle("error", isError);
}

function showBitrate() {
  const count = $("codebooks").valueAsNumber;
  $("bitrate").textContent = `${count * bitsPerCodebook} bit/s (${count} codebook${count > 1 ? "s" : ""})`;
}

// A source is a function from an AudioContext to {node, release?}.
async function microphone(context) {
  const audio = { echoCancellation: false, noiseSuppression: false, autoGainControl: false };
  const media = await navigator.mediaDevices.getUserMedia({ audio }).catch((error) => {
    throw new Error(MICROPHONE_FAILURES[error.name] ?? `The microphone failed: ${error.message}`);
  });
  const release = () => media.getTracks().forEach((track) => track.stop());
  return { node: context.createMediaStreamSource(media), release };
}

async function recording(context, blob, name) {
  if (blob.size > MAX_FILE_BYTES) {
    throw new Error(`${name} is over ${MAX_FILE_BYTES / 1e6} MB. Use "tonewire stream" for it.`);
  }
  const buffer = await context.decodeAudioData(await blob.arrayBuffer()).catch(() => {
    throw new Error(`This browser cannot read ${name} as audio.`);
  });
  return { node: new AudioBufferSourceNode(context, { buffer }) };
}

async function sample(context) {
  const response = await fetch("speech.wav").catch(() => {
    throw new Error("Cannot connect to the server.");
  });
  return recording(context, await response.blob(), "the sample");
}

class Call {
  context = new AudioContext({ latencyHint: "interactive" });
  unanswered = new Float32Array(0); // sent, and waiting for its decoded twin
  frames = 0;
  underruns = 0;

  // With no source, it listens to the room.
  async start(openSource, label) {
    await this.context.audioWorklet.addModule("worklets.js");
    this.source = await openSource?.(this.context);
    if (call !== this) return this.source?.release?.(); // stopped while the browser was asking
    const room = (this.room = $("room").value);
    const mode = (this.mode = room ? (this.source ? "publish" : "listen") : "roundtrip");
    const token = $("token").value || undefined;
    const settings = { mode, room, token, sample_rate: this.context.sampleRate };
    this.stream = new Stream(settings, {
      ready: (ready) => this.begin(ready, label),
      codes: (codes) => this.showCodes(codes),
      audio: (samples, milliseconds) => this.play(samples, milliseconds),
      publisher: (present) => tell(present ? `Listening to ${room}.` : `Nobody is publishing to ${room}.`),
      done: () => this.player.port.postMessage({ end: true }),
      error: (text) => this.stop(text, true),
    });
  }

  begin(ready, label) {
    const { context, source } = this;
    const frameSeconds = ready.frame_samples / ready.model_sample_rate;
    const framing = frameSeconds + ready.delay_samples / ready.model_sample_rate;
    bitsPerCodebook = 10 / frameSeconds;
    $("codebooks").max = ready.max_codebooks;
    $("model").textContent = ready.model;
    $("framing").textContent = `${Math.round(1000 * framing)} ms`;
    $("underruns").textContent = 0;
    showBitrate();
    tell(this.room ? `Publishing ${label} to ${this.room}.` : `Streaming ${label} at ${context.sampleRate} Hz.`);
    this.stream.set(choices());

    this.codeRows = new CodeRows($("codes"));
    this.before = new Spectrogram($("original"), context.sampleRate);
    this.after = new Spectrogram($("decoded"), context.sampleRate);

    this.player = new AudioWorkletNode(context, "player", { numberOfInputs: 0, outputChannelCount: [1] });
    this.player.port.postMessage({ listen: listening() });
    this.player.port.onmessage = ({ data }) => {
      if (data === "drained") this.stop("Finished.");
      else $("underruns").textContent = ++this.underruns;
    };
    this.player.connect(context.destination);
    if (!source) return;

    const capture = new AudioWorkletNode(context, "capture", { channelCount: 1, channelCountMode: "explicit" });
    capture.port.onmessage = ({ data }) => (data ? this.send(data) : this.stream.end());
    source.node.connect(capture).connect(context.destination); // silent, but it keeps the node pulled
    source.node.onended = () => capture.port.postMessage("end");
    source.node.start?.();
  }

  send(samples) {
    if (this.mode === "publish") this.before.add(samples);
    else this.unanswered = concatenate(this.unanswered, samples);
    this.stream.send(samples);
  }

  showCodes(codes) {
    this.codeRows.add(codes);
    $("frames").textContent = ++this.frames;
  }

  play(decoded, milliseconds) {
    const hasOriginal = this.mode === "roundtrip";
    const original = hasOriginal ? this.unanswered.slice(0, decoded.length) : decoded;
    this.unanswered = this.unanswered.subarray(decoded.length);
    this.player.port.postMessage({ original, decoded });
    if (hasOriginal) this.before.add(original);
    else $("frames").textContent = ++this.frames;
    this.after.add(decoded);
    if (milliseconds !== null) {
      this.latency = 0.8 * (this.latency ?? milliseconds) + 0.2 * milliseconds;
      $("latency").textContent = `${this.latency.toFixed(0)} ms`;
    }
  }

  stop(text, isError = false) {
    if (call !== this) return;
    call = null;
    this.stream?.close();
    this.source?.release?.();
    this.context.close();
    $("stop").disabled = true;
    tell(text, isError);
  }
}

function start(openSource, label) {
  call?.stop("");
  const mine = (call = new Call());
  $("stop").disabled = false;
  tell("Connecting…");
  mine.start(openSource, label).catch((error) => mine.stop(error.message, true));
}

$("clip").onclick = () => start(sample, "the sample");
$("microphone").onclick = () => start(microphone, "the microphone");
$("choose").onclick = () => $("file").click();
$("file").onchange = ({ target }) => {
  const [file] = target.files;
  target.value = ""; // or choosing the same file again would do nothing
  if (file) start((context) => recording(context, file, file.name), file.name);
};
$("stop").onclick = () => call?.stop("Stopped.");
$("listen").onclick = () => start(null, "");
$("room").oninput = () => ($("listen").disabled = $("clip").disabled || !$("room").value);
$("codebooks").oninput = $("loss").oninput = () => {
  showBitrate();
  call?.stream?.set(choices());
};
for (const radio of document.getElementsByName("listen")) {
  radio.onchange = () => call?.player?.port.postMessage({ listen: listening() });
}

showBitrate();
if (!window.isSecureContext || !window.AudioWorkletNode) {
  for (const id of ["clip", "microphone", "choose"]) $(id).disabled = true;
  tell("Browsers allow live audio only over HTTPS or on localhost. Start the server with --tls-cert, or open it through a tunnel to localhost.", true);
}
