"""Prompts, and the reading of a speech model's tokens."""

import re

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tonewire.codec import InputError
from tonewire.server.speech.dialect import read_dialect
from tonewire.server.speech.tokens import TokenReader

ORPHEUS = read_dialect("orpheus")
FRAMES = np.random.default_rng(0).integers(0, 4096, (6, 7)).tolist()
FRAMES[2] = [0, 4095, 0, 0, 4095, 0, 0]


def tokens_of(frames):
    """In Orpheus's order: coarse, middle 0, fine 0, fine 1, middle 1, fine 2, fine 3."""
    return [
        f"<custom_token_{10 + 4096 * slot + code}>"
        for coarse, middle_0, middle_1, *fine in frames
        for slot, code in enumerate([coarse, middle_0, *fine[:2], middle_1, *fine[2:]])
    ]


def read(text, size=1000):
    reader = TokenReader(ORPHEUS, 4096)
    return [
        frame for at in range(0, len(text), size) for frame in reader.push(text[at : at + size])
    ]


@given(st.integers(1, 50))
def test_tokens_may_be_split_anywhere_and_have_others_between_them(size):
    text = "<custom_token_4><custom_token_5>Hi " + " <custom_token_1>".join(tokens_of(FRAMES))
    assert read(text, size) == FRAMES


@pytest.mark.parametrize("at", range(7, 14))
def test_a_token_that_is_missing_or_astray_costs_one_frame(at):
    tokens = tokens_of(FRAMES)
    others = [FRAMES[0], *FRAMES[2:]]
    assert read("".join(tokens[:at] + tokens[at + 1 :])) == others
    for stray in tokens[-7:]:
        frames = read("".join([*tokens[:at], stray, *tokens[at:]]))
        assert [frame for frame in frames if frame in others] == others
        assert len(frames) <= len(FRAMES)


@given(st.lists(st.sampled_from(["<", ">", "|", "<|eot_id|>", "<custom_token_5>", "{voice}", "a"])))
def test_a_callers_text_brings_no_token_into_the_prompt(parts):
    text = "".join(parts)[:200] or "a"
    (prompt,) = ORPHEUS.prompts("tara", text)
    said = prompt.removeprefix("<|audio|>tara: ").removesuffix("<|eot_id|>")
    assert not re.search(r"<\S", said + "|")
    assert said.replace(" ", "") == text


def test_the_models_own_tags_pass():
    assert ORPHEUS.prompts("leo", "Ha <laugh> ha.") == ["<|audio|>leo: Ha <laugh> ha.<|eot_id|>"]


@pytest.mark.parametrize("text", ["word " * 200, "字" * 900, "Yes. " * 200, "好。" * 400])
def test_no_piece_is_too_long_and_nothing_is_lost(text):
    pieces = [prompt[15:-10] for prompt in ORPHEUS.prompts("tara", text)]
    assert max(map(len, pieces)) <= 250
    assert "".join(pieces).replace(" ", "") == text.replace(" ", "")


GOOD = 'prompt = "{text}"\ntoken = "<{id}>"\noffsets = [0, 0]\nvoices = {ann = []}\n'


def test_a_file_from_windows_whose_slots_share_their_ids(tmp_path):
    (tmp_path / "d").write_bytes(GOOD.replace("\n", "\r\n").encode("utf-8-sig"))
    assert TokenReader(read_dialect(tmp_path / "d"), 9).push("<1><2><9><3><4>") == [[1, 2], [3, 4]]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (GOOD + "ofsets = []", "unknown field `ofsets`"),
        (GOOD + "order = [1, 2]", "order must"),
        (GOOD.replace("{text}", "text"), "prompt must"),
        (GOOD.replace("<{id}>", "{id}"), "token must"),
        ('{"prompt": 1}', "not a dialect in TOML"),
    ],
)
def test_a_bad_file_is_told_its_fault(tmp_path, text, cause):
    (tmp_path / "d").write_text(text)
    with pytest.raises(InputError, match=cause):
        read_dialect(tmp_path / "d")
