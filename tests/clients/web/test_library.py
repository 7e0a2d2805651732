"""The JavaScript library under Node, against Python's codec and a real server."""

import subprocess
import threading
from pathlib import Path

import numpy as np
import pytest

from browser import http_url, install_package, node_command, run_in_node, run_node_tests
from helpers import ROOT, intelligibility, level_db, serving, wait_until
from proxy import Proxy
from tonewire import codec
from tonewire.codec.dsp.resample import resample

pytestmark = pytest.mark.xdist_group("node")


@pytest.mark.parametrize(
    "name", sorted(path.name for path in Path(__file__).parent.glob("*.test.js"))
)
def test_the_pure_logic(name):
    run_node_tests(Path(__file__).with_name(name))


def test_the_resampler_equals_pythons_in_any_chunks(speech):
    pairs = [(48000, 16000), (16000, 44100), (44101, 24000), (8000, 16000), (192000, 8000)]
    clip = speech[16000:20000]
    results = run_in_node(
        """
        const { Resampler } = await import("./clients/web/audio/resampler.js");
        return pairs.map((rates) => {
            const resampler = new Resampler(...rates), out = [];
            for (let at = 0, size = 1; at < clip.length; at += size, size = (size * 7) % 501) {
                out.push(...resampler.push(Float32Array.from(clip.slice(at, at + size))));
            }
            return [...out, ...resampler.flush()];
        });
        """,
        pairs=pairs,
        clip=clip,
    )
    for rates, ours in zip(pairs, results, strict=True):
        np.testing.assert_allclose(ours, resample(clip, *rates)[:, 0], atol=1e-5)


CODE_A_CLIP = """
    const codec = await loadCodec(url);
    const encoder = codec.encoder({ sampleRate: 48000 });
    const decoder = codec.decoder({ sampleRate: 48000 });
    const codes = [];
    for (let at = 0; at < clip.length; at += 1001) {
        codes.push(...encoder.push(Float32Array.from(clip.slice(at, at + 1001))));
    }
    codes.push(...encoder.flush(), ...encoder.flush());
    return [codes, [...decoder.push(codes, encoder.codebooks), ...decoder.flush()]];
"""


def pythons_codes(model, clip):
    encoder = model.encoder(sample_rate=48000, channels=1)
    return np.concatenate([encoder.push(clip), encoder.flush(end=False)])


def test_mini_gives_pythons_codes_and_speech(server, mini, speech):
    clip = resample(speech[:48000], 16000, 48000)
    codes, audio = run_in_node(CODE_A_CLIP, url=http_url(server), clip=clip)
    expected = pythons_codes(mini, clip)
    assert np.mean(np.reshape(codes, expected.shape) == expected) >= 0.99
    reference = mini.decode(expected, sample_rate=48000)
    assert len(audio) == len(reference)
    assert intelligibility(reference, audio, 48000) > 0.95


@pytest.mark.long
def test_a_convolutional_model_gives_pythons_codes_and_samples(small_mimi, speech):
    model = codec.load(small_mimi, threads=1)
    clip = resample(speech[16000:32000], 16000, 48000)
    with serving(model) as server:
        codes, audio = run_in_node(CODE_A_CLIP, url=http_url(server), clip=clip)
    expected = pythons_codes(model, clip)
    codes = np.reshape(codes, expected.shape)
    assert np.mean(codes == expected) >= 0.99
    np.testing.assert_allclose(audio, model.decode(codes, sample_rate=48000)[:, 0], atol=1e-3)


def test_concealment_fades_and_bad_input_is_refused(server, mini, speech):
    concealed, refusals = run_in_node(
        """
        const codec = await loadCodec(url), encoder = codec.encoder(), decoder = codec.decoder();
        const silent = codec.decoder().conceal(2);
        decoder.push(codes, 16);
        const concealed = [decoder.conceal(), decoder.conceal(2), decoder.conceal(), silent];
        const refusals = [
            () => encoder.push(new Int16Array(4)), () => encoder.push(Float32Array.of(NaN)),
            () => codec.encoder({ codebooks: 17 }), () => codec.decoder({ sampleRate: 16 }),
            () => decoder.push([1024], 1), () => decoder.push([1, 2, 3], 2),
            () => decoder.push([1]),
            () => (decoder.close(), decoder.close(), decoder.push([1], 1)),
        ].map((attempt) => { try { attempt(); } catch (error) { return error.code; } });
        return [concealed, refusals];
        """,
        url=http_url(server),
        codes=mini.encode(speech)[:14],
    )
    first, _, last, before_any_frame = (level_db(np.array(audio)) for audio in concealed)
    assert first > -45
    assert last == before_any_frame == -200
    assert " ".join(refusals) == (
        "bad_audio bad_audio bad_setting bad_setting bad_codes bad_codes bad_setting closed"
    )


def test_flush_returns_every_sample_and_the_byte_counts_are_the_proxys(server, speech):
    with Proxy(server) as proxy:
        first_run = """
            const stream = new Stream({ url, mode: "roundtrip", sampleRate: 16000 });
            let samples = 0;
            stream.on("audio", (audio) => (samples += audio.length));
            stream.sendAudio(Float32Array.from(clip));
            stream.flush();
            await Promise.all([stream.open(), next(stream, "flushed")]);
            const flushed = samples;
            stream.end();
            await next(stream, "done");
            return [flushed, stream.traffic.sent, stream.traffic.received];
        """
        counted = []
        for samples in (3000, 40_001):
            flushed, *traffic = run_in_node(first_run, url=proxy.url, clip=speech[:samples])
            assert flushed == samples
            counted.append(np.array(proxy.passed) - traffic)
            proxy.passed = [0, 0]
    # What a browser does not show, the upgrade and the close, is the same for any stream.
    assert (counted[0] == counted[1]).all()
    assert (counted[0] < 400).all()


@pytest.mark.parametrize(
    ("fault", "states"),
    [
        ("cut", "open reconnecting open"),
        pytest.param("kill_silently", "open stalled reconnecting open", marks=pytest.mark.long),
    ],
)
def test_a_lost_or_hung_connection_is_dialled_again_with_its_settings(server, fault, states):
    with Proxy(server) as proxy:

        def break_once_it_flows():
            wait_until(lambda: proxy.passed[0] > 8000, 60)
            getattr(proxy, fault)()

        threading.Thread(target=break_once_it_flows).start()
        seen, codebooks = run_in_node(
            """
            const stream = new Stream({ url, mode: "encode" }), states = [];
            stream.on("state", (state) => states.push(state));
            await stream.open();
            stream.set({ codebooks: 3 });
            const talking = setInterval(() => stream.sendAudio(new Float32Array(320)), 20);
            await next(stream, "ready");
            const { codebooks } = await next(stream, "codes");
            clearInterval(talking);
            stream.close();
            return [states.slice(0, -1).join(" "), codebooks];
            """,
            url=proxy.url,
        )
    assert (seen, codebooks) == (states, 3)


def test_a_quiet_stream_stays_and_a_refusal_is_not_retried(mini):
    with serving(mini, token="sésame", idle_seconds=1.5) as server:
        assert run_in_node(
            """
            const refused = new Stream({ url, mode: "encode", token: "wrong" });
            const quiet = new Stream({ url, mode: "encode", token: "sésame" });
            const code = await refused.open().catch((error) => error.code);
            await quiet.open();
            await sleep(2500);
            const { state } = quiet;
            quiet.close();
            return [code, refused.state, state];
            """,
            url=server.url,
        ) == ["unauthorized", "closed", "open"]


@pytest.mark.long
def test_the_package_runs_and_has_types_once_installed(server, tmp_path):
    install_package(tmp_path)
    (tmp_path / "app.mts").write_text(
        f"""
        import {{ joinCall, loadCodec, type Member }} from "tonewire";
        const codec = await loadCodec("{http_url(server)}");
        const codes: Uint16Array = codec.encoder({{ codebooks: 4 }}).push(new Float32Array(2560));
        console.log(codes.length);
        export async function unused() {{
            const call = await joinCall({{ url: "", name: "" }});
            call.on("members", (members: Member[]) => members);
            // @ts-expect-error: no such event
            call.on("member", () => {{}});
        }}
        """
    )
    compiler = node_command(ROOT / "node_modules" / "typescript" / "bin" / "tsc")
    for command in (
        [*compiler, "--strict", "--module", "nodenext", "app.mts"],
        node_command("app.mjs"),
    ):
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
    assert done.stdout == "8\n"


def test_a_sessions_loss_is_checked():
    refusals = run_in_node(
        """
        const { set } = Object.getOwnPropertyDescriptor(Session.prototype, "loss");
        return [NaN, -0.1, 0.6, 20].map((share) => {
            try { set.call(null, share); } catch (error) { return error.code; }
        });
        """
    )
    assert refusals == ["bad_setting"] * 4
