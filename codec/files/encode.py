"""One recording to one file of codes."""

import io
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from ..arrays import Codes, Floats, check_range
from ..audio.raw import RawFormat
from ..audio.reading import audio_in, for_coding, named_notes
from ..audio.source import AudioSource
from ..bitstream.twr import Header
from ..errors import InputError
from ..model import Model
from ..prior.exact import Prior
from ..system.paths import PathLike, check_target, display_name, open_input
from .formats.array_file import ArrayFile, starts_as_array
from .formats.code_files import code_format, write_codes
from .formats.twr_file import TwrFile, starts_as_twr
from .model_lookup import ModelFinder
from .observer import Observer

_BITRATE = re.compile(r"(\d+\.?\d*|\.\d+) *(k?)(bps|b/s|bits?(/s)?|b)?")


@dataclass(frozen=True)
class EncodeSettings:
    """What decides a recording's codes, beside the model. `encode_file` describes the fields."""

    codebooks: int | None = None
    entropy: bool = False
    raw: RawFormat | None = None
    channel: int | None = None
    beam: int = 1


def codebooks_for_bitrate(model: Model | Header, bitrate: str | float) -> int:
    """The codebook count that gives exactly `bitrate`, with a model or within a `.twr` file.

    Raises:
        InputError: No count does. The message lists the bitrates that there are.

    Example:
        codebooks_for_bitrate(model, "1.5kbps")  # also 1500 or "1.5k"
    """
    counts = {model.bitrate(count): count for count in range(1, model.codebooks + 1)}
    match = _BITRATE.fullmatch(str(bitrate).strip().lower())
    wanted = round(float(match[1]) * (1000 if match[2] else 1), 6) if match else None
    if wanted is None or wanted not in counts:
        choices = ", ".join(f"{rate:g}" for rate in counts)
        raise InputError(f"the bitrate {bitrate!r} cannot be met; choose from {choices} bit/s")
    return counts[wanted]


def entropy_prior(model: Model, format: str, codebooks: int | None) -> Prior:
    """The prior that entropy coding takes, if it can be done."""
    if format != "twr":
        raise InputError(f"entropy coding is for .twr files; .{format} holds bare codes")
    prior = model.require_prior("entropy coding")
    if (count := codebooks or model.default_codebooks) > (most := prior.config.most_codebooks):
        raise InputError(f"the prior codes up to {most} codebooks, not {count}")
    return prior


def encode_file(
    model: Model | ModelFinder,
    source: PathLike,
    target: PathLike,
    *,
    codebooks: int | None = None,
    beam: int = 1,
    entropy: bool = False,
    format: str | None = None,
    raw: RawFormat | None = None,
    channel: int | None = None,
    force: bool = False,
    observer: Observer | None = None,
) -> None:
    """Encode one recording, in constant memory. The output appears whole or not at all.

    Args:
        model: What encodes. For a `.twr` source, a `ModelFinder` avoids loading one.
        source: Audio in any common format, or `-`. The codes of a `.twr` file, or of an
            `.npy`, `.npz` or `.safetensors` array, are taken as they are.
        target: A `.twr`, `.npy`, `.jsonl` or `.parquet` file, or `-`.
        codebooks: Codes a frame. Default: the model's default, or all that a source of codes
            has. For an array, it says which axis is which.
        beam: Paths to search through the codebooks, as in `Model.encode`.
        entropy: Store the same codes in fewer bytes, with the model's prior. For `.twr` only.
        format: Default: by the extension of `target`, and `twr` for a pipe.
        raw: The format of a source that has no header.
        channel: One channel, counted from 1, in place of the mix.
        force: Whether to replace a file that is there.
        observer: Gets progress, and a note for whatever of the source is not coded.

    Raises:
        FileError: A file cannot be read or written, or `target` exists.
        FormatError: `source` holds no audio that can be read.
        InputError: A setting is out of range, or the audio holds NaN.

    Example:
        encode_file(codec.load("mini"), "talk.mp3", "talk.twr", codebooks=8)
    """
    source = Path(source)
    target = Path(target)
    observer = observer or Observer()
    format = code_format(target, format)
    settings = EncodeSettings(codebooks, entropy, raw, channel, beam)
    finder = model if isinstance(model, ModelFinder) else ModelFinder(model)
    check_target(target, source, force)
    with open_input(source) as file:
        if raw is None and (starts_as_twr(file) or starts_as_array(file)):
            copy = Recoding(file, finder, settings)
            header = copy.header
            if isinstance(model, Model):
                finder.for_header(header)  # refuses another model's codes
            prior = None
            if entropy:
                prior = entropy_prior(finder.for_header(header), format, header.codebooks)
            write_codes(target, format, header, copy, copy.samples, source, prior, force=force)
            return

        model = finder.for_audio()
        prior = entropy_prior(model, format, codebooks) if entropy else None
        name = display_name(source)
        with audio_in(file, raw, named_notes(name, observer.note)) as audio:
            work = Encoding(model, audio, settings, source, name, observer)
            write_codes(target, format, work.header, work, work.samples, source, prior, force=force)


class Encoding:
    """A recording on its way through an encoder. Iterate for its codes."""

    def __init__(
        self,
        model: Model,
        audio: AudioSource,
        settings: EncodeSettings,
        source: Path,
        name: str,
        observer: Observer,
    ) -> None:
        rate = audio.sample_rate
        channels = audio.channels if settings.channel is None else 1
        note = named_notes(name, observer.note)
        self._audio = for_coding(audio, note, settings.channel, model.channels)
        self._source = source
        self._observer = observer
        self._samples = 0
        self.encoder = model.encoder(
            settings.codebooks, sample_rate=rate, channels=self._audio.channels, beam=settings.beam
        )
        self.header = Header(
            model=model.stored_name,
            fingerprint=model.fingerprint,
            codebooks=self.encoder.codebooks,
            sample_rate=rate,
            channels=channels,
            model_sample_rate=model.sample_rate,
            frame_samples=model.frame_samples,
            delay_samples=model.delay_samples,
            code_bits=model.code_bits,
        )
        if channels != self._audio.channels:
            observer.note(f"{channels} channels are mixed down to mono for {model.name}")
        if rate > model.sample_rate:
            observer.note(f"{model.name} keeps no sound above {model.sample_rate / 2000:g} kHz")

    def __iter__(self) -> Iterator[Codes]:
        yield from map(self.encoder.push, self.blocks())
        yield self.encoder.flush()

    def blocks(self) -> Iterator[Floats]:
        """The audio for `encoder`, for a caller that steps several encoders together."""
        rate = self._audio.sample_rate
        total_seconds = self._audio.samples and self._audio.samples / rate
        for block in self._audio.blocks:
            yield block
            self._samples += len(block)
            self._observer.progress(self._source, self._samples / rate, total_seconds)

    def samples(self) -> int:
        return self._samples


class Recoding:
    """The first codebooks of a `.twr` file, or an array's codes. Iterate for them."""

    def __init__(
        self, file: io.BufferedReader, finder: ModelFinder, settings: EncodeSettings
    ) -> None:
        if settings.channel is not None:
            raise InputError("holds codes, which have no channels to choose from")
        if settings.beam != 1:
            raise InputError("holds codes, which are only copied; a beam search needs the audio")
        self._file: TwrFile | ArrayFile
        if starts_as_array(file):
            self._file = ArrayFile(file, finder, settings.codebooks)
        else:
            self._file = TwrFile(file, finder)
        count = held = self._file.header.codebooks
        if settings.codebooks is not None:
            count = check_range(f"it holds {held}, so codebooks", settings.codebooks, 1, held)
        self.header = replace(self._file.header, codebooks=count, prior_fingerprint=None)

    def __iter__(self) -> Iterator[Codes]:
        return (codes[:, : self.header.codebooks] for codes in self._file)

    def samples(self) -> int:
        return self._file.samples
