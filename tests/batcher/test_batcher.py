import asyncio

import numpy as np
import pytest

from tests.fakes import ToneModel
from tutti_server.batcher import batcher as module
from tutti_server.batcher.cost import Cost
from tutti_server.batcher.queue import Rank
from tutti_server.batcher.records import Kind, Request, Row
from tutti_server.batcher.scheduler import Policy, Scheduler
from tutti_server.batcher.workers import ThreadWorker


@pytest.mark.parametrize(("bulk", "speculates"), [(False, False), (True, True)])
async def test_live_work_stops_speculation_and_a_file_does_not(bulk, speculates, monkeypatch):
    monkeypatch.setattr(module, "_UTILIZATION_HORIZON_S", 0.001)
    model, row = ToneModel(), Row(np.zeros(1600, np.float32))
    model.gate.clear()
    batcher = module.Batcher(Scheduler(Cost(0, 0, 0.1), Policy()), [ThreadWorker(model)], print, hang_s=60)
    for source in "ab":
        batcher.open(source, print)
    batcher.submit(Request("a", 0, Kind.FINAL, row, bulk=bulk))
    while batcher.utilization() < 0.9:
        await asyncio.sleep(0.01)
    batcher.submit(Request("b", 0, Kind.SPECULATIVE, row))
    assert bool(batcher.scheduler.queues[Rank.PARTIAL]) == speculates
    batcher.shut_down()
    model.gate.set()
