"""The makers' packages for Qwen3's tokenizer and SNAC, as black boxes, on seeded weights.

Qwen3's needs an older transformers, so they lie in build/oracles and run in a process of their own:

    PYTHONPATH=build/oracles python tests/support/makers.py qwen3|snac small|full|time FOLDER

That writes a checkpoint in the published layout, and in `reference.npz` what the makers' code gives
for speech in one piece. `time` only prints how long it takes to decode a full-size folder's codes.
"""

import importlib.util
import json
import os
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory
from types import ModuleType

import numpy as np

ROOT = Path(__file__).parents[2]
ORACLES = ROOT / "build" / "oracles"
SECONDS = {"small": 1.5, "full": 12}

# Narrow, with a window that wraps in five frames. Their frames and their look-ahead stay the same.
_SMALL_SNAC = {"encoder_dim": 16, "decoder_dim": 256}
_SMALL_QWEN3_DECODER = {
    **{"latent_dim": 48, "codebook_dim": 32, "hidden_size": 32, "intermediate_size": 48},
    **{"num_attention_heads": 4, "num_key_value_heads": 4, "head_dim": 16, "decoder_dim": 256},
    **{"num_hidden_layers": 2, "sliding_window": 5},
}
_SMALL_QWEN3_ENCODER = {
    **{"hidden_size": 32, "upsample_groups": 32, "intermediate_size": 48, "num_filters": 4},
    **{"num_attention_heads": 2, "num_key_value_heads": 2, "head_dim": 16},
    **{"codebook_dim": 16, "vector_quantization_hidden_dimension": 16},
    **{"num_hidden_layers": 2, "sliding_window": 9},
}


def write(family, size, folder):
    _in_own_process(family, size, folder)
    return Path(folder)


def decoding_seconds(family, folder):
    """On one thread."""
    return float(_in_own_process(family, "time", folder).split()[-1])


def _in_own_process(*arguments):
    command = [sys.executable, __file__, *map(str, arguments)]
    return subprocess.check_output(command, env=os.environ | {"PYTHONPATH": str(ORACLES)})


def published_config(family):
    return json.loads((ROOT / "tests" / "conformance" / f"{family}-config.json").read_text())


def _seed(module, gain):
    """The packages' own initial values would hide whole branches behind zeros and tiny scales."""
    for name, tensor in module.state_dict().items():
        if name.endswith(("embed_sum", "embedding_sum", "codebook.weight")):
            tensor.normal_(0, 1)
        elif name.endswith("original0"):  # a weight norm's lengths
            tensor.uniform_(0.8 * gain, 1.2 * gain)
        elif name.endswith("bias"):
            tensor.normal_(0, 0.002)
        elif name.endswith(("scale", "gamma")):
            tensor.uniform_(0.1, 0.3)
        elif tensor.ndim > 1 and not name.endswith("alpha"):
            tensor.normal_(0, gain / tensor[0].numel() ** 0.5)
        elif not name.endswith("initialized"):
            tensor.uniform_(0.7, 1.3)


def _qwen3(config, is_small, folder):
    import torch
    from safetensors.torch import save_file

    root = Path(importlib.util.find_spec("qwen_tts").origin).parent
    for name in ("qwen_tts", "qwen_tts.core"):  # their `__init__` would import torchaudio and sox
        sys.modules[name] = ModuleType(name)
        sys.modules[name].__path__ = [str(root.joinpath(*name.split(".")[1:]))]
    from qwen_tts.core.tokenizer_12hz import modeling_qwen3_tts_tokenizer_v2 as package

    if is_small:
        config["encoder_config"] |= _SMALL_QWEN3_ENCODER
        config["decoder_config"] |= _SMALL_QWEN3_DECODER
    model = package.Qwen3TTSTokenizerV2Model(package.Qwen3TTSTokenizerV2Config(**config)).eval()
    _seed(model.encoder, gain=1.4)
    _seed(model.decoder, gain=0.75)
    for name, tensor in model.encoder.quantizer.state_dict().items():
        if name.endswith("embed_sum"):
            tensor.mul_(0.1)
    save_file(model.state_dict(), folder / "model.safetensors")

    def encode(audio):
        return model.encode(audio[None], torch.ones(1, len(audio), dtype=torch.long)).audio_codes[0]

    # The package's own `decode` starts again every 300 frames, which leaves seams.
    return 1920, encode, lambda codes: model.decoder(codes.T[None]).flatten(), None


def _snac(config, is_small, folder):
    """Its noise is random, so the weights that scale it are zero, except in the folder `noisy`."""
    import torch
    from snac import SNAC

    config |= _SMALL_SNAC if is_small else {}
    model, noisy = SNAC(**config).eval(), SNAC(**config).eval()
    _seed(model.encoder, gain=1.0)
    _seed(model.quantizer, gain=0.3)
    _seed(model.decoder, gain=0.7)
    noisy.load_state_dict(model.state_dict())
    for name, tensor in model.decoder.state_dict().items():
        if name.endswith("linear.parametrizations.weight.original0"):
            tensor.zero_()
    torch.save(model.state_dict(), folder / "pytorch_model.bin")
    (folder / "noisy").mkdir(exist_ok=True)
    (folder / "noisy" / "config.json").write_text(json.dumps(config))
    torch.save(noisy.state_dict(), folder / "noisy" / "pytorch_model.bin")

    def encode(audio):
        levels = model.encode(audio[None, None])
        return torch.cat([level.reshape(levels[0].shape[1], -1) for level in levels], 1)

    def decoder_of(net):
        return lambda codes: net.decode([x.reshape(1, -1) for x in codes.split([1, 2, 4], 1)])[0, 0]

    # Its encoder pads a last part of a frame with zeros, as ours does.
    return 1, encode, decoder_of(model), decoder_of(noisy)


def _main(family, size, folder):
    import torch

    from tonewire.assets import SPEECH_CLIP
    from tonewire.codec.audio.reading import read_audio
    from tonewire.codec.dsp.resample import resample

    folder.mkdir(parents=True, exist_ok=True)
    torch.manual_seed(1)
    torch.set_num_threads(1)
    torch.set_grad_enabled(False)
    config = published_config(family)
    make = {"qwen3": _qwen3, "snac": _snac}[family]
    if size == "time":
        with TemporaryDirectory() as scratch:
            decode = make(config, False, Path(scratch))[2]
        codes = torch.from_numpy(np.load(folder / "reference.npz")["codes"])
        decode(codes[:2])  # a first call pays for more than its frames
        start = time.perf_counter()
        decode(codes)
        print(time.perf_counter() - start)
        return
    multiple, encode, decode, decode_noisily = make(config, size == "small", folder)
    (folder / "config.json").write_text(json.dumps(config))

    clip, rate = read_audio(SPEECH_CLIP)
    samples = int(SECONDS[size] * 24_000) // multiple * multiple
    speech = np.resize(resample(clip[rate // 2 :], rate, 24_000), samples)
    codes = encode(torch.from_numpy(speech))
    results = {"audio": decode(codes)}
    if decode_noisily and size == "small":
        results["noisy_audio"] = decode_noisily(codes)
    np.savez(folder / "reference.npz", speech=speech, codes=codes, **results)


if __name__ == "__main__":
    _main(*sys.argv[1:3], Path(sys.argv[3]))
