"""The engine's export: all that a C, Android or iOS program needs to run a model."""

import json
import shutil
from pathlib import Path

from safetensors.numpy import save_file

from .. import engine
from ..engine.program import build_program
from ..errors import ModelError
from ..loading import read_model
from ..spec.registry import ModelSpec, locate
from ..system.atomic import atomic_folder
from .folder import MANIFEST_FILE, PathLike, check_export_folder
from .guide import VECTORS_FILE, credit_for, reference_vectors

PROGRAM_FILE = "model.twe"

_README = """\
# {model} for Tonewire's engine

Exported in {precision} from the model with the fingerprint `{fingerprint}`.{credit}
It takes float samples at {sample_rate} Hz in {channels} channel(s), {frame_samples} to a frame.

```sh
cc -O3 -std=c11 example.c engine/*.c -Iengine -lm -o example
./example {program} < input.f32 > output.f32
```

| File | Holds |
| --- | --- |
| `{program}` | The program: the model's blocks and weights, the same for every CPU |
| `engine/` | The sources (Apache-2.0). `tonewire.h` documents the whole interface |
| `example.c` | PCM to codes and back, a frame at a time |
| `input.f32` | A little speech |
| `{vectors}` | That `audio`, with its `latent`, `codes` and the decoder's `steps_out`, from fp32 |

Add every file in `engine/` to your target. They need GCC or Clang and no flags for the CPU: the
instruction set is chosen at run time. The engine does not resample.
"""


def export_engine(
    model: ModelSpec, folder: PathLike, *, precision: str = "fp32", force: bool = False
) -> None:
    """Write a model's program, the engine's C sources, an example and test vectors.

    Args:
        model: A model's name or folder.
        folder: The folder to make.
        precision: `fp32`, `compact`, `int16`, `int8` or `fp16`.
        force: Whether to replace an export that is there.

    Raises:
        FileError: The folder exists, or cannot be written.
        ModelError: The model cannot be read, or has no vocoder that the engine runs.
        BackendError: The engine cannot run a model of this shape.

    Example:
        export_engine("kyutai/mimi", "mimi-engine", precision="compact")
    """
    check_export_folder(Path(folder), force)
    name, source = locate(model)
    checkpoint, _ = read_model(name, source, None)
    config = checkpoint.config
    if config.spectral and checkpoint.phase is None:
        raise ModelError(
            f"{name!r} has no learned phase, which the engine needs to make sound; "
            "`tonewire train codec` adds one"
        )
    manifest = {
        "version": 1,
        "runtime": "engine",
        "model": name,
        "fingerprint": checkpoint.fingerprint,
        "precision": precision,
        "program": PROGRAM_FILE,
        "sample_rate": config.sample_rate,
        "channels": config.channels,
        "frame_samples": config.frame_samples,
    }
    program = build_program(checkpoint, precision, ("encoder", "decoder"))
    vectors = reference_vectors(checkpoint)
    credit = credit_for(name, checkpoint.fingerprint)
    with atomic_folder(Path(folder)) as out:
        (out / PROGRAM_FILE).write_bytes(program.data)
        shutil.copytree(Path(engine.__file__).with_name("csrc"), out / "engine")
        shutil.copy(Path(__file__).with_name("example.c"), out)
        (out / "input.f32").write_bytes(vectors["audio"].astype("<f4").tobytes())
        save_file(vectors, out / VECTORS_FILE)
        readme = _README.format(**manifest, credit=credit, vectors=VECTORS_FILE)
        (out / "README.md").write_text(readme, encoding="utf-8")
        (out / MANIFEST_FILE).write_text(json.dumps(manifest, indent=2) + "\n")
