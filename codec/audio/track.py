"""From a compressed track's packets to frames, with what is missing accounted for."""

import math
from collections.abc import Iterator

import av
import numpy as np
from av.container import InputContainer

from .source import Note, cut_short, joined_on
from .timeline import Timeline

_UNTIMED_FORMATS = ("mp3", "aac", "ac3", "eac3")  # bare frames, whose times FFmpeg only counts
_CHECKSUMMED_CODECS = ("flac", "wavpack", "ape", "tta")
_AMR_PAUSES = {"amr_nb": (8, 9, 10, 11, 15), "amr_wb": (9, 15)}  # frame types with no speech
_TAGS = (b"ID3", b"TAG", b"APETAGEX", b"LYRICSBEGIN")
_TAG_BYTES = 2048
_LENGTH_SLACK_SECONDS = 0.15  # codecs' delays and padding, which stated lengths count unevenly


class Track:
    """One audio stream of a container, decoded past any damage."""

    def __init__(self, container: InputContainer, stream: av.AudioStream, note: Note) -> None:
        self._container = container
        self._stream = stream
        self._note = note
        self._format = container.format.name
        self._timeline = Timeline(note)
        self._frame_bytes = 0
        if stream.codec_context.name in _CHECKSUMMED_CODECS:  # FFmpeg ignores them by default
            stream.codec_context.options = {"err_detect": "crccheck+explode"}

    @property
    def stated_seconds(self) -> float | None:
        """The track's length, where the file states one and FFmpeg has not merely estimated it."""
        stream = self._stream
        seconds = float((stream.duration or 0) * (stream.time_base or 0))
        if self._format == "mp3":
            # Only a Xing header sets a start time, and only it can claim more bytes than there are.
            stated_bytes = seconds * (stream.bit_rate or 0) / 8
            return (
                seconds if stream.start_time and stated_bytes > 1.02 * self._frame_bytes else None
            )
        if self._format.startswith(("flac", "mov", "wv")):
            return seconds
        if self._format.startswith("matroska"):
            start = float((stream.start_time or 0) * (stream.time_base or 0))
            end = _clock_seconds(stream.metadata.get("DURATION", ""))
            if end is None and len(self._container.streams) == 1 and self._container.duration:
                end = self._container.duration / av.time_base
            return end and end - start
        return None

    def seek(self, seconds: float) -> int:
        """Go to a sample shortly before `seconds`, and return it. Only FLAC seeks exactly.

        Raises:
            av.FFmpegError: FFmpeg lost its place, as it does in some short files. Open it again.
        """
        if self._format != "flac" or not 0 < seconds < (self.stated_seconds or 0):
            return 0
        rate = self._stream.codec_context.sample_rate
        self._container.seek(int(seconds * rate), stream=self._stream)
        sample = next(self._container.demux(self._stream)).pts or 0
        sample = sample if sample <= seconds * rate else 0
        self._container.seek(sample, stream=self._stream)
        self._timeline = Timeline(self._note, sample / rate)
        self._timeline.origin = 0
        return sample

    def frames(self) -> Iterator[av.AudioFrame | float]:
        """Decoded frames, and between them the seconds of silence that keep them in time."""
        timeline = self._timeline
        is_timed = self._format not in _UNTIMED_FORMATS
        try:
            for frame in self._timed_frames() if is_timed else self._untimed_frames():
                time = frame.time if is_timed else None
                if gap := timeline.silence_before(time, frame.samples / frame.sample_rate):
                    yield gap
                yield frame
        except av.error.PatchWelcomeError as error:  # a chain of Ogg files whose format changes
            raise joined_on(timeline.seconds) from error
        except av.FFmpegError:
            self._note(
                f"the file is damaged at {timeline.seconds:.2f} s; all after that is left out"
            )
            return
        if gap := timeline.silence_at_end():
            yield gap
        if (stated := self.stated_seconds or 0) > timeline.seconds + _LENGTH_SLACK_SECONDS:
            self._note(cut_short(stated, timeline.seconds))

    def _timed_frames(self) -> Iterator[av.AudioFrame]:
        pauses = _AMR_PAUSES.get(self._stream.codec_context.codec.canonical_name, ())
        for packet in self._container.demux(self._stream):
            if pauses and packet.size and bytes(packet)[0] >> 3 & 15 in pauses:
                yield self._silence(packet)
                continue
            try:
                yield from self._stream.decode(packet)
            except av.FFmpegError:
                unit = float(packet.time_base or 0)
                time = None if packet.pts is None else packet.pts * unit
                self._timeline.damage(time, (packet.duration or 0) * unit)

    def _silence(self, packet: "av.Packet[av.AudioStream]") -> av.AudioFrame:
        """For a pause, in which a phone sends no speech and FFmpeg decodes nothing."""
        rate = self._stream.codec_context.sample_rate
        silence = np.zeros((1, rate // 50), np.float32)  # AMR's frames are 20 ms
        frame = av.AudioFrame.from_ndarray(silence, "fltp", "mono")
        frame.sample_rate = rate
        frame.time_base = packet.time_base
        frame.pts = packet.pts
        return frame

    def _untimed_frames(self) -> Iterator[av.AudioFrame]:
        """With no timestamps, a loss is measured in bytes, at the bitrate so far."""
        good_bytes = 0
        good_seconds = 0.0
        end = None  # of the bytes that are accounted for
        for packet in self._container.demux(self._stream):
            position = packet.pos or 0
            if packet.size and end is not None and position < end:
                continue  # a tag's picture, which only looks like frames
            lost = position - end if packet.size and end is not None else 0
            end = position + packet.size if packet.size else end or 0
            self._frame_bytes += lost + packet.size
            try:
                frames = self._stream.decode(packet)
            except av.FFmpegError:
                frames = []
                data = bytes(packet)
                if data.startswith(_TAGS) or not any(data):
                    end = max(end, position + _id3_end(data))
                else:
                    lost += packet.size
            if lost:
                self._timeline.damage(None, lost * good_seconds / max(good_bytes, 1))
            good_bytes += packet.size if frames else 0
            good_seconds += sum(frame.samples / frame.sample_rate for frame in frames)
            yield from frames
        # The ADTS reader passes over junk without a trace, except in the count of bytes.
        unread = (self._container.size or 0) - (end or 0)
        if self._format == "aac" and unread > _TAG_BYTES:
            seconds = unread * good_seconds / max(good_bytes, 1)
            self._note(f"{unread} damaged bytes (about {seconds:.2f} s) are left out")


def _id3_end(data: bytes) -> int:
    """Where an ID3v2 tag that starts in `data` ends. Its size has seven bits a byte."""
    at = data.find(b"ID3")
    size = sum((byte & 0x7F) << 7 * n for n, byte in enumerate(data[at + 6 : at + 10][::-1]))
    return at + 10 + size if at >= 0 else 0


def _clock_seconds(text: str) -> float | None:
    try:
        hours, minutes, seconds = map(float, text.split(":"))
    except ValueError:
        return None
    total = 3600 * hours + 60 * minutes + seconds
    return total if math.isfinite(total) else None
