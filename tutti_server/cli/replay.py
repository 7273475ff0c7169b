"""`tutti replay`, and the core and the flags that it shares with the other client commands."""

import asyncio
import io
import math
import sys
from collections import deque
from collections.abc import Sequence
from contextlib import aclosing
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

import typer

import tutti
from tutti.audio import AudioFile
from tutti.connection import DEFAULT_URL
from tutti.formats import Format
from tutti.threads import DaemonThread
from tutti_server.cli.output import STDIN, Screen, Target, Transcript, plan

#: Files at once. At full speed a few keep the batches full; at real pace each stands for a caller.
FULL_SPEED_FILES = 8
PACED_FILES = 100

Files = Annotated[list[str], typer.Argument(metavar="FILE...", help="Audio or video files; - is stdin.")]
Url = Annotated[str, typer.Option(help="The server.")]
ApiKey = Annotated[str | None, typer.Option(help="By default, TUTTI_API_KEY.")]
FormatFlag = Annotated[
    Format, typer.Option("--format", case_sensitive=False, help="How results are written.")
]
Output = Annotated[Path | None, typer.Option(metavar="FOLDER", help="Write each file's results here.")]
Language = Annotated[str | None, typer.Option(help="A code such as en; by default it is detected.")]
Hints = Annotated[list[str] | None, typer.Option("--hint", help="A word or phrase to favour; repeatable.")]
SplitChannels = Annotated[bool, typer.Option("--split-channels", help="Transcribe each channel by itself.")]
PartialMs = Annotated[int | None, typer.Option(help="The gap between partials; 0 turns them off.")]
EndpointMs = Annotated[int | None, typer.Option(help="The pause that ends a segment.")]


def replay(
    files: Files,
    url: Url = DEFAULT_URL,
    speed: Annotated[
        str, typer.Option(metavar="1|max|N", help="Real pace, full speed, or N times real.")
    ] = "1",
    format: FormatFlag = Format.TEXT,
    output: Output = None,
    language: Language = None,
    hint: Hints = None,
    split_channels: SplitChannels = False,
    partial_ms: PartialMs = None,
    endpoint_ms: EndpointMs = None,
    api_key: ApiKey = None,
) -> None:
    """Stream files to a server, as if they were spoken now."""
    options = {
        "speed": _speed(speed),
        "language": language,
        "hint": hint,
        "split_channels": split_channels,
        "partial_ms": partial_ms,
        "endpoint_ms": endpoint_ms,
        "api_key": api_key,
    }
    screen = Screen()
    screen.run(Player(url, options, screen).play([Recording(each) for each in plan(files, format, output)]))


def _speed(text: str) -> float | None:
    if text.strip().lower() == "max":
        return None
    try:
        speed = float(text.lower().removesuffix("x"))
    except ValueError:
        speed = 0
    if not 0 < speed < math.inf:
        raise tutti.OptionError(f"--speed {text!r} is not valid; use 1, max, or a number above 0")
    return speed


@dataclass
class Recording:
    """A file to play. Once opened it stays open until its turn, since a pipe can be read only once."""

    target: Target
    audio: AudioFile | None = None

    def open(self, split_channels: bool) -> AudioFile:
        """Raises AudioError."""
        source = _stdin() if self.target.source == STDIN and not self.audio else self.target.source
        self.audio = self.audio or AudioFile(source, split_channels=split_channels)
        return self.audio

    def close(self) -> None:
        if self.audio:
            self.audio.close()
        self.audio = None


def _stdin() -> io.FileIO:
    if not sys.stdin or sys.stdin.isatty():
        raise tutti.AudioError("stdin: nothing is piped in; pipe a file in, or name one")
    # Unbuffered: Python aborts at exit if a thread is waiting inside sys.stdin's buffer.
    stdin = io.FileIO(0, closefd=False)
    stdin.name = "stdin"
    return stdin


class Player:
    """Plays recordings side by side. One that fails is reported, and the rest go on."""

    def __init__(self, url: str, options: dict[str, Any], screen: Screen) -> None:
        self._url, self._options, self._screen = url, options, screen
        self._any_begun = False

    async def play(self, recordings: Sequence[Recording]) -> None:
        waiting = deque(recordings)
        playing: dict[asyncio.Task[None], Recording] = {}
        most = PACED_FILES if self._options.get("speed") else FULL_SPEED_FILES
        try:
            while waiting or playing:
                while waiting and len(playing) < most:
                    recording = waiting.popleft()
                    playing[asyncio.create_task(self._play(recording))] = recording
                done, _ = await asyncio.wait(playing, return_when=asyncio.FIRST_COMPLETED)
                for task in done:
                    recording = playing.pop(task)
                    try:
                        task.result()
                    except tutti.TuttiError as error:
                        if isinstance(error, tutti.BusyError) and (playing or (waiting and most > 1)):
                            most = max(1, len(playing))
                            waiting.appendleft(recording)
                            self._screen.note(f"{recording.target.source} waits: the server has no room")
                        else:
                            self._report(recording, error, alone=len(recordings) == 1)
        finally:
            for task in playing:
                task.cancel()
            await asyncio.gather(*playing, return_exceptions=True)

    def _report(self, recording: Recording, error: tutti.TuttiError, *, alone: bool) -> None:
        # A thread may still be reading it, so it is let go of rather than closed.
        recording.audio = None
        if isinstance(error, tutti.AudioError):
            self._screen.fail(str(error))
        elif alone or not self._any_begun:
            # No server, a wrong key or a bad option would fail every file alike.
            raise error
        else:
            self._screen.fail(f"{recording.target.source}: {error}")

    async def _play(self, recording: Recording) -> None:
        with DaemonThread("tutti-audio") as thread:
            audio = await thread.call(lambda: recording.open(self._options["split_channels"]))
        shape: dict[str, Any] = {"sample_rate": audio.sample_rate, "channels": audio.channels}
        async with aclosing(tutti.stream(audio, self._url, **shape, **self._options)) as events:
            await anext(events)
            self._any_begun = True
            bytes_per_second = 2 * audio.sample_rate * audio.channels
            with Transcript(recording.target, self._screen, audio.duration_s, bytes_per_second) as transcript:
                async for event in events:
                    transcript.take(event)
        recording.close()
        if audio.warning:
            self._screen.note(audio.warning)
