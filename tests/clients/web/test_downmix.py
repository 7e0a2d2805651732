"""The library mixes a source's channels as Python does."""

import subprocess

import numpy as np
import pytest
import soundfile

from browser import browser, context_options, run_in_node, visit
from helpers import level_db, need
from tonewire.codec.audio.downmix import Downmix

pytestmark = pytest.mark.xdist_group("chromium")

LAYOUTS = {
    "3.0": "FL FR FC",
    "quad": "FL FR BL BR",
    "5.0": "FL FR FC BL BR",
    "5.1": "FL FR FC LFE BL BR",
    "6.1": "FL FR FC LFE BC SL SR",
    "7.1": "FL FR FC LFE BL BR SL SR",
}
# Sends all the chosen files at once, and gives the energy that was captured of each.
CAPTURE = """async () => {
    const { openFile, Session, startAudio } = await import("./client/tonewire.js");
    const context = startAudio();
    return Promise.all([...document.querySelector("input").files].map(async (file) => {
        const source = await openFile(context, file);
        const session = new Session({ url: ".", source, coding: "server", room: file.name });
        let energy = 0;
        session.on("captured", (samples) => samples.forEach((x) => (energy += x * x)));
        await Promise.all([session.start(), new Promise((end) => session.on("finished", end))]);
        return energy;
    }));
}"""


def pythons_mix(audio, layout=""):
    downmix = Downmix(16000, audio.shape[1], tuple(layout.split()))
    return downmix.push(audio.astype(np.float32))[:, 0]


def test_the_mix_equals_pythons_in_any_blocks(speech):
    clip = speech[16000:32000]
    noise = np.random.default_rng(0).normal(0, clip.std() / 3, (len(clip), 9))
    hum = np.sin(np.arange(len(clip)) * 2 * np.pi * 100 / 16000)
    rewired = np.hstack([np.tile(speech, (2, 1)), np.vstack([speech, -speech])])
    cases = [
        (clip * (1, -1) + 0.01, ""),
        (clip * (1, -1) + noise[:, :2], ""),
        (np.hstack([clip, np.roll(clip, 24)]), ""),
        (rewired[len(speech) - 16000 : len(speech) + 32000], ""),
        (clip * (1, -1, 0), LAYOUTS["3.0"]),
        (noise, ""),
    ]
    for layout in LAYOUTS.values():
        speakers = enumerate(layout.split())
        cases.append(
            (np.stack([hum if s == "LFE" else noise[:, i] for i, s in speakers], 1), layout)
        )
    mixes = run_in_node(
        """
        const { Downmix } = await import("./clients/web/audio/downmix.js");
        return recordings.map((channels) => {
            const downmix = new Downmix(16000, channels.length), mono = [];
            for (let at = 0, size = 1; at < channels[0].length; at += size) {
                size = (size * 7) % 501;
                const block = channels.map((all) => Float32Array.from(all.slice(at, at + size)));
                mono.push(...downmix.push(block));
            }
            return mono;
        });
        """,
        recordings=[list(audio.T) for audio, _ in cases],
    )
    for ours, case in zip(mixes, cases, strict=True):
        np.testing.assert_allclose(ours, pythons_mix(*case), atol=1e-6)


@pytest.mark.parametrize(
    "files",
    [
        {"3.0.wav": (0, 0, 1), "7.1.wav": (0, 0, 1, 0, 0, 0, 0, 0), "stereo.wav": (1, -1)},
        {"6.1.flac": (0, 0, 1, 0, 0, 0, 0), "5.1.m4a": (0, 0, 1, 0, 0, 0), "mono.wav": (1,)},
        {"7.1.opus": (0, 0, 1, 0, 0, 0, 0, 0), "5.0.ogg": (0, 0, 1, 0, 0)},
        {"6c.wav": (0, 0, 0, 1, 0, 0), "10c.wav": (0, 0, 0, 0, 0, 0, 0, 0, 0, 1)},
    ],
    ids=" ".join,
)
def test_a_browser_sends_the_speech_of_any_channel(visit, server, speech, tmp_path, files):
    """Each file is named for its layout."""
    expected = []
    for name, gains in files.items():
        audio = speech[8000:32000] * np.float32(gains)
        layout = name.rpartition(".")[0]
        if layout in LAYOUTS:
            write = f"-v error -f f32le -ar 16000 -ch_layout {layout} -i - {name}".split()
            subprocess.run(
                [need("ffmpeg"), *write], input=audio.tobytes(), cwd=tmp_path, check=True
            )
        else:
            soundfile.write(tmp_path / name, audio, 16000)
        expected.append(level_db(pythons_mix(audio, LAYOUTS.get(layout, ""))))
    page = visit(server, path="healthz")
    page.set_content("<input type=file multiple>")
    page.set_input_files("input", [tmp_path / name for name in files])
    captured = 10 * np.log10(np.array(page.evaluate(CAPTURE)) / 24000 + 1e-20)
    assert captured == pytest.approx(expected, abs=1)
