"""One recording to one file of codes."""

import io
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from ..arrays import Codes, Floats, check_range
from ..audio.raw import RawFormat
from ..audio.reading import audio_in, for_coding, named_notes
from ..audio.source import AudioSource, Note
from ..bitstream.twr import Header
from ..errors import InputError
from ..model import Model
from ..prior.exact import Prior
from ..system.paths import PathLike, check_target, display_name, extension, open_input
from .formats.array_file import ArrayFile, is_array, starts_as_array
from .formats.code_files import code_format, write_codes
from .formats.twr_file import TwrFile, is_twr, starts_as_twr
from .model_lookup import ModelFinder
from .observer import Observer

AudioReader = Callable[
    [io.BufferedReader, RawFormat | None, Note], AbstractContextManager[AudioSource]
]

_PROGRESS_FRAMES = 125
_BITRATE = re.compile(r"(\d+\.?\d*|\.\d+) *(k?)(bps|b/s|bits?(/s)?|b)?")


@dataclass(frozen=True)
class EncodeSettings:
    """What decides a recording's codes, beside the model. `encode_file` describes the fields."""

    codebooks: int | None = None
    entropy: bool = False
    raw: RawFormat | None = None
    channel: int | None = None
    beam: int = 1

    def check(self, model: Model, format: str) -> None:
        """Refuse, before any work, what `model` cannot do."""
        model.encoder(self.codebooks, beam=self.beam)
        if self.entropy:
            entropy_prior(model, format, self.codebooks)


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
    with (
        open_input(source) as file,
        open_source(model, file, settings, source, display_name(source), observer) as codes,
    ):
        header, is_copy = codes.header, isinstance(codes, Recoding)
        prior = None
        if entropy:
            coder = finder.for_header(header) if is_copy else finder.for_audio()
            prior = entropy_prior(coder, format, header.codebooks)
        pieces = with_progress(codes, header, source, observer) if is_copy else codes
        write_codes(target, format, header, pieces, codes.samples, source, prior, force=force)


@contextmanager
def open_source(
    model: Model | ModelFinder,
    file: io.BufferedReader,
    settings: EncodeSettings,
    source: Path,
    name: str,
    observer: Observer,
    read_audio: AudioReader = audio_in,
) -> Iterator["Encoding | Recoding"]:
    """The codes of whatever `file` holds: audio is encoded, and codes are taken as they are.

    `source` is for progress, and `name` for notes.
    """
    finder = model if isinstance(model, ModelFinder) else ModelFinder(model)
    if settings.raw is None and (starts_as_twr(file) or starts_as_array(file)):
        copy = Recoding(file, finder, settings)
        if isinstance(model, Model):
            finder.for_header(copy.header)  # refuses another model's codes
        yield copy
        return
    encoding_model = finder.for_audio()
    with read_audio(file, settings.raw, named_notes(name, observer.note)) as audio:
        yield Encoding(encoding_model, audio, settings, source, name, observer)


def model_for(finder: ModelFinder, source: Path, settings: EncodeSettings) -> Model:
    """The model whose codes `source` holds; or for anything else, the one that encodes."""
    if settings.raw or extension(source) == "zip" or not (is_twr(source) or is_array(source)):
        return finder.for_audio()
    with open_input(source) as file:
        return finder.for_header(Recoding(file, finder, settings).header)


def with_progress(
    pieces: Iterable[Codes], header: Header, source: Path, observer: Observer
) -> Iterator[Codes]:
    """For entropy coding and decoding, which are slow: `observer` can stop them between blocks."""
    frames = 0
    for piece in pieces:
        for at in range(0, len(piece), _PROGRESS_FRAMES):
            yield (block := piece[at : at + _PROGRESS_FRAMES])
            observer.progress(source, header.seconds(frames := frames + len(block)), None)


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
