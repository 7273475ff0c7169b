"""Measures Tutti and WhisperLive in one run, with the same audio, schedule and scoring.

A count is held when the last word of an utterance is shown, in a partial or a final, within 2.5 s (p95).
docs/bench.md says how to set WhisperLive up, and what allowances it gets.
"""

import argparse
import asyncio
import json
import sys
import time
import uuid
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path

from rich.console import Console
from websockets.asyncio.client import ClientConnection, connect
from websockets.exceptions import InvalidHandshake, InvalidURI

from tutti.bench.clips import load_clips
from tutti.bench.drive import DRAIN_S, StreamLog, Text, drive
from tutti.bench.manifest import read_manifest
from tutti.bench.native import Target
from tutti.bench.page import page
from tutti.bench.plot import plot
from tutti.bench.report import Report, print_table, to_json
from tutti.bench.schedule import Planner, Script
from tutti.bench.search import most_held
from tutti.bench.settings import Delay, Goal, Load
from tutti.bench.summary import Run, summarize
from tutti.bench.sweep import parse_counts, sweep
from tutti.errors import BusyError, SessionError, TuttiError, UnreachableError

OPTIONS = {"task": "transcribe", "model": "base", "use_vad": True, "audio_format": "int16"}
SETTLE_S = DRAIN_S - 5
#: Whisper's times are this rough.
_TIME_SLACK_S = 1.0
_WARM_UP_S = 3


class WhisperLive:
    """Each message repeats the last completed segments, and may end with one that is still open."""

    def __init__(self, url: str, script: Script) -> None:
        self.finished = False
        self._url = url
        self._script = script
        self._completed: set[tuple[str, str, str]] = set()
        self._open: tuple[Text, StreamLog] | None = None
        self._completed_s = 0.0

    async def open(self) -> ClientConnection:
        try:
            connection = await connect(self._url, compression=None, ping_interval=None, proxy=None)
        except (OSError, InvalidHandshake, InvalidURI) as error:
            raise UnreachableError(f"no WhisperLive at {self._url} ({error}); see docs/bench.md") from None
        await connection.send(
            json.dumps({"uid": str(uuid.uuid4()), "language": self._script.language} | OPTIONS)
        )
        answer = json.loads(await connection.recv())
        if answer.get("message") == "SERVER_READY":
            return connection
        await connection.close()
        if answer.get("status") == "WAIT":
            raise BusyError("WhisperLive is full; raise its limits as docs/bench.md shows", "wait")
        raise SessionError(f"WhisperLive answered {answer}", "not_ready")

    def read(self, message: str | bytes, at_s: float, log: StreamLog) -> None:
        segments = json.loads(message).get("segments")
        if self.finished or not segments:
            return
        self._open = None
        for segment in segments:
            key = start, end, words = segment["start"], segment["end"], segment["text"]
            text = Text(at_s, len(self._completed), words, float(start), float(end), segment["completed"])
            if not text.final:
                self._open = text, log
                log.texts.append(text)
            elif key not in self._completed:
                self._completed.add(key)
                self._completed_s = text.end_s
                log.texts.append(text)

    async def end(self, connection: ClientConnection) -> None:
        began = time.monotonic()
        speech_end_s = max((utterance.end_s for utterance in self._script.utterances), default=0)
        while (waited_s := time.monotonic() - began) < SETTLE_S and (
            self._open or self._completed_s < speech_end_s - _TIME_SLACK_S
        ):
            await asyncio.sleep(0.1)
        if self._open:
            text, log = self._open
            log.texts.append(text._replace(at_s=self._script.seconds + waited_s, final=True))
        self.finished = True
        await connection.send(b"END_OF_AUDIO")


async def measure(url: str, scripts: list[Script], goal: Goal, on_progress: Callable[[float], None]) -> Run:
    log = await drive(scripts, partial(WhisperLive, url), on_progress)
    # Work for streams that have left still runs, and must not fall into the next run.
    await asyncio.sleep(1 + len(scripts))
    return summarize(log, goal, partials=True)


async def warm_up(url: str, script: Script) -> None:
    """WhisperLive loads its model for the first client, and its VAD for the first audio."""
    async with await WhisperLive(url, script).open() as connection:
        await connection.send(b"".join(script.frames[: round(_WARM_UP_S / script.frame_s)]))
        await asyncio.sleep(_WARM_UP_S)
        await connection.send(b"END_OF_AUDIO")
    await asyncio.sleep(_WARM_UP_S)


def headline(report: Report) -> str:
    best = next((run for run in report.runs if run.streams == most_held(report.runs)), None)
    if best is None:
        return f"{report.name}: no stream count held"
    return f"{report.name}: most streams held {best.streams}, at WER {best.wer_percent:.2f}%"


def compare(arguments: argparse.Namespace) -> list[Report]:
    load = Load(duration_s=arguments.duration_s, seed=arguments.seed)
    goal = Goal(Delay.SHOWN, arguments.max_p95_s)
    peer_counts, our_counts = (
        parse_counts(arguments.whisperlive_streams),
        parse_counts(arguments.tutti_streams),
    )
    planner = Planner(load_clips(read_manifest(arguments.manifest, load.seed), load.seed), load)
    target = Target(arguments.tutti_url, None, {"partial_ms": arguments.partial_ms})
    ours = Report("Tutti", asyncio.run(target.describe()), str(arguments.manifest), load, goal)
    peer = replace(ours, name="WhisperLive", server=OPTIONS, runs=[])
    asyncio.run(warm_up(arguments.whisperlive_url, planner.scripts(1)[0]))
    sweep(peer, partial(measure, arguments.whisperlive_url), planner, peer_counts, search=arguments.search)
    sweep(ours, target.measure, planner, our_counts, search=arguments.search)
    return [ours, peer]


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("manifest", type=Path)
    parser.add_argument("--tutti-url", default="ws://127.0.0.1:8000")
    parser.add_argument("--whisperlive-url", default="ws://127.0.0.1:9090")
    parser.add_argument("--tutti-streams", default="1,2,4,8,16")
    parser.add_argument("--whisperlive-streams", default="1,2,4")
    parser.add_argument("--search", action="store_true", help="go on to find each server's most streams")
    parser.add_argument("--duration-s", type=float, default=60)
    parser.add_argument("--max-p95-s", type=float, default=2.5)
    parser.add_argument("--partial-ms", type=int, help="Tutti's gap between partials")
    parser.add_argument("--seed", type=int, default=0)
    for kind in ("json", "html", "svg"):
        parser.add_argument(f"--{kind}", type=argparse.FileType("w", encoding="utf-8"), metavar="FILE")
    arguments = parser.parse_args()
    try:
        reports = compare(arguments)
    except TuttiError as error:
        sys.exit(str(error))
    for report in reports:
        print(report.name)
        print_table(report, Console())
    headlines = [headline(report) for report in reports]
    print(*headlines, sep="\n")
    for file, text in (
        (arguments.json, json.dumps([to_json(report) for report in reports], indent=2)),
        (arguments.html, page(reports, headlines)),
        (arguments.svg, plot(reports)),
    ):
        if file:
            file.write(text)
            file.flush()


if __name__ == "__main__":
    main()
