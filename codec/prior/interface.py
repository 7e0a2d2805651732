"""What concealment and the end of speech need of a prior, whichever arithmetic runs it."""

from typing import Any, Protocol

from ..arrays import Codes, Floats


class Predictor(Protocol):
    """Immutable, like a backend. Codes have a column for every codebook, with `OMITTED` ones."""

    def new_state(self) -> Any:
        """Before a stream's first frame."""

    def hear(self, state: Any, codes: Codes) -> Floats:
        """Take [frames, codebooks]; return for each the logit that the talker has stopped."""

    def guess(self, state: Any) -> Codes:
        """[codebooks]: the next frame, each code the likeliest after those before it."""
