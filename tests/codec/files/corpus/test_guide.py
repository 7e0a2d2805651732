"""docs/guides/corpus.md, followed word for word."""

from pathlib import Path

import pyarrow.parquet as pq
import pytest
import soundfile

from file_helpers import assert_rows_are, column, write
from guides import blocks, follow
from helpers import intelligibility
from tonewire.codec.files import read_audio

*FIRST_RUN, WITH_LHOTSE = blocks("guides/corpus.md")


@pytest.mark.long
def test_the_guide(speech, tmp_path):
    printed = follow("".join(FIRST_RUN), tmp_path)
    (promised,) = blocks("guides/corpus.md", "text")
    assert promised in printed
    assert intelligibility(speech[48000:], read_audio("heard/second.decoded.wav")[0]) > 0.88


@pytest.mark.long
def test_a_corpus_in_tedliums_layout_goes_through_lhotse(mini, speech, tmp_path):
    dev = Path("TEDLIUM_release-3/legacy/dev")
    (dev / "sph").mkdir(parents=True)
    soundfile.write(dev / "sph/Talk.sph", speech, 16000, format="NIST")
    turns = ["0.20 1.20 <o,f0,male> first one", "1.50 3.50 <o,f0,male> second one"]
    write(dev / "stm/Talk.stm", *(f"Talk 1 Talk {turn}" for turn in turns))
    follow(WITH_LHOTSE, tmp_path)
    rows = pq.read_table("tedlium.parquet").to_pylist()
    assert column(rows, "text") == ["first one", "second one"]
    assert_rows_are(mini, rows, [speech[3200:19200], speech[24000:56000]])
