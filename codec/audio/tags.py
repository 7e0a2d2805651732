"""A recording's title, artist, album and chapters, under the names of Vorbis comments."""

import re
from collections.abc import Iterable
from typing import TYPE_CHECKING, BinaryIO, NamedTuple

if TYPE_CHECKING:
    from av.container import InputContainer

Tags = tuple[tuple[str, str], ...]
"""(name, text). A chapter is two: `CHAPTER001` with its start, and `CHAPTER001NAME`."""

NAMES = ("title", "artist", "album")

_CHAPTER = re.compile(r"CHAPTER\d+")
_CLOCK = re.compile(r"(\d{1,9}):(\d\d):(\d\d)\.(\d{3})")
# What programs write of themselves and of the file's layout, which nobody would miss.
_TECHNICAL = re.compile(
    r"encode.*|.*_brands?|minor_version|creation_time|handler_name|vendor_id|language|duration"
    r"|itun.*|_statistics.*|bps.*|number_of_.*|id3v2_priv.*|software|tlen|waveformat.*"
)


class Chapter(NamedTuple):
    start_ms: int
    title: str


class Metadata(NamedTuple):
    tags: Tags = ()
    others: tuple[str, ...] = ()
    """What else the file holds, such as a cover."""


def clock(milliseconds: int) -> str:
    seconds, rest = divmod(milliseconds, 1000)
    return f"{seconds // 3600:02}:{seconds // 60 % 60:02}:{seconds % 60:02}.{rest:03}"


def named(tags: Tags) -> dict[str, str]:
    return {name: text for name, text in tags if name in NAMES}


def chapters_in(tags: Tags) -> list[Chapter]:
    texts = dict(tags)
    chapters = []
    for name, text in texts.items():
        if _CHAPTER.fullmatch(name) and (time := _CLOCK.fullmatch(text)):
            hours, minutes, seconds, milliseconds = map(int, time.groups())
            start_ms = 1000 * (3600 * hours + 60 * minutes + seconds) + milliseconds
            chapters.append(Chapter(start_ms, texts.get(f"{name}NAME", "")))
    return sorted(chapters)


def with_chapters(tags: Tags, chapters: Iterable[Chapter]) -> Tags:
    """The named tags, and those chapters in place of any others."""
    pairs = list(named(tags).items())
    for number, (start_ms, title) in enumerate(chapters, 1):
        pairs += [(f"CHAPTER{number:03}", clock(start_ms)), (f"CHAPTER{number:03}NAME", title)]
    return tuple(pairs)


def excerpt_tags(tags: Tags, start: float, duration: float | None) -> Tags:
    """With the chapters that an excerpt touches, timed from its start."""
    moved = [Chapter(at - round(1000 * start), title) for at, title in chapters_in(tags)]
    begun = [Chapter(0, title) for at, title in moved if at <= 0][-1:]
    later = [
        c for c in moved if c.start_ms > 0 and (duration is None or c.start_ms < 1000 * duration)
    ]
    return with_chapters(tags, begun + later)


def metadata_of(container: "InputContainer") -> Metadata:
    """Ogg keeps its tags on the audio track, where other formats keep that track's own name."""
    from av.stream import Disposition

    found = dict(container.metadata)
    if container.format.name == "ogg" and container.streams.audio:
        found |= container.streams.audio[0].metadata
    texts = {name.lower(): text for name, text in found.items() if text}
    if "artist" not in texts and "author" in texts:  # AIFF's word
        texts["artist"] = texts.pop("author")
    chapters = [
        Chapter(
            max(round(1000 * chapter["start"] * (chapter["time_base"] or 0)), 0),
            chapter["metadata"].get("title", ""),
        )
        for chapter in (container.chapters() if hasattr(container, "chapters") else ())  # PyAV 16
    ]
    others = sorted(name for name in texts if name not in NAMES and not _TECHNICAL.fullmatch(name))
    if any(stream.disposition & Disposition.attached_pic for stream in container.streams.video):
        others.insert(0, "cover")
    tags = tuple((name, texts[name]) for name in NAMES if name in texts)
    return Metadata(with_chapters(tags, sorted(chapters)), tuple(others))


def copy_with_tags(
    source: BinaryIO, target: BinaryIO, container: str, tags: Tags, end_ms: int
) -> None:
    """Copy a compressed file's packets as they are. `container` is FFmpeg's name for its format."""
    from fractions import Fraction

    import av

    source.seek(0)
    with av.open(source, "r", container) as old, av.open(target, "w", container) as new:
        stream = new.add_stream_from_template(old.streams.audio[0])
        if container != "mp3":
            (stream if container == "ogg" else new).metadata.update(tags)
        else:
            new.metadata.update(named(tags))
            chapters = chapters_in(tags)
            ends = [chapter.start_ms for chapter in chapters[1:]] + [end_ms]
            new.set_chapters(
                [
                    {
                        "id": number,
                        "start": start_ms,
                        "end": max(ends[number], start_ms),
                        "time_base": Fraction(1, 1000),
                        "metadata": {"title": title},
                    }
                    for number, (start_ms, title) in enumerate(chapters)
                ]
            )
        for packet in old.demux(audio=0):
            if packet.size:
                packet.stream = stream
                new.mux(packet)
