"""Which model, and which prior, decodes a file."""

import os
import threading
from typing import Any

from ..bitstream.twr import Header
from ..errors import FormatError, ModelError
from ..loading import load
from ..model import Model
from ..prior.exact import Prior
from ..prior.loading import find_bundled, load_prior
from ..spec.registry import MODEL_VARIABLE, ModelSpec, by_fingerprint, by_name
from .formats.tokens import Tokens


class ModelFinder:
    """Loads, once each, the models that files ask for.

    Args:
        model: If given, the only one used. A file that another made is refused.
        options: Those of `load`.

    Example:
        finder = ModelFinder(threads=1)
        for name in ("a", "b"):
            decode_file(f"{name}.twr", f"{name}.wav", finder)
    """

    def __init__(self, model: Model | ModelSpec | None = None, **options: Any) -> None:
        self._given = model
        self._options = options
        self._loaded: dict[ModelSpec | None, Model | ModelError] = {}
        self._prior: Prior | None = None
        self._lock = threading.Lock()

    def for_audio(self) -> Model:
        """The model that encodes: the given one, or else the default."""
        if isinstance(found := self._get(self._given), ModelError):
            raise found
        return found

    def for_tokens(self, tokens: Tokens | None = None) -> Model:
        """The model that `tokens` record. If they record none, the user must have named one."""
        if tokens and tokens.fingerprint:
            return self._find(tokens.model or "", tokens.fingerprint)
        if self._given is None and not os.environ.get(MODEL_VARIABLE):
            raise ModelError("the file records no model, so name it with --model")
        return self.for_audio()

    def for_header(self, header: Header) -> Model:
        """The model that made a `.twr` file. Raises `ModelError` if it is not to be had."""
        model = self._find(header.model, header.fingerprint)
        ours = (model.sample_rate, model.frame_samples, model.delay_samples, model.code_bits)
        theirs = (
            header.model_sample_rate,
            header.frame_samples,
            header.delay_samples,
            header.code_bits,
        )
        if ours != theirs or header.codebooks > model.codebooks:
            raise FormatError("damaged: the header's framing is not its model's")
        return model

    def prior_for(self, header: Header) -> Prior:
        """The one given, a bundled one or the model's own: whichever the header names."""
        with self._lock:
            if self._prior is None and (given := self._options.get("prior")):
                self._prior = load_prior(given)
        for prior in (self._prior, find_bundled(header.fingerprint, header.prior_fingerprint)):
            if prior and prior.fingerprint == header.prior_fingerprint:
                return prior
        own = self.for_header(header).prior
        if own and own.fingerprint == header.prior_fingerprint:
            return own
        other = f", not {own.fingerprint}" if own else ""
        cause = f"needs the prior {header.prior_fingerprint}{other}"
        raise ModelError(cause, advice="give it with --prior")

    def _find(self, name: str, fingerprint: str) -> Model:
        needs = f"needs the model {name!r:.70} ({fingerprint:.16})"
        error = ModelError(needs, advice="give its folder with --model")
        specs = [self._given]
        if self._given is None:
            # A file may choose among our own models, but it never supplies a path.
            known = by_fingerprint(fingerprint) or by_name(name)
            specs = [os.environ.get(MODEL_VARIABLE)]
            if known and (not name or known.is_called(name)):
                specs.append(known.name)
            elif known:
                advice = f"give its folder with --model, or settle for --model {known.name}"
                error = ModelError(f"{needs}, which comes from {known.name}", advice=advice)
        for found in map(self._get, filter(None, specs)):
            if isinstance(found, ModelError):
                error = ModelError(f"{needs}: {found}")
            elif found.fingerprint != fingerprint:
                error = ModelError(f"{needs}, not {found.name!r} ({found.fingerprint})")
            else:
                return found
        raise error

    def _get(self, spec: Model | ModelSpec | None) -> Model | ModelError:
        if isinstance(spec, Model):
            return spec
        with self._lock:
            if spec not in self._loaded:
                try:
                    self._loaded[spec] = load(spec, **self._options)
                except ModelError as error:  # remembered, or each file would wait for the hub
                    self._loaded[spec] = error
            return self._loaded[spec]
