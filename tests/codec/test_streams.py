"""The Python API's streams, on mini with real speech."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch

from helpers import assert_same_codes, backend_decode, chunks, intelligibility, level_db
from tonewire import codec
from tonewire.codec.dsp.resample import resample


@pytest.fixture(scope="module")
def model(load_on_backend):
    return load_on_backend("mini")


def log_magnitudes(model, codes, frames, trust=1):
    state = model.backend.new_state(model.config.decoder)
    return np.concatenate([backend_decode(model, state, c, trust) for c in chunks(codes, frames)])


@pytest.mark.parametrize("size", [pytest.param(1, marks=pytest.mark.long), 128, 3840, "random"])
def test_any_chunking_gives_the_codes_of_the_whole(model, mini, speech, size):
    encoder = model.encoder()
    pieces = chunks(speech, np.random.default_rng(1) if size == "random" else size)
    assert_same_codes(
        np.concatenate([*map(encoder.push, pieces), encoder.flush()]), mini.encode(speech)
    )


@pytest.mark.parametrize("frames", [1, 7])
def test_any_chunking_gives_the_magnitudes_of_the_whole(model, mini, speech, frames):
    codes = mini.encode(speech)
    whole = log_magnitudes(mini, codes, len(codes))
    np.testing.assert_allclose(log_magnitudes(model, codes, frames), whole, rtol=0, atol=2e-3)


def test_trust_scales_codes_alike_on_every_backend(model, mini, speech):
    codes = mini.encode(speech[:9000])
    doubtful = log_magnitudes(model, codes, 1, trust=0.5)
    np.testing.assert_allclose(doubtful, log_magnitudes(mini, codes, 8, 0.5), rtol=0, atol=2e-3)
    assert np.abs(doubtful - log_magnitudes(mini, codes, 8)).mean() > 0.1


def test_streams_on_threads_do_not_disturb_each_other(model, speech):
    def run(clip):
        encoder, decoder = model.encoder(), model.decoder()
        codes = [encoder.push(piece) for piece in chunks(clip, 1280)]
        return np.concatenate(codes), np.concatenate([decoder.push(c) for c in codes])

    clips = [speech[n * 9000 :][:32000] for n in range(4)]
    with ThreadPoolExecutor(4) as pool:
        together = list(pool.map(run, clips))
    for (codes, audio), clip in zip(together, clips, strict=True):
        alone = run(clip)
        np.testing.assert_array_equal(codes, alone[0])
        np.testing.assert_array_equal(audio, alone[1])


def test_a_batch_of_streams_at_different_places_equals_each_alone(model, speech):
    clips, counts = [speech, speech[30000:], speech[70000:]], [16, 4, 9]
    encoders, decoders = [model.encoder(n) for n in counts], [model.decoder() for _ in clips]
    codes, audio = [[], [], []], [[], [], []]
    for turn in range(100):
        for index, encoder in enumerate(encoders):
            if turn >= 5 * index:
                encoder.feed(clips[index][(turn - 5 * index) * 1500 :][:1500])
            if turn == 99:
                encoder.feed_end()
        for index, frames in enumerate(codec.drain_encoders(encoders)):
            codes[index].append(frames)
            decoders[index].feed(frames)
        for index, samples in enumerate(codec.drain_decoders(decoders)):
            audio[index].append(samples)
    for index, clip in enumerate(clips):
        alone = model.encode(clip, counts[index])
        assert_same_codes(np.concatenate(codes[index]), alone)
        heard = np.concatenate([*audio[index], decoders[index].flush()])
        assert intelligibility(model.decode(alone), heard) > 0.95


@pytest.mark.parametrize(("samples", "frames"), [(0, 0), (1, 1), (928, 1), (929, 2), (1280, 2)])
def test_padding_covers_the_delay(mini, samples, frames):
    codes = mini.encode(np.zeros((samples, 1), np.float32))
    assert codes.shape == (frames, 16)
    assert mini.decode(codes).shape == (frames * 1280, 1)
    assert mini.latent(np.zeros(samples)).shape == (frames, 256)


def test_a_decoder_lags_by_its_delay_and_flush_returns_the_rest(mini, speech):
    decoder, codes = mini.decoder(), mini.encode(speech)
    assert len(decoder.push(codes[:1])) == 1280 - mini.delay_samples
    assert len(decoder.push(codes[1:3, :4])) == 2 * 1280
    assert len(decoder.flush()) == mini.delay_samples
    assert len(decoder.flush()) == 0
    with pytest.raises(codec.InputError, match="flushed"):
        decoder.push(codes)


def test_a_tone_that_ends_on_a_frame_edge_keeps_its_tail(mini):
    tone = 0.2 * np.sin(2 * np.pi * 220 * np.arange(10 * 1280) / 16000)
    audio = mini.decode(mini.encode(tone))[: len(tone)]
    assert level_db(audio[-160:]) > level_db(audio[1280:-1280]) - 8 > level_db(tone) - 20


@pytest.mark.parametrize(("rate", "channels"), [(16000, 1), (8000, 1), (44100, 2)])
def test_output_is_aligned_with_the_input_at_any_rate(mini, speech, rate, channels):
    source = np.repeat(resample(speech, 16000, rate), channels, axis=1)
    layout = {"sample_rate": rate, "channels": channels}
    audio = mini.decode(mini.encode(source, **layout), **layout)[: len(source)]
    assert audio.shape == source.shape
    window = np.hanning(rate // 50)
    a, b = (np.convolve(x[:, 0] ** 2, window, "same") ** 0.5 for x in (source, audio))
    best_ms = max(range(-10, 11), key=lambda ms: a @ np.roll(b, ms * rate // 1000))
    assert abs(best_ms) <= 1


@pytest.mark.parametrize("backend", [None, "onnx"])
def test_int8_is_close_to_fp32_however_it_is_chunked(mini, speech, backend):
    int8 = codec.load("mini", backend, precision="int8")
    error = int8.latent(speech) - mini.latent(speech)
    assert -80 < level_db(error) - level_db(mini.latent(speech)) < -30
    encoder = int8.encoder()
    codes = np.concatenate([*map(encoder.push, chunks(speech, 1280)), encoder.flush()])
    assert intelligibility(speech, mini.decode(codes)) > 0.91
    assert intelligibility(speech, int8.decode(codes)) > 0.91


def test_stereo_whose_channels_cancel_is_coded_as_its_speech_however_it_is_chunked(mini, speech):
    miswired, encoder = speech * np.float32([1, -1]), mini.encoder(channels=2)
    codes = np.concatenate([*map(encoder.push, chunks(miswired, 777)), encoder.flush()])
    assert_same_codes(codes, mini.encode(miswired, channels=2))
    assert intelligibility(speech, mini.decode(codes)) > 0.9


def test_a_stereo_models_channels_do_not_cancel_in_mono(small_nano, monkeypatch):
    model = codec.load(small_nano)
    tone = np.sin(np.arange(5 * 3840, dtype="f4") / 9)[None, :, None] * np.float32([0.5, -0.5])
    monkeypatch.setattr(
        model.backend, "decode", lambda _, codes, __: tone[:, : codes.shape[1] * 3840]
    )
    assert level_db(model.decode(np.zeros((5, 16), int), channels=1)) > -12


def test_fewer_codebooks_are_the_first_of_all(mini, speech):
    np.testing.assert_array_equal(mini.encode(speech, codebooks=5), mini.encode(speech)[:, :5])


def test_tensors_are_accepted_with_gradients_on(model, speech):
    tensor = torch.tensor(speech[:8000], requires_grad=True)
    codes = model.encode(tensor)
    np.testing.assert_array_equal(codes, model.encode(speech[:8000]))
    np.testing.assert_array_equal(model.decode(torch.tensor(codes)), model.decode(codes))


def test_concealment_keeps_the_length_fades_and_recovers(mini, speech):
    codes, decoder = mini.encode(speech), mini.decoder()
    pieces = [
        decoder.push(codes[:20]),
        decoder.conceal(10),
        decoder.push(codes[30:]),
        decoder.flush(),
    ]
    audio = np.concatenate(pieces)
    assert len(audio) == len(codes) * 1280
    assert level_db(pieces[1][:640]) > -50
    assert not pieces[1][5 * 1280 :].any()
    assert intelligibility(speech[32 * 1280 :], audio[32 * 1280 :]) > 0.88
    assert not mini.decoder().conceal(2).any()


@pytest.mark.parametrize(
    ("audio", "cause"),
    [
        (np.zeros((100, 2), np.float32), r"shape \[samples, 1\]"),
        (np.zeros((1, 100), np.float32), "transposed"),
        (np.zeros((100, 1), np.int16), "floating point.*int16"),
        (np.array([0, np.nan]), "NaN"),
        (np.array([0, -np.inf]), "infinite"),
        (np.array([1e300]), r"1e\+300"),
        ([[0.0], [0.0, 0.0]], "rectangular"),
        (None, "floating point"),
    ],
)
def test_a_refused_push_names_its_cause_and_leaves_the_encoder_usable(mini, speech, audio, cause):
    encoder = mini.encoder()
    first = encoder.push(speech[:2000])
    with pytest.raises(codec.TonewireError, match=cause):
        encoder.push(audio)
    codes = np.concatenate([first, encoder.push(speech[2000:9000]), encoder.flush()])
    assert_same_codes(codes, mini.encode(speech[:9000]))


@pytest.mark.parametrize(
    ("codes", "cause"),
    [
        (np.full((2, 16), 1024), "0..1023, found 1024"),
        (np.full((2, 16), -1), "found -1"),
        (np.zeros((2, 0), int), "not 0"),
        (np.zeros((20, 17), int), "not 17"),
        (np.zeros((16, 90), int), "transposed"),
        (np.zeros((2, 16)), "integers"),
        (np.zeros(16, int), "shape"),
    ],
)
def test_a_refused_push_names_its_cause_and_leaves_the_decoder_usable(mini, speech, codes, cause):
    good, decoder = mini.encode(speech[:9000]), mini.decoder()
    with pytest.raises(codec.TonewireError, match=cause):
        decoder.push(codes)
    np.testing.assert_array_equal(
        np.concatenate([decoder.push(good), decoder.flush()]), mini.decode(good)
    )


@pytest.mark.parametrize(
    "setting",
    [{"codebooks": 0}, {"codebooks": 17}, {"codebooks": 2.0}, {"sample_rate": 0}, {"channels": 0}],
)
def test_bad_settings(mini, setting):
    with pytest.raises(codec.TonewireError, match=f"{next(iter(setting))} must be an integer"):
        mini.encoder(**setting)


def test_floats_at_int16_scale_are_refused(mini, speech):
    with pytest.raises(codec.InputError, match="divide it by 32768"):
        mini.encode(speech[:20000] * 32768)


def test_a_batch_is_pointed_to_the_torch_module(mini):
    for shape in (4, 1, 9000), (4, 9000):
        with pytest.raises(codec.InputError, match=r"codec\.nn\.Codec"):
            mini.encode(np.zeros(shape))
    with pytest.raises(codec.InputError, match=r"codec\.nn\.Codec"):
        mini.decode(np.zeros((4, 16, 9), int))


@pytest.mark.parametrize("rate", [16000, 44100])
def test_a_flush_that_goes_on_delivers_the_last_sample_once(mini, speech, rate):
    said = resample(speech[:20400], 16000, rate)
    encoder, whole = mini.encoder(sample_rate=rate), mini.encode(said, sample_rate=rate)
    assert_same_codes(np.concatenate([encoder.push(said), encoder.flush(end=False)]), whole)
    assert len(encoder.flush(end=False)) == 0
    again = np.concatenate([encoder.push(said), encoder.flush(end=False)])
    assert len(encoder.flush()) == 0
    heard = mini.decode(np.concatenate([whole, again]))[len(whole) * 1280 :]
    assert intelligibility(speech[:20400], heard) > 0.85


@pytest.mark.parametrize("direction", ["encode", "decode"])
def test_a_step_that_fails_uses_up_nothing(mini, speech, monkeypatch, direction):
    given = speech[:9000] if direction == "encode" else mini.encode(speech[:9000])
    stream = getattr(mini, f"{direction}r")()
    with monkeypatch.context() as patch:
        patch.setattr(mini.backend, direction, lambda *_: 1 / 0)
        with pytest.raises(ZeroDivisionError):
            stream.push(given)
    np.testing.assert_array_equal(stream.flush(), getattr(mini, direction)(given))
