"""The memory and time of a long job against a short one, beside live callers whose delay is measured.

    python benchmarks/long_file.py [--minutes 18 180] [--callers 4] [--speakers] [-- FLAGS OF tutti serve]

Each length gets a fresh server with the real model. The file and the callers repeat the manifest's clips.
"""

import argparse
import asyncio
import itertools
import json
import subprocess
import sys
import tempfile
import time
from collections.abc import AsyncIterator, Iterator
from contextlib import contextmanager
from importlib.resources import files
from pathlib import Path

import av
import numpy as np
import psutil

import tutti
from tutti.audio import read_audio

RATE = 16_000
FRAME = RATE // 25
PAUSE = np.zeros(RATE, np.int16)
HEADINGS = (
    "File (min)",
    "Words",
    "Time (s)",
    "x real time",
    "Memory before (MiB)",
    "Peak (MiB)",
    "Live delay alone, p50 / p95 (ms)",
    "Beside the job",
)


def read_clips(manifest: Path) -> list[np.ndarray]:
    rows = map(json.loads, manifest.read_text().splitlines())
    return [np.concatenate([read_audio(manifest.parent / row["audio_filepath"]), PAUSE]) for row in rows]


def write_file(path: Path, clips: list[np.ndarray], minutes: float) -> None:
    left = round(minutes * 60 * RATE)
    with av.open(path, "w") as container:
        stream = container.add_stream("flac", rate=RATE, layout="mono")
        endless = itertools.cycle(clips)
        while left > 0:
            clip = next(endless)
            frame = av.AudioFrame.from_ndarray(clip[None, :left], "s16", "mono")
            frame.sample_rate = RATE
            container.mux(stream.encode(frame))
            left -= len(clip)
        container.mux(stream.encode(None))


@contextmanager
def serve(folder: Path, flags: list[str]) -> Iterator[tuple[str, psutil.Process]]:
    command = [Path(sys.executable).with_name("tutti"), "serve", "--port", "0", "--data-dir", folder, *flags]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True) as process:
        try:
            if not (line := process.stdout.readline()):
                sys.exit("the server did not start; run `tutti serve` with the same flags to see why")
            yield line.split()[-1], psutil.Process(process.pid)
        finally:
            process.kill()


async def call(url: str, clips: list[np.ndarray], first: int, delays: list[tuple[float, float]]) -> None:
    """Speaks at real pace for ever. Notes when each utterance ended, and how much later its final came."""
    began, ends = 0.0, {}

    async def speak() -> AsyncIterator[bytes]:
        nonlocal began
        began, sent = time.monotonic(), 0
        for clip in itertools.islice(itertools.cycle(clips), first, None):
            for at in range(0, len(clip), FRAME):
                sent += len(frame := clip[at : at + FRAME])
                await asyncio.sleep(began + sent / RATE - time.monotonic())
                yield frame.tobytes()

    await asyncio.sleep(first * 0.7)
    async for event in tutti.stream(speak(), url, api_key=""):
        if isinstance(event, tutti.SpeechEnd):
            ends[event.segment] = began + event.time
        elif isinstance(event, tutti.Final):
            ended = ends.pop(event.segment)
            if event.reason == "pause":
                delays.append((ended, time.monotonic() - ended))


async def watch(server: psutil.Process, sizes: list[float]) -> None:
    while True:
        sizes.append(server.memory_info().rss / 2**20)
        await asyncio.sleep(0.05)


def spread(delays: list[float]) -> str:
    if not delays:
        return "no finals"
    median, high = 1000 * np.percentile(delays, [50, 95])
    return f"{median:.0f} / {high:.0f} (n={len(delays)})"


async def measure(
    url: str, server: psutil.Process, path: Path, clips: list[np.ndarray], options: argparse.Namespace
) -> list[str]:
    jobs, delays, sizes = tutti.Jobs(url, api_key=""), [], []
    async with asyncio.TaskGroup() as group:
        others = [group.create_task(call(url, clips, first, delays)) for first in range(options.callers)]
        others.append(group.create_task(watch(server, sizes)))
        await asyncio.sleep(options.alone_s)
        began, before = time.monotonic(), len(sizes)
        job = await jobs.wait(await jobs.submit(path, speakers=options.speakers))
        ended = time.monotonic()
        words = len((await jobs.result(job)).split())
        for task in others:
            task.cancel()
    return [
        f"{job.duration_s / 60:g}",
        str(words),
        f"{ended - began:.1f}",
        f"{job.duration_s / (ended - began):.1f}",
        f"{max(sizes[:before]):.0f}",
        f"{max(sizes[before:]):.0f}",
        spread([delay for at, delay in delays if at + delay < began]),
        spread([delay for at, delay in delays if began <= at < ended]),
    ]


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--minutes", type=float, nargs="+", default=[18, 180], help="the files' lengths")
    parser.add_argument("--callers", type=int, default=4, help="live callers beside the job")
    parser.add_argument("--alone-s", type=float, default=60, help="how long the callers speak before the job")
    parser.add_argument("--speakers", action="store_true", help="label the job's speakers")
    parser.add_argument("--manifest", type=Path, default=files("tutti.samples") / "manifest.jsonl")
    parser.add_argument("flags", nargs="*", help="flags of `tutti serve`, after --")
    options = parser.parse_args()
    clips = read_clips(options.manifest)
    print("|", " | ".join(HEADINGS), "|\n" + "|---" * len(HEADINGS) + "|", flush=True)
    for minutes in options.minutes:
        with tempfile.TemporaryDirectory() as folder:
            write_file(path := Path(folder) / "long.flac", clips, minutes)
            with serve(Path(folder) / "data", options.flags) as (url, server):
                print(
                    "|", " | ".join(asyncio.run(measure(url, server, path, clips, options))), "|", flush=True
                )


if __name__ == "__main__":
    main()
