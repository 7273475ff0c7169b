import asyncio
import concurrent.futures

import numpy as np
import pytest

from tests.fakes import ToneModel
from tests.servers import until
from tutti_server.batcher import batcher as module
from tutti_server.batcher.cost import Cost
from tutti_server.batcher.queue import Rank
from tutti_server.batcher.records import Failure, Kind, Request, Row
from tutti_server.batcher.scheduler import Policy, Scheduler
from tutti_server.batcher.workers import ThreadWorker


@pytest.mark.parametrize(("bulk", "speculates"), [(False, False), (True, True)])
async def test_live_work_stops_a_costly_speculation_and_a_file_does_not(bulk, speculates, monkeypatch):
    monkeypatch.setattr(module, "_UTILIZATION_HORIZON_S", 0.001)
    model, row = ToneModel(), Row(np.zeros(1600, np.float32))
    model.gate.clear()
    batcher = module.Batcher(Scheduler([Cost(0, 0, 0.1)], Policy()), [ThreadWorker(model)], print, hang_s=60)
    for source in "ab":
        batcher.open(source, print)
    batcher.submit(Request("a", 0, Kind.FINAL, row, bulk=bulk))
    while batcher.utilization() < 0.9:
        await asyncio.sleep(0.01)
    batcher.submit(Request("b", 0, Kind.SPECULATIVE, Row(np.zeros(25 * 16_000, np.float32))))
    assert bool(batcher.scheduler.queues[Rank.PARTIAL]) == speculates
    batcher.shut_down()
    model.gate.set()


def batcher_over(*models):
    workers = [ThreadWorker(model) for model in models]
    batcher, results = module.Batcher(Scheduler([Cost(0, 0, 0.1)], Policy(max_rows=1)), workers, id, 60), []
    batcher.open("a", lambda result: results.append(result.outcome))
    return batcher, results


def ask(batcher, segments, **row):
    for segment in segments:
        batcher.submit(Request("a", segment, Kind.FINAL, Row(np.zeros(1600, np.float32), **row)))


def failing(fault, when=lambda rows: True):
    def hook(rows):
        model.calls += 1
        if when(rows):
            raise fault

    model = ToneModel()
    model.hook, model.calls = hook, 0
    return model


@pytest.mark.parametrize(
    "fault", [asyncio.CancelledError, concurrent.futures.CancelledError, StopIteration, KeyboardInterrupt]
)
async def test_whatever_a_row_makes_the_model_raise_its_worker_stays_in_use(fault):
    batcher, results = batcher_over(failing(fault, lambda rows: rows[0].language))
    ask(batcher, range(5), language="fr")
    ask(batcher, [5])
    await until(lambda: len(results) == 6)
    assert [isinstance(each, Failure) for each in results] == [True] * 5 + [False]
    assert fault.__name__ in results[0].message and batcher.healthy and not batcher.failed
    batcher.shut_down()


async def test_a_dead_device_takes_no_more_batches_and_loses_no_segment_while_another_works():
    dead = failing(RuntimeError("CUDA error: an illegal memory access"))
    batcher, results = batcher_over(dead, ToneModel())
    ask(batcher, range(20))
    await until(lambda: batcher.failed and len(results) == 20)
    assert not any(isinstance(each, Failure) for each in results)
    assert batcher.healthy and dead.calls <= 5
    batcher.shut_down()


async def test_with_no_working_device_health_is_red_and_segments_fail_by_name_until_one_comes_back(
    monkeypatch,
):
    monkeypatch.setattr(module, "_PROBE_FAILED_S", 0.01)
    model = failing(RuntimeError("CUDA error"))
    batcher, results = batcher_over(model)
    ask(batcher, range(3))
    await until(lambda: len(results) == 3)
    assert {each.code for each in results} == {"worker_failed"} and "CUDA error" in results[0].message
    assert not batcher.healthy
    model.hook = None
    await until(lambda: batcher.healthy)
    ask(batcher, [3])
    await until(lambda: len(results) == 4)
    assert not isinstance(results[3], Failure)
    batcher.shut_down()
