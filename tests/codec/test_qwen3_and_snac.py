"""Qwen3's tokenizer and SNAC against their makers' packages, on seeded weights."""

import numpy as np
import pytest
import torch

from helpers import chunks, level_db
from tonewire import codec
from tonewire.codec.backends import native
from tonewire.codec.nn import Codec
from tonewire.codec.spec.blocks import Timing
from tonewire.codec.spec.lookahead import noise

FP32_DB = 100
LOOKAHEAD = 4757


def agreement_db(ours, theirs):
    assert ours.size == theirs.size
    return level_db(theirs) - level_db(ours.ravel() - theirs.ravel())


def streamed(stream, pieces):
    return np.concatenate([*map(stream.push, pieces), stream.flush()])


def reference_in(folder):
    return dict(np.load(folder / "reference.npz"))


@pytest.fixture(scope="module", params=["qwen3", "snac"])
def folder(request, seeded):
    return seeded(request.param)


@pytest.fixture(scope="module")
def model(load_on_backend, folder):
    return load_on_backend(folder)


@pytest.fixture(scope="module")
def makers(folder):
    reference = reference_in(folder)
    assert len(np.unique(reference["codes"])) > 50
    return reference


@pytest.fixture(scope="module")
def snac(seeded):
    return codec.load(seeded("snac") / "noisy", threads=1)


@pytest.fixture(scope="module")
def snac_makers(seeded):
    return reference_in(seeded("snac"))


@pytest.mark.parametrize("size", [10**6, 1920, "random"])
def test_any_chunking_gives_the_makers_codes(model, makers, size):
    pieces = chunks(makers["speech"], np.random.default_rng(0) if size == "random" else size)
    np.testing.assert_array_equal(streamed(model.encoder(), pieces), makers["codes"])


@pytest.mark.parametrize("frames", [100, 1, 5])
def test_any_chunking_gives_the_makers_audio_to_its_first_and_last_samples(model, makers, frames):
    audio = streamed(model.decoder(), chunks(makers["codes"], frames))
    for part in (slice(None), slice(200), slice(-200, None)):
        assert agreement_db(audio[part], makers["audio"][part]) > FP32_DB


def test_a_batch_of_streams_that_start_and_end_at_different_times(model, makers):
    size = model.frame_samples
    lengths = (9, 1, 2, 6)
    encoders = [model.encoder() for _ in lengths]
    decoders = [model.decoder() for _ in lengths]
    codes, audio = ([[] for _ in lengths] for _ in range(2))
    for turn in range(10):
        for n, length in enumerate(lengths):
            if 0 <= (frame := turn - n) < length:
                encoders[n].feed(makers["speech"][frame * size :][:size])
                decoders[n].feed(makers["codes"][frame:][:1])
            if frame == length - 1:
                encoders[n].feed_end()
                decoders[n].feed_end()
        drained = zip(codec.drain_encoders(encoders), codec.drain_decoders(decoders), strict=True)
        for n, (new_codes, new_audio) in enumerate(drained):
            codes[n].append(new_codes)
            audio[n].append(new_audio)
    for n, length in enumerate(lengths):
        alone = model.encode(makers["speech"][: length * size])
        np.testing.assert_array_equal(np.concatenate(codes[n]), alone)
        alone = model.decode(makers["codes"][:length])
        assert agreement_db(np.concatenate(audio[n]), alone) > FP32_DB


@pytest.mark.parametrize("precision", ["fp32", "compact"])
def test_neither_threads_nor_chunks_change_a_bit_of_the_engines_audio(
    folder, makers, precision, monkeypatch
):
    monkeypatch.setattr(native, "_HEAVY_WEIGHTS", 0)  # or so small a model's frames get no help
    monkeypatch.setattr(native, "cached", lambda _, build: build())
    alone, helped = (codec.load(folder, "native", n, precision=precision) for n in (1, 3))
    codes = makers["codes"][:6]
    np.testing.assert_array_equal(streamed(helped.decoder(), chunks(codes, 1)), alone.decode(codes))


def test_the_torch_module_gives_each_item_of_a_padded_batch_what_it_gives_alone(folder, makers):
    net, model = Codec.load(folder), codec.load(folder)
    speech = torch.tensor(makers["speech"]).expand(2, 1, -1)
    codes, frames = net.encode(speech, [speech.shape[2], 3 * model.frame_samples])
    np.testing.assert_array_equal(codes[0].T, makers["codes"])
    short = model.encode(makers["speech"][: 3 * model.frame_samples])
    np.testing.assert_array_equal(codes[1, :, :3].T, short)
    audio = net.decode(codes, frames).detach().numpy()
    assert agreement_db(audio[0], makers["audio"]) > FP32_DB
    assert agreement_db(audio[1, :, : 3 * model.frame_samples], model.decode(short)) > FP32_DB
    trained = net(speech[:1])
    assert agreement_db(trained.detach().numpy(), makers["audio"]) > 80
    trained.square().mean().backward()
    assert next(net.encoder.parameters()).grad.abs().sum() > 0


def test_vectors_decode_as_their_codes_do(model, makers):
    decoder = model.decoder()
    audio = decoder.push_latent(model.embed(makers["codes"]), quantized=True)
    assert agreement_db(np.concatenate([audio, decoder.flush()]), makers["audio"]) > FP32_DB


def test_qwen3s_encoder_and_decoder_share_no_space_of_vectors(seeded):
    model = codec.load(seeded("qwen3"))
    with pytest.raises(codec.InputError, match="codebooks of its own"):
        model.decoder().push_latent(model.latent(np.zeros(1920)))


def test_a_beam_leaves_less_of_snacs_latent(snac, snac_makers):
    speech = snac_makers["speech"]
    latent = snac.latent(speech)
    greedy, searched = (snac.embed(snac.encode(speech, beam=beam)) for beam in (1, 8))
    assert agreement_db(searched, latent) > agreement_db(greedy, latent)


def test_snac_says_its_shape_and_keeps_to_its_delay(snac, snac_makers):
    assert (snac.frame_samples, snac.codebooks, snac.code_bits) == (2048, 7, 12)
    assert (snac.delay_samples, snac.lookahead_samples) == (0, LOOKAHEAD)
    encoder, decoder = snac.encoder(), snac.decoder()
    assert len(encoder.push(np.zeros(2048 + LOOKAHEAD - 1))) == 0
    assert len(encoder.push(np.zeros(1))) == 1
    assert [len(encoder.push(np.zeros(size))) for size in (2047, 1)] == [0, 1]
    lengths = [len(decoder.push(frame)) for frame in chunks(snac_makers["codes"][:4], 1)]
    assert lengths == [0, 0, 3 * 2048 - LOOKAHEAD, 2048]
    assert snac.encode(np.zeros(0)).shape == (0, 7)
    assert [len(snac.encode(np.zeros(samples))) for samples in (1, 2048, 2049)] == [1, 1, 2]


def test_a_pause_brings_out_all_that_was_said(snac, snac_makers):
    encoder, decoder = snac.encoder(), snac.decoder()
    codes = [encoder.push(snac_makers["speech"][:5000]), encoder.flush(end=False)]
    assert 5000 <= len(decoder.push(np.concatenate(codes))) < 5000 + 2048
    assert len(encoder.flush()) == 0


def test_a_lost_frame_fades_itself_and_not_the_frames_before_it(snac, snac_makers):
    codes = snac_makers["codes"]
    decoder = snac.decoder()
    pieces = [decoder.push(codes[:6]), decoder.conceal(4), decoder.push(codes[10:12])]
    audio = np.concatenate([*pieces, decoder.flush()]).reshape(12, 2048)
    repeated = snac.decode(codes[[0, 1, 2, 3, 4, 5, 5, 5, 5, 5, 10, 11]]).reshape(12, 2048)
    assert agreement_db(audio[[*range(6), 11]], repeated[[*range(6), 11]]) > FP32_DB
    assert not audio[9].any()


def test_snacs_noise_is_the_same_in_any_chunks_forks_and_backends(
    seeded, load_on_backend, snac, snac_makers
):
    codes = snac_makers["codes"][:8]
    decoder = load_on_backend(seeded("snac") / "noisy").decoder()
    start = decoder.push(codes[:4])
    for stream, frames in ((decoder.fork(), 1), (decoder, 3)):
        audio = np.concatenate([start, streamed(stream, chunks(codes[4:], frames))])
        assert agreement_db(audio, snac.decode(codes)) > FP32_DB


def test_snacs_noise_has_the_makers_level(snac, snac_makers):
    theirs = snac_makers["noisy_audio"] - snac_makers["audio"]
    ours = snac.decode(snac_makers["codes"])[:, 0] - snac_makers["audio"]
    assert level_db(theirs) > level_db(snac_makers["audio"]) - 20
    assert level_db(ours) == pytest.approx(level_db(theirs), abs=0.5)
    numbers = noise(Timing(2048, 0), [0], 50).ravel()
    moments = [np.mean(numbers**power) for power in (1, 2, 4)]
    assert moments == pytest.approx([0, 1, 3], rel=0.03, abs=0.01)
    assert abs(np.mean(numbers[1:] * numbers[:-1])) < 0.01


@pytest.mark.parametrize("frames", [1, 7])
@pytest.mark.parametrize("as_level", [lambda x: torch.tensor(x[None]), np.ndarray.tolist])
def test_snacs_codes_may_come_as_its_three_arrays(snac, snac_makers, frames, as_level):
    codes = snac_makers["codes"][:frames]
    levels = [as_level(part.ravel()) for part in np.split(codes, [1, 3], axis=1)]
    np.testing.assert_array_equal(snac.decode(levels), snac.decode(codes))
    with pytest.raises(codec.InputError, match="have 1, 2, 4 for each frame"):
        snac.decode(levels[::-1])
    assert len(snac.decode(snac_makers["codes"][:3].tolist())) == 3 * 2048


@pytest.mark.long
@pytest.mark.parametrize("family", ["qwen3", "snac"])
def test_at_full_size(seeded, family):
    makers = reference_in(folder := seeded(family, "full"))
    model = codec.load(folder)
    codes = streamed(model.encoder(), chunks(makers["speech"], 5000))
    assert (codes == makers["codes"]).mean() >= 0.99
    for precision, least_db in (("fp32", FP32_DB), ("compact", 50)):
        decoder = codec.load(folder, precision=precision).decoder()
        audio = streamed(decoder, chunks(makers["codes"], 1))
        assert agreement_db(audio, makers["audio"]) > least_db
