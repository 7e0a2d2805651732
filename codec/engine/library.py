"""Finds the engine's shared library, which is built at install time if there is a C compiler.

Calls go through ctypes, which releases the GIL for each. csrc/tonewire.h documents them.
"""

import ctypes
import importlib.util
import mmap
import os
import weakref
from collections.abc import Callable
from ctypes import c_char_p, c_int, c_size_t, c_uint64, c_void_p
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..errors import BackendError

ISA_VARIABLE = "TONEWIRE_ISA"

_PACKED_MAGIC = b"TWEK"
_CAUSES = {
    1: "the program is damaged, or past the engine's limits",
    2: "there is not enough memory",
    3: "this CPU lacks that instruction set",
    4: "an argument is out of range",
}
_STEP = (c_void_p, c_void_p, c_int, c_int, c_void_p, c_int, c_void_p, c_void_p)
_LOAD = (c_void_p, c_size_t, c_char_p, c_void_p)
_SIGNATURES: dict[str, tuple[Any, ...]] = {  # the result, then the arguments
    "tw_isa": (c_char_p, c_char_p),
    "tw_model_new": (c_void_p, *_LOAD),
    "tw_packed_model_new": (c_void_p, *_LOAD),
    "tw_model_pack": (c_size_t, c_void_p, c_void_p),
    "tw_model_free": (None, c_void_p),
    "tw_model_info": (c_void_p, c_void_p),
    "tw_stream_new": (c_void_p, c_void_p, c_int),
    "tw_stream_free": (None, c_void_p),
    "tw_stream_copy": (c_void_p, c_void_p),
    "tw_stream_seek": (None, c_void_p, c_uint64),
    "tw_stream_end": (None, c_void_p, c_uint64),
    "tw_scratch_new": (c_void_p, c_void_p, c_int, c_int),
    "tw_scratch_free": (None, c_void_p),
    "tw_encode": (c_int, *_STEP),
    "tw_decode": (c_int, *_STEP),
    "tw_decode_steps": (c_int, *_STEP),
    "tw_decode_latent": (c_int, c_void_p, c_void_p, c_int, c_int, c_void_p, c_int, c_void_p),
    "tw_tail": (c_int, c_void_p, c_void_p),
    "tw_invite": (None, c_void_p, c_int),
    "tw_help": (None, c_void_p, c_int),
    "tw_prior_new": (c_void_p, *_LOAD),
    "tw_prior_free": (None, c_void_p),
    "tw_prior_state_new": (c_void_p, c_void_p),
    "tw_prior_state_copy": (c_void_p, c_void_p),
    "tw_prior_state_free": (None, c_void_p),
    "tw_prior_observe": (c_int, c_void_p, c_void_p, c_int, c_int, c_void_p, c_void_p),
    "tw_prior_decode": (c_int, c_void_p, c_char_p, c_size_t, c_int, c_int, c_void_p),
    "tw_prior_guess": (c_int, c_void_p, c_void_p, c_void_p),
}


@cache
def find() -> ctypes.CDLL | None:
    """None if it was not built."""
    spec = importlib.util.find_spec("._engine", __package__)
    if spec is None or spec.origin is None:
        return None
    library = ctypes.CDLL(spec.origin)
    for name, (result, *arguments) in _SIGNATURES.items():
        getattr(library, name).restype = result
        getattr(library, name).argtypes = arguments
    return library


def require() -> ctypes.CDLL:
    if (library := find()) is None:
        raise BackendError(
            "the native backend was not built: it needs a C compiler at install time"
        )
    return library


def instruction_set() -> str:
    """The fastest that this CPU has, or the one that $TONEWIRE_ISA names."""
    wanted = os.environ.get(ISA_VARIABLE, "")
    name: bytes | None = require().tw_isa(os.fsencode(wanted) or None)
    if name is None:
        known = (
            isa
            for isa in ("generic", "avx2", "avx512", "neon", "neondot")
            if require().tw_isa(isa.encode())
        )
        raise BackendError(f"{ISA_VARIABLE}={wanted!r}: this CPU has only {', '.join(known)}")
    return name.decode()


def check(status: int) -> None:
    if status:
        raise BackendError(f"the engine failed: {_CAUSES[status]}")


class Handle:
    """Something that the engine allocated. It is freed with this object, which keeps `owner`."""

    def __init__(
        self, address: int | None, free: Callable[[int], None], owner: object = None
    ) -> None:
        if not address:
            raise BackendError(f"the engine failed: {_CAUSES[2]}")
        self.address = address
        self._owner = owner
        # Not at exit, when a daemon thread may still be inside a call.
        weakref.finalize(self, free, address).atexit = False


class StateHandle(Handle):
    """A `stream` or a `prior_state`, as `kind` says. A copy of it goes its own way."""

    def __init__(self, kind: str, address: int | None, owner: object) -> None:
        super().__init__(address, getattr(require(), f"tw_{kind}_free"), owner)
        self._kind = kind

    def __copy__(self) -> "StateHandle":
        address = getattr(require(), f"tw_{self._kind}_copy")(self.address)
        return StateHandle(self._kind, address, self._owner)

    def __deepcopy__(self, memo: object) -> "StateHandle":
        return self.__copy__()


def load(kind: str, program: NDArray[np.uint8], isa: str) -> Handle:
    """`kind` is `model` or `prior`. A model's program may be packed, and then runs in place."""
    library = require()
    status = c_int()
    is_packed = kind == "model" and program[:4].tobytes() == _PACKED_MAGIC
    new = library.tw_packed_model_new if is_packed else getattr(library, f"tw_{kind}_new")
    address = new(program.ctypes.data, len(program), isa.encode(), ctypes.byref(status))
    check(status.value)
    return Handle(address, getattr(library, f"tw_{kind}_free"), program if is_packed else None)


def pack(program: NDArray[np.uint8], isa: str) -> NDArray[np.uint8]:
    """A model's program in the layout of the kernels for `isa`, for this build of the engine."""
    library = require()
    model = load("model", program, isa)
    del program  # or it, the model and the result would all be in memory at once
    pages = mmap.mmap(-1, library.tw_model_pack(model.address, None))  # aligned, as it must be
    packed = np.frombuffer(pages, np.uint8)
    library.tw_model_pack(model.address, packed.ctypes.data)
    return packed
