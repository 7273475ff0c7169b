"""Streams a command's files to a server, side by side, and sums up how they went."""

import asyncio
import io
import os
import sys
import time
from collections import Counter, deque
from contextlib import aclosing
from dataclasses import dataclass
from typing import Any

import tutti
from tutti.audio import AudioFile
from tutti.threads import DaemonThread
from tutti_server.cli.flags import Chosen, OutputFlags, check_channel_names
from tutti_server.cli.screen import Screen, clock
from tutti_server.cli.targets import STDIN, Target, find, plan
from tutti_server.cli.transcript import Transcript
from tutti_server.session.options import FILE_ENDPOINT_MS

#: Files at once. At full speed a few keep the batches full; at real pace each stands for a caller.
FULL_SPEED_FILES = 8
PACED_FILES = 100


@dataclass
class Recording:
    """A file to play. Once opened it stays open until its turn, since a pipe can be read only once."""

    target: Target
    audio: AudioFile | None = None

    def open(self, channels: Chosen) -> AudioFile:
        """Raises AudioError."""
        source = _stdin() if self.target.source == STDIN and not self.audio else self.target.source
        self.audio = self.audio or AudioFile(source, **channels)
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
    """A file that fails is reported, and the rest go on. Raises TuttiError."""

    def __init__(
        self, files: list[str], output: OutputFlags, channels: Chosen, names: list[str] | None, screen: Screen
    ) -> None:
        self._names = check_channel_names(names)
        self._channels = channels | ({"split_channels": True} if names else {})
        if output.skip_done and not output.output:
            raise tutti.OptionError("--skip-done looks for results in a folder; add --output FOLDER")
        self._sources, self._screen = find(files), screen
        targets = plan(self._sources, output.format, output.output)
        self.waiting = deque(Recording(each) for each in targets if not (output.skip_done and each.is_done()))
        self._count = len(targets)
        self._outcomes = Counter({"transcribed": 0, "skipped": len(targets) - len(self.waiting)})
        self._audio_s, self._began_at = 0.0, time.monotonic()
        self._any_begun = False

    def drop_unreadable(self) -> None:
        for recording in list(self.waiting):
            try:
                recording.open(self._channels)
            except tutti.AudioError as error:
                self.waiting.remove(recording)
                self._report(recording, error)
            if os.path.isfile(recording.target.source):
                recording.close()

    async def play(self, url: str, options: dict[str, Any]) -> None:
        try:
            await self._play_all(url, options)
        except asyncio.CancelledError:
            self._sum_up()
            raise
        self._sum_up()

    async def _play_all(self, url: str, options: dict[str, Any]) -> None:
        waiting = self.waiting
        playing: dict[asyncio.Task[None], Recording] = {}
        most = PACED_FILES if options.get("speed") else FULL_SPEED_FILES
        try:
            while waiting or playing:
                while waiting and len(playing) < most:
                    recording = waiting.popleft()
                    playing[asyncio.create_task(self._play(recording, url, options))] = recording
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
                            self._report(recording, error)
        finally:
            for task in playing:
                task.cancel()
            await asyncio.gather(*playing, return_exceptions=True)

    def _report(self, recording: Recording, error: tutti.TuttiError) -> None:
        # A thread may still be reading it, so it is let go of rather than closed.
        recording.audio = None
        self._outcomes["failed"] += 1
        if isinstance(error, tutti.AudioError):
            self._screen.fail(str(error))
        elif self._count == 1 or not self._any_begun:
            # No server, a wrong key or a bad option would fail every file alike.
            raise error
        else:
            self._screen.fail(f"{recording.target.name}: {error}")

    async def _play(self, recording: Recording, url: str, options: dict[str, Any]) -> None:
        with DaemonThread("tutti-audio") as thread:
            audio = await thread.call(lambda: recording.open(self._channels))
        shape: dict[str, Any] = {"sample_rate": audio.sample_rate, "channels": audio.channels}
        # A pipe with a shorter pause than a file's is live, and its text must not wait for the end.
        is_file = os.path.isfile(recording.target.source) or options.get("endpoint_ms", 0) >= FILE_ENDPOINT_MS
        if options.get("speakers") and not options.get("speed") and is_file:
            options = options | {"relabel": True}
        stream = tutti.stream(
            audio, url, split_channels="split_channels" in self._channels, **shape, **options
        )
        async with aclosing(stream) as events:
            await anext(events)
            self._any_begun = True
            with Transcript(
                recording.target,
                self._screen,
                2 * audio.sample_rate * audio.channels,
                duration_s=audio.duration_s,
                channel_names=self._names,
                turns=options.get("turns", False),
                relabel=options.get("relabel", False),
            ) as transcript:
                transcript.warn(audio.notice)
                async for event in events:
                    transcript.take(event)
                transcript.warn(audio.warning)
        recording.close()
        self._audio_s += transcript.taken_s
        outcome = (
            "with no speech" if not transcript.has_text else "damaged" if audio.warning else "transcribed"
        )
        self._outcomes[outcome if transcript.whole else "failed"] += 1

    def _sum_up(self) -> None:
        if self._count == 1 and not (self._sources.folders or self._outcomes["skipped"]):
            return
        counts = self._outcomes + Counter({"not finished": self._count - self._outcomes.total()})
        parts = [
            ", ".join(f"{count} {outcome}" for outcome, count in counts.items()),
            f"{clock(self._audio_s)} of audio in {clock(time.monotonic() - self._began_at)}",
        ]
        if self._sources.ignored:
            parts.append(f"{self._sources.ignored} more ignored, with no audio or video suffix")
        self._screen.note(f"{self._count} file{'s' * (self._count > 1)}: {'; '.join(parts)}")
