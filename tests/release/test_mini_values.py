"""What `mini` computed in the release, on every backend. Stored codes depend on these numbers."""

import numpy as np
import pytest

from helpers import RELEASED, assert_codes_equal_but_for_ties, backend_decode
from tonewire.codec.arrays import with_omitted
from tonewire.codec.dsp.features import shared_analysis

EXPECTED = dict(np.load(RELEASED / "mini.npz"))
SAMPLES = 48_000
HOP_STRIDE = 11  # the file keeps every 11th hop, which visits each place in a frame


@pytest.fixture(scope="module")
def model(load_on_backend):
    return load_on_backend("mini")


def test_fingerprints(mini):
    assert (mini.fingerprint, mini.prior.fingerprint) == ("1adf3bb158e5ec4b", "d8ea649877b23165")


def test_features(mini, speech):
    analysis = shared_analysis(mini.config.spectral, 16000)
    features = analysis.features(analysis.power(np.pad(speech[:SAMPLES, 0], (352, 0))))
    np.testing.assert_allclose(features[::HOP_STRIDE], EXPECTED["features"], rtol=0, atol=1e-3)


def test_latent_and_codes(model, speech):
    latent = model.latent(speech[:SAMPLES])
    np.testing.assert_allclose(latent[:, ::5], EXPECTED["latent"], rtol=0, atol=2e-3)
    codes = model.encode(speech[:SAMPLES])
    assert_codes_equal_but_for_ties(codes, EXPECTED["codes"], EXPECTED["margin"])


@pytest.mark.parametrize("codebooks", [16, 4])
def test_log_magnitudes(model, codebooks):
    codes = with_omitted(EXPECTED["codes"][:, :codebooks], 16)
    decoded = backend_decode(model, model.backend.new_state(model.config.decoder), codes)
    expected = EXPECTED[f"log_magnitudes_{codebooks}"]
    np.testing.assert_allclose(decoded[::HOP_STRIDE], expected, rtol=0, atol=2e-3)
