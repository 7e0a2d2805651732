"""vLLM-Omni's PyTorch copy of Nano, as a black box to time against.

Install it with `pip install transformers` and `pip install --no-deps vllm-omni==0.30.0`.
"""

import importlib
import importlib.util
import io
import json
import sys
import types
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from pathlib import Path
from typing import Any

from ...codec import MissingExtraError, ModelError
from ...codec.arrays import Floats
from ...codec.spec.checkpoint import CONFIG_FILE
from ...codec.spec.readers.moss import MODEL_TYPE
from .local import Engine

_ALIAS = "_tonewire_peer"


def _import_peer() -> Any:
    """Its two files need no vLLM, but their parent packages do, so we give them another."""
    found = importlib.util.find_spec("vllm_omni")
    if not (
        found and found.origin and all(map(importlib.util.find_spec, ("transformers", "torch")))
    ):
        raise MissingExtraError(
            "--peer needs torch, then: pip install transformers; "
            "pip install --no-deps vllm-omni==0.30.0"
        )
    package = sys.modules.setdefault(_ALIAS, types.ModuleType(_ALIAS))
    package.__path__ = [str(Path(found.origin).parent / "model_executor/models/moss_tts")]
    with redirect_stdout(io.StringIO()):  # it prints complaints about its own docstrings
        return importlib.import_module(f"{_ALIAS}.audio_tokenizer_v2")


@contextmanager
def peer_engine(folder: Path, threads: int) -> Iterator[Engine]:
    config = json.loads((folder / CONFIG_FILE).read_bytes())
    if config["model_type"] != MODEL_TYPE:
        raise ModelError("the peer runs only Nano: pass --model nano, or a folder in its layout")
    peer = _import_peer()
    import torch
    from safetensors.torch import load_file

    torch.set_num_threads(threads)
    weights = {
        name.replace("ffn.0", "linear1").replace("ffn.2", "linear2"): tensor
        for shard in folder.glob("*.safetensors")
        for name, tensor in load_file(shard).items()
    }

    def build() -> Any:
        model = peer.MossAudioTokenizerModel(peer.MossAudioTokenizerConfig(**config)).eval()
        model.load_state_dict(weights)
        return model

    @torch.inference_mode()
    def run(model: Any, audio: Floats) -> object:
        codes = model._encode_frame(torch.from_numpy(audio.T.copy())[None]).audio_codes
        return model._decode_frame(codes)

    live, whole = build(), build()  # its stream state lives on the module
    with torch.inference_mode(), live.streaming(1):
        yield Engine(lambda frame: run(live, frame), lambda audio: run(whole, audio))
