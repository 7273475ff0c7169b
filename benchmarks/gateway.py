"""What the gateway alone costs: real sockets, real VAD and real speech, over a model that takes no time.

python benchmarks/gateway.py [--streams 125,250,500] [--vad silero,webrtc] [--seconds 20]

The server is held to one core and the clients to another. Lag runs from when audio is due to be
sent to its `ack`, so it includes the clients' own lateness, which the last column shows.
"""

import argparse
import asyncio
import gc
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
from websockets.asyncio.client import ClientConnection, connect
from websockets.frames import Frame, Opcode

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


def messages_of(frame_s: float) -> list[bytes]:
    """The samples as WebSocket frames, masked once for all the streams."""
    clips = sorted(str(path) for path in files("tutti.samples").iterdir() if path.name.endswith(".flac"))
    audio = b"".join(read_audio(clip).tobytes() + bytes(BYTES_PER_S) for clip in clips)
    size = round(frame_s * BYTES_PER_S)
    starts = range(0, len(audio) - size + 1, size)
    return [Frame(Opcode.BINARY, audio[at : at + size]).serialize(mask=True) for at in starts]


async def send(
    sockets: Sequence[ClientConnection], starts: Sequence[float], frame_s: float, late: list[float]
) -> None:
    """One task sends for all the streams, so that the clients cost less than the server."""
    messages = messages_of(frame_s)
    turns = sorted(range(len(sockets)), key=lambda index: (starts[index] - starts[0]) % frame_s)
    for number in count():
        for index in turns:
            waited, phase_s = divmod(starts[index] - starts[0], frame_s)
            if number >= waited:
                due = starts[0] + phase_s + (number + 1) * frame_s
                if (wait_s := due - time.monotonic()) > 0:
                    await asyncio.sleep(max(wait_s, 0.001))
                place = number + len(messages) * index // len(sockets)
                sockets[index].transport.write(messages[place % len(messages)])
                late.append(time.monotonic() - due)
        await asyncio.sleep(0)


async def read(socket: ClientConnection, start: float, lags: list[float]) -> None:
    async for text in socket:
        if text.startswith('{"type":"ack"'):
            lags.append(time.monotonic() - start - json.loads(text)["bytes"] / BYTES_PER_S)
        assert not text.startswith('{"type":"error"'), text


async def measure(url: str, server: psutil.Process, streams: int, frame_s: float, seconds: float) -> str:
    sockets = [await connect(url, proxy=None, compression=None, open_timeout=60) for _ in range(streams)]
    start = time.monotonic() + 1
    starts = [start + index / streams for index in range(streams)]
    lags: list[float] = []
    late: list[float] = []
    tasks = [asyncio.create_task(read(*each, lags)) for each in zip(sockets, starts, strict=True)]
    tasks.append(asyncio.create_task(send(sockets, starts, frame_s, late)))
    gc.disable()  # A pause of the clients would count as the server's lag.
    await asyncio.sleep(WARM_S)
    lags.clear()
    late.clear()
    used_s, clients_s = -sum(server.cpu_times()[:2]), -time.process_time()
    failed, _ = await asyncio.wait(tasks, timeout=seconds, return_when=asyncio.FIRST_COMPLETED)
    used_s, clients_s = used_s + sum(server.cpu_times()[:2]), clients_s + time.process_time()
    gc.enable()
    for each in tasks:
        each.cancel()
    await asyncio.wait(tasks)
    assert not failed, failed.pop().exception()
    p50, p99 = 1000 * np.percentile(lags, [50, 99])
    per_stream_ms = 1000 * used_s / seconds / streams
    clients = f"{clients_s / seconds:.0%} / {1000 * np.percentile(late, 99):.0f}"
    return f"{streams} | {used_s / seconds:.0%} | {per_stream_ms:.2f} | {p50:.0f} / {p99:.0f} | {clients}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--streams", default="125,250,500")
    parser.add_argument("--vad", default="silero,webrtc")
    parser.add_argument("--frame-ms", type=int, default=100)
    parser.add_argument("--seconds", type=float, default=20)
    flags = parser.parse_args()
    server_core, client_core, *_ = sorted(os.sched_getaffinity(0))
    os.sched_setaffinity(0, {client_core})
    heads = "VAD | Streams | Core in use | CPU ms per stream-second | Lag p50 / p99 ms"
    print(f"| {heads} | Clients' core / p99 lateness ms |\n|---|---|---|---|---|---|")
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
