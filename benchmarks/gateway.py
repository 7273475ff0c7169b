"""What the gateway alone costs: real sockets, real VAD and real speech, over a model that takes no time.

python benchmarks/gateway.py [--streams 125,250,500] [--vad silero,webrtc] [--seconds 20]

The server is held to one core and the clients to another. Lag runs from sending audio to its `ack`.
"""

import argparse
import asyncio
import json
import multiprocessing
import os
import time
from collections.abc import Sequence
from importlib.resources import files
from itertools import count
from multiprocessing.connection import Connection

import numpy as np
import psutil
import uvloop
from websockets.asyncio.client import connect

from tutti.audio import read_audio
from tutti_server.batcher.records import ModelInfo, Row, TimedWord, Transcript
from tutti_server.batcher.workers import ThreadWorker
from tutti_server.gateway.engine import Engine
from tutti_server.gateway.server import runner
from tutti_server.gateway.settings import Settings

BYTES_PER_S = 32_000
WARM_S = 4


class Instant:
    """Three words a second, so that partials and finals are of the usual size."""

    info = ModelInfo("instant", exact_times=True)

    def transcribe(self, rows: Sequence[Row]) -> list[Transcript]:
        return [self._words(int(3 * row.seconds)) for row in rows]

    def _words(self, number: int) -> Transcript:
        words = tuple(TimedWord("word", index / 3, (index + 1) / 3, 0.9) for index in range(number))
        return Transcript(" ".join(["word"] * number), words)


def serve(vad: str, core: int, pipe: Connection) -> None:
    async def start(_: Settings) -> Engine:
        return Engine([Instant.info], [ThreadWorker(Instant())])

    os.sched_setaffinity(0, {core})
    runner.serve(Settings(port=0, vad=vad, max_sessions=10_000), pipe.send, start)


async def call(url: str, audio: bytes, frame_s: float, start: float, lags: list[float]) -> None:
    size = round(frame_s * BYTES_PER_S)
    async with connect(url, proxy=None, compression=None, open_timeout=60) as socket:

        async def read() -> None:
            async for text in socket:
                if (event := json.loads(text))["type"] == "ack":
                    lags.append(time.monotonic() - start - event["bytes"] / BYTES_PER_S)

        async with asyncio.TaskGroup() as group:
            group.create_task(read())
            for number in count():
                await asyncio.sleep(start + (number + 1) * frame_s - time.monotonic())
                offset = number % (len(audio) // size) * size
                await socket.send(audio[offset : offset + size])


async def measure(url: str, server: psutil.Process, streams: int, frame_s: float, seconds: float) -> str:
    clips = sorted(str(path) for path in files("tutti.samples").iterdir() if path.name.endswith(".flac"))
    audio = b"".join(read_audio(clip).tobytes() + bytes(BYTES_PER_S) for clip in clips)
    lags: list[float] = []
    start, calls = time.monotonic() + 1, []
    for index in range(streams):
        turn = len(audio) * index // streams // 2 * 2
        rotated = audio[turn:] + audio[:turn]
        calls.append(asyncio.create_task(call(url, rotated, frame_s, start + index / streams, lags)))
    await asyncio.sleep(WARM_S)
    lags.clear()
    used_s = -sum(server.cpu_times()[:2])
    failed, _ = await asyncio.wait(calls, timeout=seconds)
    used_s += sum(server.cpu_times()[:2])
    for each in calls:
        each.cancel()
    await asyncio.wait(calls)
    assert not failed, failed.pop().exception()
    p50, p99 = 1000 * np.percentile(lags, [50, 99])
    per_stream_ms = 1000 * used_s / seconds / streams
    return f"{streams} | {used_s / seconds:.0%} | {per_stream_ms:.2f} | {p50:.0f} / {p99:.0f}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--streams", default="125,250,500")
    parser.add_argument("--vad", default="silero,webrtc")
    parser.add_argument("--frame-ms", type=int, default=100)
    parser.add_argument("--seconds", type=float, default=20)
    flags = parser.parse_args()
    server_core, client_core, *_ = sorted(os.sched_getaffinity(0))
    os.sched_setaffinity(0, {client_core})
    print(
        "| VAD | Streams | Core in use | CPU ms per stream-second | Lag p50 / p99 ms |\n|---|---|---|---|---|"
    )
    for vad in flags.vad.split(","):
        for streams in map(int, flags.streams.split(",")):
            ours, theirs = multiprocessing.Pipe()
            server = multiprocessing.Process(target=serve, args=(vad, server_core, theirs), daemon=True)
            server.start()
            url = ours.recv().replace("http", "ws") + "/v1/stream"
            run = measure(url, psutil.Process(server.pid), streams, flags.frame_ms / 1000, flags.seconds)
            try:
                print(f"| {vad} | {uvloop.run(run)} |", flush=True)
            finally:
                server.kill()


if __name__ == "__main__":
    main()
