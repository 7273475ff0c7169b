"""A day of audio and ten thousand sessions leave the server as it was."""

import asyncio
import gc
import sys
from collections import Counter
from typing import NamedTuple

import psutil
import pytest

from tests.fakes import pcm, say
from tests.servers import local_server, until
from tests.wire import END, dial, read_until, text_of
from tutti_server.gateway.settings import Limits


class Footprint(NamedTuple):
    tasks: int
    descriptors: int
    python_blocks: int
    resident_mb: float

    @classmethod
    def now(cls):
        gc.collect()
        process = psutil.Process()
        return cls(
            len(asyncio.all_tasks()),
            process.num_fds(),
            sys.getallocatedblocks(),
            process.memory_info().rss / 2**20,
        )

    def assert_flat(self, before):
        assert self.tasks <= before.tasks and self.descriptors <= before.descriptors
        # One object kept for each session or segment would be more than this.
        assert self.python_blocks - before.python_blocks < 4000
        assert self.resident_mb - before.resident_mb < 50


@pytest.fixture(autouse=True)
def keep_no_log_records(caplog):
    caplog.set_level("ERROR")


async def test_24_hours_in_one_session(record_property):
    ten_seconds = pcm(say([1, 2, 3, 4, 5, 8.1]))
    async with local_server() as server, dial(server, resumable=True) as socket:

        async def stream(hours):
            texts = Counter()
            for _ in range(hours * 30):
                await socket.send(ten_seconds * 12)
                for _ in range(12):
                    final = (await read_until(socket, "final"))[-1]
                    texts[final["text"]] += 1
            await asyncio.sleep(0.1)
            assert texts == {"w1 w2 w3 w4 w5": hours * 360}
            return final

        await stream(4)
        before = Footprint.now()
        last = await stream(20)
        after = Footprint.now()
    record_property("footprints", str((before, after)))
    after.assert_flat(before)
    assert (last["segment"], last["words"][0]["start"]) == (8639, pytest.approx(86_390, abs=0.011))


async def test_10000_short_sessions_a_third_dropped_without_a_close(record_property):
    speech = pcm(say([6]))
    async with local_server(limits=Limits(resume_s=0.1)) as server:

        async def call(number):
            async with dial(server, resumable=number % 2) as socket:
                await socket.send(speech)
                if number % 3 == 0:
                    await read_until(socket, "speech_start")
                    socket.transport.abort()
                else:
                    await socket.send(END)
                    assert text_of(await read_until(socket)) == "w6"

        async def crowd(sessions):
            for first in range(0, sessions, 25):
                await asyncio.gather(*map(call, range(first, first + 25)))
            await until(lambda: not server.service._streams)
            # The status keeps the last 100 batches, so both footprints are taken after 100 of one row.
            for _ in range(100):
                await call(2)
            await asyncio.sleep(0.1)
            return Footprint.now()

        before, after = await crowd(1000), await crowd(9000)
        assert (await server.status())["sessions"] == {
            "active": 0,
            "detached": 0,
            "slots": 0,
            "limit": 500,
            "total": 10_200,
        }
    record_property("footprints", str((before, after)))
    after.assert_flat(before)
