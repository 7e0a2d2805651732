"""Takes rows through the encoder to a sink: in order, a few at a time, and past those that fail."""

import io
from collections.abc import Callable, Generator, Iterator
from contextlib import closing
from dataclasses import replace
from pathlib import Path

from ...errors import TonewireError
from ..observer import Observer
from .batch import Outcome
from .clips import Clip, Row, Span
from .job import Job
from .pool import in_groups, map_in_order
from .scratch import DiskMap
from .segments import can_be_cut, cut_segments
from .sink import DueRow, Sink, Work
from .store import digest

_Queued = tuple[Work, Clip] | DueRow
"""A row follows its clips through the queue, so they are done when it comes out."""


class CorpusRun:
    """Reads all the rows once when made, to count them and refuse a malformed list.

    Rows from a program are not seen ahead.
    """

    def __init__(self, rows: Callable[[], Iterator[Row]], sink: Sink, job: Job) -> None:
        self._rows = rows
        self._sink = sink
        self._job = job
        self._segments = DiskMap[tuple[Span | None, int | None]]()  # by their recording
        self._contents = DiskMap[str]()  # of the recordings that have segments
        self._failures = DiskMap[TonewireError]()
        self._in_flight: dict[str, Work] = {}
        self.size = 0
        for row in rows() if job.inputs else ():
            self.size += 1
            sink.survey(row)
            for clip in filter(can_be_cut, row.clips.values()):
                self._segments.add(clip.recording, (clip.span, clip.channel))

    def outcomes(self) -> Generator[Outcome, None, None]:
        sink = self._sink
        with sink.store.opened(sink.output), closing(self._encoded_rows()) as rows:
            yield from sink.finished(self._due_rows()) or sink.write(rows)

    def _due_rows(self) -> Iterator[DueRow]:
        for number, row in enumerate(self._rows(), 1):
            try:
                clips = {} if row.error else row.clips
                yield DueRow(row, number, {name: self._work(clip) for name, clip in clips.items()})
            except TonewireError as error:
                yield DueRow(replace(row, error=error), number, {})

    def _work(self, clip: Clip) -> Work:
        audio, is_segment = clip.audio, clip.span is not None and clip.span.start is not None
        if not (content := is_segment and self._contents.get(clip.recording)):
            content = digest(clip.source if isinstance(audio, Path) else io.BytesIO(audio))
            if is_segment:
                self._contents.add(clip.recording, content)
        recipe = self._job.recipe(clip, content)
        return Work(recipe, recipe + clip.recording)

    def _encoded_rows(self) -> Generator[DueRow, None, None]:
        """The rows in order, each with all its work done or failed."""
        job = self._job

        def encode(group: list[_Queued], observer: Observer) -> tuple[list[Work], list[DueRow]]:
            due = [item for item in group if not isinstance(item, DueRow)]
            results = job.encode([clip for _, clip in due], observer)
            for (work, _), result in zip(due, results, strict=True):
                work.result = result
            return [work for work, _ in due], [item for item in group if isinstance(item, DueRow)]

        def size_of(item: _Queued) -> int | None:
            return None if isinstance(item, DueRow) else item[1].size_bytes

        groups = in_groups(self._queue(), size_of)
        threads = job.cluster.actors if job.cluster else job.jobs
        with closing(map_in_order(encode, groups, threads, job.observer)) as finished:
            for works, rows in finished:
                if self._sink.keeps_codes:
                    self._sink.store.keep_codes({w.recipe: w.file for w in works if w.file})
                for work in works:
                    del self._in_flight[work.key]
                    if isinstance(work.result, TonewireError):
                        self._failures.add(work.key, work.result)
                yield from rows

    def _queue(self) -> Iterator[_Queued]:
        for due in self._due_rows():
            self._sink.look_up(due)
            for name, work in due.work.items():
                clip = due.row.clips[name]
                if not self._is_due(work):
                    due.work[name] = self._in_flight.get(work.key, work)
                    continue
                if can_be_cut(clip):
                    yield from self._cut_with_siblings(clip, work)
                if self._is_due(work):
                    self._in_flight[work.key] = work
                    yield work, clip
            # Embedded audio need not wait in memory with its row.
            yield replace(due, row=replace(due.row, clips={}))

    def _is_due(self, work: Work) -> bool:
        """Whether it has yet to be queued. If its result is known, it gets that."""
        if work.result or work.key in self._in_flight:
            return False
        if stored := self._sink.store.codes(work.recipe):
            work.result, work.is_from_earlier_run = stored
        else:
            work.result = self._failures.get(work.key)
        return not work.result

    def _cut_with_siblings(self, clip: Clip, own: Work) -> Iterator[_Queued]:
        """Queue all the segments of a recording that has several. Later rows find theirs done."""
        segments = set(self._segments.pop(clip.recording))
        if len(segments) < 2:
            return
        siblings = [replace(clip, span=span, channel=channel) for span, channel in segments]
        siblings.sort(key=lambda c: (c.span and (c.span.start, c.span.length), c.channel or 0))
        works = {work.recipe: (work, each) for each in siblings for work in [self._work(each)]}
        works[own.recipe] = (own, clip)
        due = [(work, each) for work, each in works.values() if self._is_due(work)]
        note = self._job.observer.note
        cut = cut_segments([each for _, each in due], self._job.settings.raw, note)
        for (work, _), result in zip(due, cut, strict=True):
            if isinstance(result, Clip):
                self._in_flight[work.key] = work
                yield work, result
            else:
                self._failures.add(work.key, result)
