"""Prints the browser's figures of docs/measurements.md, with the tests' own browser and proxy.

PYTHONPATH=tests/support python benchmarks/browser_speed.py codec|call MODEL
"""

import sys
import threading
import time
from contextlib import closing

import numpy as np

from browser import best_stoi, chromium, http_url, serving_through_proxies, where_is
from proxy import Proxy
from tonewire import codec
from tonewire.assets import SPEECH_CLIP
from tonewire.clients import Client, StreamConfig
from tonewire.clients.live.call import CallEnd
from tonewire.clients.live.mixer import SilentPlayer
from tonewire.clients.live.relay import paced
from tonewire.codec.dsp.resample import resample
from tonewire.codec.files import read_audio

RATE = 16_000
PIECE = 24_000
STALL_AT_SECONDS = 6

CODE = """async ([clip, frame]) => {
    const { loadCodec, loadCoder } = await import("./client/tonewire.js");
    let bytes;
    const codec = await loadCodec(location.href, { onProgress: (_, total) => (bytes = total) });
    const encoder = codec.encoder(), decoder = codec.decoder(), codes = [], times = [];
    for (let at = 0; at + frame <= clip.length; at += frame) {
        const samples = Float32Array.from(clip.slice(at, at + frame)), began = performance.now();
        codes.push([...encoder.push(samples)]);
        decoder.push(codes.at(-1), encoder.codebooks);
        times.push(performance.now() - began);
    }
    const { location: chosen, reason } = await loadCoder(location.href);
    return [codes, times, `${codec.precision}, ${bytes / 1e6} MB; ${chosen} ${reason}`];
}"""

# Records what goes into the call and what comes out, each block with the time that it ended.
JOIN = """async (url) => {
    const { joinCall, loadCoder, startAudio } = await import("./client/tonewire.js");
    const context = startAudio(), coder = await loadCoder(location.href, { coding: "browser" });
    const buffer = await context.decodeAudioData(await (await fetch("speech.wav")).arrayBuffer());
    const source = new AudioBufferSourceNode(context, { buffer, loop: true });
    const destination = new GainNode(context);
    window.call = await joinCall({ url, name: "measure", source, destination, coder });
    window.begin = () => {
        window.taps = [source, destination].map((node) => {
            const tap = context.createScriptProcessor(1024, 1, 1), blocks = [];
            tap.onaudioprocess = ({ inputBuffer }) =>
                blocks.push([Date.now() / 1000, inputBuffer.getChannelData(0).slice()]);
            node.connect(tap).connect(context.destination);
            return { tap, blocks };
        });
        source.start();
    };
}"""
RECORDINGS = """() => {
    const { context, stats } = call;
    const latency = context.baseLatency + context.outputLatency;
    call.leave();
    const blocks = taps.map((tap) => tap.blocks.map(([at, samples]) => [at, samples.join()]));
    return [blocks, context.sampleRate, latency, stats.underruns];
}"""


def measure_codec(page, model, speech):
    clip = resample(speech, RATE, model.sample_rate)
    codes, times, verdict = page.evaluate(CODE, [clip[:, 0].tolist(), model.frame_samples])
    same = np.array(codes) == model.encode(clip)[: len(codes)]
    print(f"{model.name}: {verdict}")
    print(
        f"  codes equal to Python's fp32: {same.mean():.2%}, first codebook {same[:, 0].mean():.2%}"
    )
    print("  ms a frame, median and 95th percentile:", np.percentile(times, [50, 95]).round(1))


def on_the_clock(blocks, rate):
    """(when its first sample was due, 16 kHz audio) of blocks stamped with the time they ended."""
    ends = np.cumsum([len(samples) for _, samples in blocks]) / rate
    began = min(at - end for (at, _), end in zip(blocks, ends, strict=True))
    audio = np.concatenate([samples for _, samples in blocks]).reshape(-1, 1)
    return began, resample(audio, rate, RATE)[:, 0]


def delays_ms(mouth, ear):
    """For each 1.5 s that was said, how much later it was heard."""
    (said_at, said), (heard_at, heard) = mouth, ear
    delays = []
    for at in range(RATE // 2, len(said) - PIECE - RATE, PIECE):
        due = at + round((said_at - heard_at) * RATE)
        found = where_is(said[at : at + PIECE], heard[due : due + PIECE + RATE])
        delays.append(round(1000 * found / RATE))
    return delays


def measure_call(page, server, model, speech, bits_a_second, seconds):
    """The Python end is what `tonewire call` runs, with a clock in the devices' place."""
    said = []
    heard = []

    def microphone():
        for chunk in paced([np.tile(speech, (4, 1))[: seconds * RATE]], RATE):
            said.append((time.time(), chunk))
            yield chunk

    with Proxy(server, bits_a_second) as browsers, Proxy(server, bits_a_second) as pythons:
        page.evaluate(JOIN, browsers.url)
        player = SilentPlayer(RATE, 1, 40, "live")
        player.tap = lambda block: heard.append((time.time() + len(block) / RATE, block.copy()))
        config = StreamConfig(mode="call", room="measure")
        with Client(pythons.url, config) as client, closing(player.stream):
            end = CallEnd(client, model, player)
            listening = threading.Thread(target=list, args=(end,))
            listening.start()
            player.start()
            time.sleep(6 if bits_a_second else 0.5)  # a thin line's greeting takes that to win back
            page.evaluate("begin()")
            if not bits_a_second:
                threading.Timer(STALL_AT_SECONDS, browsers.stall, [0.3]).start()
            before = np.array(browsers.passed)
            end.talk(microphone(), RATE, 1)
            print(
                "  kbit/s up and down:", (8 * (browsers.passed - before) / seconds / 1000).round(2)
            )
            taps, rate, latency, underruns = page.evaluate(RECORDINGS)
            client.end()
            listening.join()
    mouth, ear = (
        on_the_clock([(at, np.array(text.split(","), "f4")) for at, text in tap], rate)
        for tap in taps
    )
    print(f"  underruns {underruns}, {player.underruns}; Chromium's output adds {latency:.3f} s")
    ways = {
        "browser to Python": (mouth, on_the_clock(heard, RATE)),
        "Python to browser": (on_the_clock(said, RATE), ear),
    }
    for way, (source, sink) in ways.items():
        print(f"  {way}: STOI {best_stoi(speech, sink[1]):.3f}, ms {delays_ms(source, sink)}")


def main(what, name="mini"):
    model = codec.load(name, threads=1)
    speech, _ = read_audio(SPEECH_CLIP)
    with serving_through_proxies(model) as server, chromium() as browser:
        page = browser.new_page(bypass_csp=True)
        page.goto(http_url(server))
        if what == "codec":
            measure_codec(page, model, speech)
            return
        print(f"the codec alone: STOI {best_stoi(speech, model.decode(model.encode(speech))):.3f}")
        print("both ends at 4 kbit/s")
        measure_call(page, server, model, speech, 4000, 8)
        print(f"loopback, with a stall of 300 ms after {STALL_AT_SECONDS} s")
        measure_call(page, server, model, speech, None, 16)


if __name__ == "__main__":
    main(*sys.argv[1:])
