"""What concealment and the end of speech need of a prior, whichever arithmetic runs it."""

from typing import Any, Protocol

from ..arrays import Codes, Floats


class Predictor(Protocol):
    """Immutable, like a backend. Codes have a column for every codebook, with `OMITTED` ones."""

    def new_state(self) -> Any:
        """Before a stream's first frame."""

    def observe(self, state: Any, codes: Codes) -> Floats:
        """Take [frames, codebooks]; return for each the logit that the talker has stopped."""

    def guess(self, state: Any) -> tuple[Codes, Floats]:
        """The next frame's expected vectors: the nearest codes, and how far to trust each.

        Both are [codebooks]. The likeliest codes, at full length, would be confidently wrong.
        """
