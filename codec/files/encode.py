"""One recording to one file of codes."""

import io
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np

from ..arrays import Codes, Floats, check_range
from ..audio.bitrates import parse_bitrate
from ..audio.raw import RawFormat
from ..audio.reading import audio_in, for_coding, named_notes
from ..audio.source import AudioSource, Note
from ..audio.tags import chapters_in, named
from ..bitstream.twr import Header
from ..errors import InputError
from ..model import Model
from ..prior.exact import Prior
from ..system.paths import PathLike, check_target, display_name, extension, open_input, open_output
from .budget import BEAM, Budget
from .formats.array_file import ArrayFile, is_array, starts_as_array
from .formats.code_files import code_format, joined, write_codes
from .formats.twr_blocks import check_count
from .formats.twr_file import TwrFile, is_twr, starts_as_twr
from .model_lookup import ModelFinder
from .observer import Observer

AudioReader = Callable[
    [io.BufferedReader, RawFormat | None, Note], AbstractContextManager[AudioSource]
]

_PROGRESS_FRAMES = 125


@dataclass(frozen=True)
class EncodeSettings:
    """What decides a recording's codes, beside the model. `encode_file` describes the fields."""

    codebooks: int | None = None
    entropy: bool = False
    raw: RawFormat | None = None
    channel: int | None = None
    beam: int = 1
    max_bytes: int | None = None

    def check(self, model: Model, format: str) -> None:
        """Refuse, before any work, what `model` cannot do."""
        self.check_format(format)
        model.encoder(self.codebooks, beam=self.beam)
        if self.entropy:
            entropy_prior(model, format, self.codebooks)

    def check_format(self, format: str) -> None:
        if self.max_bytes is not None:
            check_range("the most bytes", self.max_bytes, 1, 1 << 40)
            if format != "twr":
                raise InputError(f"only a .twr file can be fitted to a size, not .{format}")


def codebooks_for_bitrate(model: Model | Header, bitrate: str | float) -> int:
    """The codebook count that gives exactly `bitrate`, with a model or within a `.twr` file.

    Raises:
        InputError: No count does. The message lists the bitrates that there are.

    Example:
        codebooks_for_bitrate(model, "1.5kbps")  # also 1500 or "1.5k"
    """
    counts = {model.bitrate(count): count for count in range(1, model.codebooks + 1)}
    wanted = parse_bitrate(bitrate)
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
    max_bytes: int | None = None,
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
        max_bytes: Write the best `.twr` file that fits in so many, with no tags. It chooses the
            entropy coding and the beam, and up to `codebooks`.
        format: Default: by the extension of `target`, and `twr` for a pipe.
        raw: The format of a source that has no header.
        channel: One channel, counted from 1, in place of the mix.
        force: Whether to replace a file that is there.
        observer: Gets progress, and a note for whatever of the source is not coded.

    Raises:
        FileError: A file cannot be read or written, or `target` exists.
        FormatError: `source` holds no audio that can be read.
        InputError: A setting is out of range, the audio holds NaN, or nothing fits `max_bytes`.

    Example:
        encode_file(codec.load("mini"), "talk.mp3", "talk.twr", codebooks=8)
    """
    source = Path(source)
    target = Path(target)
    observer = observer or Observer()
    format = code_format(target, format)
    settings = EncodeSettings(codebooks, entropy, raw, channel, beam, max_bytes)
    settings.check_format(format)
    finder = model if isinstance(model, ModelFinder) else ModelFinder(model)
    check_target(target, source, force)
    with (
        open_input(source) as file,
        open_source(model, file, settings, source, display_name(source), observer) as codes,
    ):
        header, is_copy = codes.header, isinstance(codes, Recoding)
        note_tags_left_out(codes, format, settings, display_name(source), observer)
        if max_bytes:
            coder = finder.for_header(header) if is_copy else finder.for_audio()
            data = fitted(coder, codes, settings, source, observer)
            with open_output(target, replace=force) as output:
                output.write(data)
            return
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


def fitted(
    model: Model,
    work: "Encoding | Recoding",
    settings: EncodeSettings,
    source: Path,
    observer: Observer,
) -> bytes:
    """The best `.twr` file within `settings.max_bytes`."""

    def budget() -> Budget:
        seconds = work.samples() / work.header.sample_rate
        on_step = partial(observer.progress, source, seconds, seconds)
        return Budget(model, work.header, work.samples(), settings.max_bytes or 0, on_step)

    if isinstance(work, Recoding):
        codes = joined(work, work.header.codebooks).astype(np.int64)
        return budget().fit_codes(codes)
    pieces = [*map(work.encoder.push_latent, work.blocks()), work.encoder.flush_latent()]
    return budget().fit_latent(
        np.concatenate(pieces), BEAM if settings.beam == 1 else settings.beam
    )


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
        self.other_tags = audio.metadata.others
        codebooks = settings.codebooks
        if settings.max_bytes and codebooks is None:
            codebooks = model.codebooks
        self.encoder = model.encoder(
            codebooks, sample_rate=rate, channels=self._audio.channels, beam=settings.beam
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
            tags=audio.metadata.tags,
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

    other_tags: tuple[str, ...] = ()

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
        self._wanted = settings.codebooks

    def __iter__(self) -> Iterator[Codes]:
        return (
            check_count(codes[:, : self._wanted], self.header.codebooks) for codes in self._file
        )

    def samples(self) -> int:
        return self._file.samples


def note_tags_left_out(
    work: Encoding | Recoding, format: str, settings: EncodeSettings, name: str, observer: Observer
) -> None:
    """Only for a `.twr` file: nobody looks for a title among tokens."""
    tags = work.header.tags if settings.max_bytes else ()
    names = [*named(tags), *["chapters"] * bool(chapters_in(tags)), *work.other_tags]
    if names and format == "twr":
        observer.note(f"{name}: these tags are left out: {', '.join(names):.200}")
