"""The stand-ins for `moshi` and `rustymimi`: against those packages, and on their own."""

import copy
import subprocess
import sys

import moshi_oracle
import numpy as np
import pytest
import soundfile
import torch

import mimi_oracle
from helpers import wait_until
from mimi_oracle import FRAME
from tonewire import codec
from tonewire.clients.integrations import rustymimi
from tonewire.clients.integrations.moshi import get_mimi

SAME_CODES = 0.98
AUDIO_TOLERANCE = 1e-3


def speech(frames, batch=1):
    """[batch, 1, samples], each item another stretch of the clip."""
    return mimi_oracle.speech_frames(frames * batch).reshape(batch, 1, -1)


def assert_codes(ours, theirs):
    assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype)
    assert np.mean(np.asarray(ours) == np.asarray(theirs)) >= SAME_CODES


def assert_close(ours, theirs, tolerance=AUDIO_TOLERANCE):
    assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype)
    assert theirs.std() > 10 * tolerance
    np.testing.assert_allclose(ours, theirs, rtol=0, atol=tolerance)


def polled(get):
    results = []
    wait_until(lambda: results.append(get()) or results[-1] is not None, 120)
    return results[-1]


@pytest.fixture(scope="module")
def moshi_file(mimi_folder, tmp_path_factory):
    return moshi_oracle.moshi_file(mimi_folder, tmp_path_factory)


@pytest.fixture(scope="module")
def both(moshi_file):
    """Our Mimi, and moshi's."""
    loaders = moshi_oracle.package("moshi.models.loaders")
    ours = get_mimi(moshi_file, loaders._mimi_config, torch.device("cpu"), threads=1)
    return ours, loaders.get_mimi(moshi_file).requires_grad_(False)


@pytest.mark.long
@pytest.mark.xdist_group("moshi")
class TestAgainstMoshi:
    def test_attributes(self, both):
        for name in (
            *("sample_rate", "frame_rate", "frame_size", "channels", "dimension", "cardinality"),
            *("num_codebooks", "total_codebooks", "is_streaming", "training"),
        ):
            assert getattr(both[0], name) == getattr(both[1], name)

    def test_whole_recordings(self, both):
        ours, theirs = both
        audio = torch.tensor(speech(26, batch=2)[..., :-700])
        for count in 32, 8:
            for mimi in both:
                mimi.set_num_codebooks(count)
            codes = theirs.encode(audio)
            assert_codes(ours.encode(audio), codes)
        assert_close(ours.decode(codes), theirs.decode(codes))
        assert_close(ours.decode(codes[:1, :1]), theirs.decode(codes[:1, :1]))
        assert_close(ours.decode_latent(codes), theirs.decode_latent(codes))
        short = audio[..., : 3 * FRAME + 1]
        for quantize in True, False:
            assert_close(*(mimi.encode_to_latent(short, quantize) for mimi in both))

    def test_a_batch_with_masks_and_a_state_that_is_restored(self, both):
        audio = torch.tensor(speech(24, batch=3))

        def run(mimi, given_codes=None):
            codes, heard = [], []
            active = torch.ones(3, dtype=torch.bool)
            with mimi.streaming(3):
                for step, frame in enumerate(audio.split(FRAME, 2)):
                    if step == 4:
                        mimi.set_exec_mask(active := torch.tensor([True, False, False]))
                    if step == 7:
                        mimi.reset_streaming(torch.tensor([False, True, False]))
                        active = torch.tensor([True, True, False])
                    if step == 10:
                        mimi.set_exec_mask(active := torch.ones(3, dtype=torch.bool))
                    if step == 13:
                        saved = copy.deepcopy(mimi.get_streaming_state())
                    if step == 17:
                        mimi.set_streaming_state(saved)
                    if step == 21:
                        mimi.reset_streaming()
                    codes.append(mimi.encode(frame) * active[:, None, None])
                    decoded = mimi.decode((given_codes or codes)[step])
                    heard.append(decoded * active[:, None, None])
            assert not mimi.is_streaming
            return codes, torch.cat(heard, 2)

        their_codes, their_audio = run(both[1])
        our_codes, our_audio = run(both[0], their_codes)
        assert_codes(torch.cat(our_codes, 2), torch.cat(their_codes, 2))
        assert_close(our_audio, their_audio)


@pytest.mark.long
@pytest.mark.xdist_group("moshi")
class TestAgainstRustymimi:
    def both(self, kind, path):
        packages = rustymimi, moshi_oracle.package("rustymimi")
        return [getattr(package, kind)(str(path), num_codebooks=16) for package in packages]

    def test_tokenizer(self, moshi_file):
        ours, theirs = self.both("Tokenizer", moshi_file)
        audio = speech(12, batch=2)
        assert_codes(ours.encode(audio), codes := theirs.encode(audio))
        theirs.reset()
        assert_close(ours.decode(codes), theirs.decode(codes))

        pieces = np.split(speech(16), np.cumsum([100, 1000, 1000, 3840, *[FRAME] * 12]), axis=2)
        results = []
        for tokenizer in ours, theirs:
            tokenizer.reset()
            results.append([tokenizer.encode_step(piece.copy()) for piece in pieces])
        assert [x is None for x in results[0]] == [x is None for x in results[1]]
        our_codes, their_codes = ([x for x in steps if x is not None] for steps in results)
        assert_codes(np.concatenate(our_codes, 2), np.concatenate(their_codes, 2))
        assert_close(*(np.dstack([*map(x.decode_step, their_codes)]) for x in (ours, theirs)))
        assert ours.decode_step(codes[:1, :, :0]) is theirs.decode_step(codes[:1, :, :0]) is None

    def test_stream_tokenizer(self, moshi_file):
        ours, theirs = both = self.both("StreamTokenizer", moshi_file)
        codes = []
        for tokenizer in both:
            assert tokenizer.get_encoded() is tokenizer.get_decoded() is None
            for half in speech(10).reshape(20, -1):
                tokenizer.encode(half)
            codes.append(np.hstack([polled(tokenizer.get_encoded) for _ in range(10)]))
        assert_codes(*codes)
        for tokenizer in both:
            for frame in codes[1].T:
                tokenizer.decode(frame[None].copy())
        assert_close(
            *(np.hstack([polled(x.get_decoded) for _ in range(10)]) for x in (ours, theirs))
        )


@pytest.fixture
def mimi(small_mimi):
    return get_mimi(small_mimi, threads=1)


def test_a_masked_item_waits_and_a_reset_one_starts_afresh(mimi):
    audio = torch.tensor(speech(6, batch=2))
    whole = mimi.encode(audio)
    with mimi.streaming(2):
        mimi.encode(audio[..., : 2 * FRAME])
        mimi.set_exec_mask(torch.tensor([False, False]))
        assert mimi.encode(audio).equal(torch.zeros_like(whole))
        assert mimi.decode(whole - 9999).equal(
            torch.zeros_like(audio)
        )  # special ids may wait there
        mimi.reset_streaming(torch.tensor([False, True]))
        assert_codes(mimi.encode(audio)[1], whole[1])
        mimi.set_exec_mask(torch.tensor([True, False]))
        assert_codes(mimi.encode(audio[..., 2 * FRAME :])[0], whole[0, :, 2:])


def test_a_refused_batch_moves_no_stream(mimi):
    codes = mimi.encode(torch.tensor(speech(3, batch=2)))
    whole, bad = mimi.decode(codes), codes.clone()
    bad[1, 0, 0] = 2048
    mimi.streaming_forever(2)
    with pytest.raises(codec.InputError, match=r"found 2048; .* special ids"):
        mimi.decode(bad)
    assert_close(mimi.decode(codes), whole)


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda m: m.encode(torch.zeros(2, 1, 100)), "whole frames of 1920"),
        (lambda m: m.encode(torch.zeros(1, 1, FRAME)), r"\[2 \(the batch\), 1, samples\]"),
        (lambda m: m.encode(torch.zeros(2, 2, FRAME)), "1 channel, not 2"),
        (lambda m: m.decode(torch.zeros(8, 1, dtype=int)), "codebooks, frames"),
        (lambda m: m.set_exec_mask(torch.tensor([0, 1])), "2 booleans"),
        (lambda m: m.set_num_codebooks(33), "1 to 32"),
        (lambda m: m.streaming(1), "already"),
        (lambda m: m.set_streaming_state({"encoder": None}), "not a state"),
    ],
)
def test_misuse(mimi, call, cause):
    with mimi.streaming(2), pytest.raises(codec.InputError, match=cause):
        call(mimi)


def test_another_architecture_is_refused(small_mimi):
    with pytest.raises(codec.ModelError, match="context = 500"):
        get_mimi(small_mimi, {"transformer": {"context": 500}})
    with pytest.raises(codec.InputError, match="not a Mimi"):
        rustymimi.Tokenizer("mini")


def test_the_tokenizers_agree_and_a_queued_buffer_may_be_reused(small_mimi, tmp_path):
    tokenizer, stream = rustymimi.Tokenizer(small_mimi), rustymimi.StreamTokenizer(small_mimi)
    audio = speech(8)
    codes = tokenizer.encode(audio)
    buffer = np.empty(FRAME, np.float32)
    for buffer[:] in audio.reshape(8, FRAME):
        stream.encode(buffer)
    assert_codes(np.hstack([polled(stream.get_encoded) for _ in range(8)]), codes[0])
    assert tokenizer.encode_step(audio[..., :100]) is None
    assert_codes(tokenizer.encode_step(audio[..., 100:]), codes)

    with pytest.raises(codec.InputError, match="transposed"):
        stream.decode(codes[0, :, :1])
    stream.decode(codes[0].T)
    assert_close(heard := polled(stream.get_decoded), tokenizer.decode_step(codes)[0, 0])
    rustymimi.write_wav(tmp_path / "a.wav", heard, 24000)
    assert soundfile.info(tmp_path / "a.wav").frames == len(heard)


def test_the_stand_in_for_rustymimi_needs_no_torch():
    program = (
        "import tonewire.clients.integrations.rustymimi, sys; assert 'torch' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", program], check=True)


def test_get_mimi_takes_the_arguments_of_moshi_up_to_0_2_11(small_mimi):
    assert get_mimi(small_mimi, "cpu").num_codebooks == 8
    assert get_mimi(small_mimi, torch.device("cpu"), 4).num_codebooks == 4
    assert get_mimi(small_mimi, "cpu", num_codebooks=3).num_codebooks == 3
