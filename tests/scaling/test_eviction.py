"""Gateways of a full deployment that evict idle sessions, over a real roster and no Ray."""

import asyncio
from collections import Counter
from contextlib import AsyncExitStack, asynccontextmanager, closing, suppress

import pytest

from tests.fakes import ToneModel
from tutti_server.batcher.cost import Cost
from tutti_server.batcher.workers import ThreadWorker
from tutti_server.gateway.access.refusal import Refusal
from tutti_server.gateway.cluster import roster
from tutti_server.gateway.cluster.records import ReplicaInfo
from tutti_server.gateway.cluster.service import ClusterService
from tutti_server.gateway.settings import Limits, Settings
from tutti_server.session.options import Options

#: Every session is idle at once.
SETTINGS = Settings(
    vad="loudness", max_sessions=4, max_sessions_per_key=1, limits=Limits(no_audio_when_full_s=-1)
)


@pytest.fixture(autouse=True)
def no_wait(monkeypatch):
    monkeypatch.setattr(roster, "LISTEN_FIRST_S", 0)


@asynccontextmanager
async def two_gateways():
    shared = roster.Roster(SETTINGS, 0)
    shared.replicas = [ReplicaInfo("tones", [ToneModel.info], [Cost(0, 0, 0.01)], workers=1)]

    async def tell(report):
        return shared.take(report, 0)

    async with AsyncExitStack() as stack:
        gateways = [
            ClusterService(SETTINGS, name, tell, lambda _: ThreadWorker(ToneModel())) for name in "xy"
        ]
        await asyncio.gather(*(stack.enter_context(closing(each)).start() for each in gateways))
        yield gateways


async def ask(gateway, owner):
    with suppress(Refusal):
        async with gateway.reserve(owner):
            return gateway.open(Options(), owner)


def owners(gateways):
    return Counter(stream.owner for each in gateways for stream in each.holding_slots() if stream.slots)


async def test_a_key_at_its_limit_can_evict_only_its_own_session():
    async with two_gateways() as (x, y):
        for gateway, owner in zip((x, x, y, y), "abcd", strict=True):
            await ask(gateway, owner)
        assert not await ask(x, "d")
        assert await ask(y, "d")
        assert owners((x, y)) == Counter("abcd")


async def test_a_key_that_asks_many_times_at_once_evicts_no_more_than_its_limit():
    async with two_gateways() as (x, y):
        for gateway, owner in zip((x, x, y, y), "abcd", strict=True):
            await ask(gateway, owner)
        await asyncio.gather(*(ask(gateway, "e") for gateway in (x, x, y, y)))
        assert (owners((x, y))["e"], owners((x, y)).total()) == (1, 4)
