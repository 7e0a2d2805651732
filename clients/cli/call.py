"""`call`."""

import itertools
import os
import queue
import sys
import threading
import time
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import numpy as np
from typer import Argument, Option

from ...codec.arrays import Floats
from ...codec.audio.reading import open_audio
from ...codec.audio.writing import audio_format, write_audio
from ...codec.system.paths import PIPE
from ...codec.wire import Member
from ...codec.wire.settings import LINE_KBIT, Transport
from . import options
from .console import say
from .live import note
from .live_options import (
    EchoOptions,
    LocalModelOptions,
    ServerOptions,
    check_recording,
    end_on_stop,
    stop_on_signal,
)
from .live_reports import LiveLine, announce, code_bitrate, line_words, network_line, tell, watching

if TYPE_CHECKING:
    from ..live.call import CallEnd
    from ..live.mixer import Player

_BACKLOG_SECONDS = 0.5  # speech that a slow machine has held for longer is dropped


def call(
    name: Annotated[str, Argument(help="The call. All who give this name meet in it.")],
    person: Annotated[str, Option("--as", help="The name that the others see.")] = "",
    codebooks: options.Codebooks = None,
    line: Annotated[
        float | None,
        Option(
            metavar="KBIT",
            min=LINE_KBIT[0],
            help="The line's IP kbit/s each way. Default: find out.",
        ),
    ] = None,
    transport: Annotated[
        Transport, Option(help="auto takes UDP where it gets through, and else the websocket.")
    ] = "auto",
    input_file: Annotated[
        Path | None, Option("--input", help="Say this recording, in place of the microphone.")
    ] = None,
    mic: Annotated[bool, Option(help="Talk. With --no-mic, only listen.")] = True,
    input_device: options.AudioDevice = None,
    output_device: options.AudioDevice = None,
    playback: options.Playback = True,
    buffer_ms: options.BufferMs = 40,
    seconds: options.Seconds = None,
    save_audio: Annotated[
        Path | None, Option("--save-audio", "--output", "-o", help="Keep what you hear here.")
    ] = None,
    record: Annotated[
        Path | None,
        Option(metavar="FOLDER", help="Keep a .twr file of each talker here. The others are told."),
    ] = None,
    reconnect: options.Reconnect = 30,
    force: options.Force = False,
    *,
    server: ServerOptions,
    local: LocalModelOptions,
    echo: EchoOptions,
) -> None:
    """Talk with up to seven others. Only codes cross the network."""
    from ..live.call import CallEnd
    from ..live.devices import Microphone, Speaker
    from ..live.mixer import SilentPlayer
    from ..live.recording import CallRecording, check_folder

    if save_audio:
        audio_format(save_audio)
        check_recording(save_audio, force, input_file)
    if record:
        check_folder(record, force)
    settings = {"name": person, "codebooks": codebooks, "transport": transport, "line": line}
    client = server.client(
        None, reconnect, mode="call", room=name, recording=bool(record), **settings
    )
    stop = threading.Event()
    began = time.monotonic()
    with ExitStack() as stack:
        ready = stack.enter_context(client).ready
        model = local.load(ready)
        speaker = None
        if playback:
            with _unless_missing("loudspeaker", is_optional=bool(record and not output_device)):
                speaker = Speaker(output_device, model.sample_rate, buffer_ms, "live")
        player = speaker or SilentPlayer(model.sample_rate, model.channels, buffer_ms, "live")
        stack.enter_context(closing(player.stream))
        voice, hint = None, ""
        if input_file and not ready.listen_only:
            voice = _file_voice(stack, input_file, stop)
        elif mic and not ready.listen_only:
            with _unless_missing("microphone", is_optional=bool(record and not input_device)):
                microphone = Microphone(input_device, _BACKLOG_SECONDS)
                stack.enter_context(closing(microphone.stream))
                hint = echo.apply(microphone, speaker)
                voice = microphone.chunks(stop, None), microphone.sample_rate, microphone.channels
        if not voice and not ready.listen_only:
            client.set_muted(True)
        recording = None
        if record:
            recording = stack.enter_context(closing(CallRecording(record, name, model, _tell_file)))
        end = CallEnd(client, model, player, recording)

        with ThreadPoolExecutor(2) as pool, ExitStack() as running:
            running.callback(stop.set)
            jobs = [pool.submit(end.talk, *voice)] if voice else []
            if save_audio:
                mix = (_tapped(player, running), player.sample_rate, player.channels)
                jobs.append(pool.submit(write_audio, save_audio, *mix, force=force))
            for job in jobs:
                job.add_done_callback(lambda job: stop.set() if job.exception() else None)
            stop_on_signal(stop)
            end_on_stop(client, stop, seconds)
            can_mute = voice is not None and input_file != PIPE and sys.stdin.isatty()
            if can_mute:
                threading.Thread(target=_mute_on_enter, args=(end,), daemon=True).start()
            keys = "Enter mutes, Ctrl-C leaves" if can_mute else "Ctrl-C leaves"
            named = f" as {ready.name}" if ready.name else ""
            say(f"{hint}In the call {name}{named} through {ready.model}; {keys}.")
            live_line = LiveLine(client)  # drawn by the clock, since a silent call has no events
            running.enter_context(watching(client, stop, lambda: live_line.show(_people(end))))
            player.start()
            _follow(end)
            last_line = line_words(client)
        for job in jobs:
            job.result()
    heard = end.frames_heard * ready.frame_seconds
    announce(f"heard     {heard:.2f} s, {player.underruns} underruns")
    if dropped := end.dropped_frames * ready.frame_seconds:
        say(f"dropped   {dropped:.2f} s of speech that was too late")
    say(f"bitrate   {code_bitrate(ready):.0f} bit/s of codes, at most")
    say(network_line(client, time.monotonic() - began))
    if last_line:
        say(f"line      {last_line}")


@contextmanager
def _unless_missing(device: str, is_optional: bool) -> Iterator[None]:
    """A recorder may run on a machine with no sound devices."""
    from ..live.devices import DeviceError

    try:
        yield
    except DeviceError:
        if not is_optional:
            raise
        say(f"no {device} can be opened; recording without one")


def _tell_file(talker: Member, path: Path) -> None:
    announce(f"recording {talker.label} in {path}")


def _file_voice(
    stack: ExitStack, file: Path, stop: threading.Event
) -> tuple[Iterable[Floats], int, int]:
    """Live chunks until `stop` is set, their sample rate, and their channels."""
    from ..live.relay import paced

    source = stack.enter_context(open_audio(file, on_note=note, keep_channels=2))
    chunks = paced(source.blocks, source.sample_rate)
    chunks = itertools.takewhile(lambda _: not stop.is_set(), chunks)
    return chunks, source.sample_rate, source.channels


def _tapped(player: "Player", until: ExitStack) -> Iterator[Floats]:
    """What a player plays until that stack is closed, however it is."""
    blocks = queue.SimpleQueue[Floats]()
    player.tap = blocks.put
    until.callback(blocks.put, np.empty(0, np.float32))
    return itertools.takewhile(len, (blocks.get() for _ in itertools.count()))


def _follow(end: "CallEnd") -> None:
    """Run the call, saying who comes and goes."""
    known: dict[int, Member] = {}
    for event in end:
        tell(event)
        if isinstance(event, Member):
            for change in _changes(known.get(event.id), event):
                announce(change)
        known = dict(end.members)


def _changes(before: Member | None, member: Member) -> Iterator[str]:
    label = member.label
    if not member.present:
        yield f"{label} left"
    elif before is None:
        yield f"{label} is here{_silence(member)}"
        if member.recording:
            yield "this call is being recorded"
    else:
        if member.name != before.name:
            yield f"{before.label} is now {label}"
        if member.muted != before.muted and not member.listen_only:
            yield f"{label} {'muted' if member.muted else 'unmuted'}"


def _people(end: "CallEnd") -> str:
    people = ", ".join(
        member.label + (_silence(member) or "*" * (member.id in end.speaking))
        for member in list(end.members.values())
    )
    return "you are muted; " * end.muted.is_set() + (people or "nobody else is here")


def _silence(member: Member) -> str:
    if member.listen_only:
        return " (listening)"
    return " (muted)" if member.muted else ""


def _mute_on_enter(end: "CallEnd") -> None:
    while os.read(sys.stdin.fileno(), 1024):  # `sys.stdin` would hold its lock at exit
        if end.muted.is_set():
            end.muted.clear()
        else:
            end.muted.set()
        announce("you are muted" if end.muted.is_set() else "you are unmuted")
