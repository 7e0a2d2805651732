"""`check`."""

import json
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

from typer import Exit, Option

from ...codec import InputError, load
from . import options
from .console import printable, say


def check(
    backend: Annotated[str, Option(help="torch, coreml, onnx or native.")] = "torch",
    packages: Annotated[
        Path | None, Option(help="With coreml: run this folder from `export coreml`.")
    ] = None,
    as_json: options.Json = False,
    model: Annotated[
        str, Option("--model", "-m", help="nano, kyutai/mimi, mini, qwen3, snac or a folder.")
    ] = "mini",
    threads: options.Threads = 1,
    device: options.Device = "cpu",
    precision: options.Precision = "fp32",
    compute_units: options.ComputeUnits = None,
) -> None:
    """Compare a backend with another, independent one, in agreement and speed."""
    from ...codec.export.reload import load_packages
    from ..check import compare

    if packages:
        chosen = load_packages(model, packages, compute_units or "all")
    else:
        chosen = load(model, backend, threads, device, precision, compute_units=compute_units)
    if precision == "compact" and chosen.backend.precision != precision:
        raise InputError("only the engine has the precision compact: pass --backend native")
    # The two share no arithmetic, so a fault in one cannot hide in both.
    reference = load(model, "onnx" if chosen.backend.name == "native" else None, threads)
    if reference.backend.name == chosen.backend.name:  # onnx is the default here
        reference = load(model, "torch", threads)
    found = compare(chosen, reference)
    ran = chosen.backend
    passes = found.passes(ran.precision)
    if as_json:
        about = {"model": chosen.name, "backend": ran.name, "precision": ran.precision}
        about["reference"] = reference.backend.name
        print(json.dumps(about | asdict(found) | {"passes": passes}, indent=2))
    else:
        against = f"{reference.backend.name}, fp32"
        print(printable(f"{chosen.name} on {ran.name}, {ran.precision}, against {against}"))
        print(
            f"codes     {found.codes_equal:.1%} equal; {found.first_codes_equal:.1%} of the first"
        )
        print(f"error     latent {found.latent_db:.0f} dB, decoder {found.decoder_db:.0f} dB")
        if found.speech_end_error is not None:
            print(f"prior     logits within {found.speech_end_error:.3f}")
        print(f"speed     {found.frame_ms:.1f} ms a frame, against {found.reference_frame_ms:.1f}")
        print(f"verdict   {'agrees' if passes else 'DISAGREES'}")
    if not passes:
        say(f"tonewire: {ran.name} differs by more than {ran.precision}'s rounding explains")
        raise Exit(1)
