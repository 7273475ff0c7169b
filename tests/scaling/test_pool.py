"""How a model replica shares its workers between the gateways and jobs, on a clock that the test moves."""

import asyncio
from collections import Counter

import pytest

from tutti_server.batcher.scheduler import BULK_SHARE
from tutti_server.gateway.cluster.pool import WorkerPool

BATCH_S, HOP_S = 0.1, 0.005


class Hurried(asyncio.SelectorEventLoop):
    """It never waits: its clock jumps to the next timer."""

    def __init__(self):
        super().__init__()
        self.now, self._selector.select = 0.0, self._skip

    def _skip(self, seconds):
        self.now += seconds
        return []

    def time(self):
        return self.now


def run(main):
    with asyncio.Runner(loop_factory=Hurried) as runner:
        return runner.get_loop().run_until_complete(main)


async def shares(pause_s, seconds=100):
    """Of one worker's time, for jobs that always have work and a gateway that pauses between batches."""
    pool, worked, waits_s, now = WorkerPool(["w"]), Counter(), [], asyncio.get_running_loop().time

    async def send(for_job, pause_s):
        while now() < seconds:
            asked_at = now()
            async with pool.take(for_job=for_job):
                waits_s.extend([] if for_job else [now() - asked_at])
                await asyncio.sleep(BATCH_S)
            worked[for_job] += BATCH_S / seconds
            await asyncio.sleep(pause_s)

    await asyncio.gather(send(True, HOP_S), send(False, pause_s))
    return worked[False], worked[True], max(waits_s)


def test_jobs_get_their_tenth_of_a_full_replica_and_no_more():
    live, jobs, _ = run(shares(HOP_S))
    assert jobs == pytest.approx(BULK_SHARE, abs=0.01) and live > 0.85


def test_jobs_get_the_time_that_a_gateway_leaves_and_delay_it_by_one_batch_at_most():
    live, jobs, longest_wait_s = run(shares(1.0))
    assert live + jobs > 0.9 and longest_wait_s <= BATCH_S


def test_a_batch_that_is_called_off_keeps_no_worker():
    async def main():
        pool, taken = WorkerPool(["w"]), []

        async def take(for_job):
            async with pool.take(for_job=for_job) as worker:
                taken.append(worker)

        async with pool.take(for_job=False):
            waiting, given, last = (asyncio.create_task(take(each)) for each in (False, False, True))
            await asyncio.sleep(0)
            waiting.cancel()
        given.cancel()
        await asyncio.wait_for(last, 1)
        return taken

    assert run(main()) == ["w"]
