"""PESQ-WB, STOI and DNSMOS, each from its own library. All take mono at 16 kHz."""

import warnings
from typing import NamedTuple

from pesq import PesqError, pesq
from pystoi import stoi
from speechmos import dnsmos

from ..arrays import Floats
from ..errors import InputError

RATE = 16_000


class Scores(NamedTuple):
    pesq: float
    stoi: float
    dnsmos: float


def score(reference: Floats, decoded: Floats) -> Scores:
    """Both are [samples], aligned and equally long."""
    against_reference = pesq_and_stoi(reference, decoded)
    return Scores(*against_reference, float(dnsmos.run(decoded.clip(-1, 1), RATE)["p808_mos"]))


def pesq_and_stoi(reference: Floats, decoded: Floats) -> tuple[float, float]:
    """The two scores that compare `decoded` with `reference`.

    Raises:
        InputError: The reference holds too little speech.
    """
    if not reference.any():
        raise InputError("cannot be scored: it is silent")
    try:
        with warnings.catch_warnings(action="error", category=RuntimeWarning):
            intelligibility = stoi(reference, decoded, RATE)
        quality = pesq(RATE, reference, decoded, "wb")
    except (PesqError, RuntimeWarning, ValueError) as error:
        raise InputError("cannot be scored: it holds too little speech") from error
    return float(quality), float(intelligibility)
