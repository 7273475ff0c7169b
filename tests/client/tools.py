"""A faulty network, audio files and checks for the client's tests."""

import asyncio
import math
import socket
from contextlib import asynccontextmanager, suppress
from itertools import pairwise

import av
import numpy as np

import tutti
from tests.fakes import pcm

UP, DOWN = 0, 1


class Proxy:
    """Carries TCP to the loopback port `target`. `next_cut()` may give a connection's (direction, byte)."""

    def __init__(self, target):
        self.target = target
        self.next_cut = lambda: None
        self.cuts = [0, 0]
        self.sent_bytes = 0
        self.writers = set()

    def cut_all(self):
        for writer in self.writers:
            writer.transport.abort()

    async def carry(self, client_reader, client_writer):
        direction, at = self.next_cut() or (None, None)
        writers, pumps = [client_writer], []
        try:
            with suppress(OSError):
                server_reader, server_writer = await asyncio.open_connection("127.0.0.1", self.target)
                writers.append(server_writer)
                self.writers.update(writers)
                for way, ends in enumerate([(client_reader, server_writer), (server_reader, client_writer)]):
                    pumps.append(
                        asyncio.create_task(self._pump(*ends, way, at if way == direction else math.inf))
                    )
                await asyncio.wait(pumps, return_when=asyncio.FIRST_COMPLETED)
        finally:
            for pump in pumps:
                pump.cancel()
            for writer in writers:
                writer.close()
            self.writers.difference_update(writers)

    async def _pump(self, reader, writer, way, left):
        with suppress(OSError):
            while data := await reader.read(min(left, 65536)):
                writer.write(data)
                await writer.drain()
                self.sent_bytes += len(data) * (way == UP)
                left -= len(data)
            self.cuts[way] += left == 0


@asynccontextmanager
async def proxy_to(server):
    proxy = Proxy(server.port)
    listener = await asyncio.start_server(proxy.carry, "127.0.0.1", 0)
    proxy.url = f"ws://127.0.0.1:{listener.sockets[0].getsockname()[1]}"
    try:
        yield proxy
    finally:
        listener.close()
        proxy.cut_all()


def random_cuts(random):
    """Anywhere from the handshake's first byte to well into the audio, or into the events."""
    return lambda: random.choice([(UP, int(2 ** random.uniform(6, 17))), (DOWN, random.randint(1, 2000))])


def closed_port():
    """A socket that holds a loopback port and refuses connections."""
    held = socket.socket()
    held.bind(("127.0.0.1", 0))
    return held


def write_audio(path, audio, rate=16000, codec="pcm_s16le", **options):
    """Float audio, as [sample] or [sample, channel]."""
    layout = "mono" if audio.ndim == 1 else "stereo"
    frame = av.AudioFrame.from_ndarray(np.frombuffer(pcm(audio), "<i2")[None], format="s16", layout=layout)
    frame.sample_rate = rate
    with av.open(str(path), "w", **options) as container:
        stream = container.add_stream(codec, rate=rate, layout=layout)
        container.mux([*stream.encode(frame), *stream.encode(None)])
    return path


def stereo(left, right):
    length = max(len(left), len(right))
    return np.stack([np.pad(side, (0, length - len(side))) for side in (left, right)], axis=1)


async def collect(events):
    return [event async for event in events]


def only(events, kind, channel=None):
    return [each for each in events if isinstance(each, kind) and getattr(each, "channel", None) == channel]


def words(events, channel=None):
    return [word for final in only(events, tutti.Final, channel) for word in final.text.split()]


def assert_one_session(events, channels=(None,)):
    """The events keep every promise that the protocol makes of an unbroken session."""
    assert only(events, tutti.Ready) == events[:1]
    assert only(events, tutti.Done) == events[-1:]
    assert not any(isinstance(event, tutti.Error | tutti.Draining) for event in events)
    assert all(a.bytes < b.bytes and a.settled <= b.settled for a, b in pairwise(only(events, tutti.Ack)))
    for channel in channels:
        finals = only(events, tutti.Final, channel)
        numbers = list(range(len(finals)))
        for kind in (tutti.Final, tutti.SpeechStart, tutti.SpeechEnd):
            assert [event.segment for event in only(events, kind, channel)] == numbers
        assert all(a.end <= b.start for a, b in pairwise(finals))
        for final in finals:
            assert all(final.start <= word.start <= word.end <= final.end for word in final.words)
        for a, b in pairwise(only(events, tutti.Partial, channel)):
            assert a.segment != b.segment or b.text.startswith(a.stable)
