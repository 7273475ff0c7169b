"""A batcher whose workers come, go and are shared."""

import asyncio
from dataclasses import replace
from random import Random

import numpy as np
import pytest

from tests.servers import until
from tutti_server.batcher.batcher import Batcher
from tutti_server.batcher.cost import Cost
from tutti_server.batcher.records import Failure, Kind, Request, Row, Transcript
from tutti_server.batcher.scheduler import Policy, Scheduler
from tutti_server.batcher.workers import RemoteWorker, WorkerLost


class Replica(RemoteWorker):
    """Answers with each row's length."""

    def __init__(self, lost=False, takes_s=0.001):
        self.lost, self.takes_s, self.running, self.batches = lost, takes_s, False, 0

    async def run(self, rows):
        assert not self.running
        self.running, self.batches = True, self.batches + 1
        await asyncio.sleep(self.takes_s)
        self.running = False
        if self.lost:
            raise WorkerLost("gone")
        return [Transcript(str(len(row.audio))) for row in rows]

    def close(self):
        self.running = False


def request(source, segment, kind=Kind.FINAL, samples=None):
    return Request(source, segment, kind, Row(np.zeros(samples or segment + 1, np.float32)))


def batcher_over(workers, sources, report=lambda _: None, hang_s=60):
    batcher = Batcher(Scheduler([Cost(0.001, 0.001, 0)], Policy(max_rows=3)), workers, report, hang_s)
    results = {source: [] for source in sources}
    for source in sources:
        batcher.open(source, results[source].append)
    return batcher, results


@pytest.mark.parametrize("seed", range(3))
async def test_finals_come_once_each_while_workers_come_and_go(seed, caplog):
    random = Random(seed)
    pool = [Replica(takes_s=random.uniform(0, 0.005)) for _ in range(5)]
    batcher, results = batcher_over(pool[:1], "abc")
    for segment in range(40):
        for source in results:
            batcher.submit(request(source, segment))
        batcher.set_workers(random.sample(pool, random.randint(1, 5)))
        assert 0 <= batcher.busy <= len(batcher.workers)
        await asyncio.sleep(0.001)
    await until(lambda: all(len(each) >= 40 for each in results.values()))
    for each in results.values():
        assert sorted(int(result.outcome.text) for result in each) == list(range(1, 41))
    assert all(worker.batches for worker in pool)
    assert not caplog.records, "no worker was given two batches at once"


@pytest.mark.parametrize(("lost", "outcome"), [(3, Transcript("1")), (4, Failure("WorkerLost: gone"))])
async def test_a_final_outlives_three_lost_workers_but_is_not_passed_round_for_ever(lost, outcome):
    batcher, results = batcher_over([*(Replica(lost=True) for _ in range(lost)), Replica()], "a")
    batcher.submit(request("a", 0))
    await until(lambda: results["a"])
    assert [result.outcome for result in results["a"]] == [outcome]


async def test_the_batch_of_a_replica_that_goes_silent_runs_on_another():
    batcher, results = batcher_over([Replica(takes_s=60), Replica(takes_s=0)], "a", hang_s=0.2)
    batcher.submit(request("a", 0))
    await until(lambda: results["a"])
    assert [result.outcome for result in results["a"]] == [Transcript("1")]
    batcher.shut_down()


async def test_a_wait_behind_other_gateways_is_not_taken_for_a_slow_model():
    worker, reports = Replica(takes_s=0.05), []
    worker.waited_s = 0.04
    batcher, results = batcher_over([worker], "a", reports.append)
    batcher.submit(request("a", 0))
    await until(lambda: results["a"])
    assert reports[0].started_at - reports[0].batch.entries[0].queued_at >= 0.04


@pytest.mark.parametrize(("kind", "rows"), [(Kind.FINAL, 8), (Kind.PARTIAL, 2)])
def test_gateways_that_share_workers_split_one_budget_for_all_but_finals(kind, rows):
    scheduler = Scheduler([Cost(0.125, 0, 0.125)], Policy(budget_s=1.125))
    scheduler.sharers = 4
    for source in "abcdefghij":
        scheduler.open(source)
        scheduler.submit(request(source, 0, kind, samples=16_000), now=0)
    assert len(scheduler.next_batch(now=0).entries) == rows


@pytest.mark.parametrize(("sharers", "rows"), [(1, 26), (2, 4)])
def test_files_get_longer_batches_only_where_no_other_gateway_has_work(sharers, rows):
    scheduler = Scheduler([Cost(0.125, 0, 0.125)], Policy(budget_s=1.125))
    scheduler.sharers = sharers
    scheduler.open("file")
    for segment in range(30):
        scheduler.submit(replace(request("file", segment, samples=16_000), bulk=True), now=0)
    assert len(scheduler.next_batch(now=0).entries) == rows
