"""Several models on the same workers."""

import asyncio

import numpy as np
import pytest

from tests.fakes import LaterModel, ToneModel, say
from tests.servers import until
from tutti_server.batcher.batcher import Batcher
from tutti_server.batcher.cost import Cost
from tutti_server.batcher.records import SAMPLE_RATE, Kind, Request, Row
from tutti_server.batcher.scheduler import Policy, Scheduler
from tutti_server.gateway.engine import engine_of
from tutti_server.gateway.streams.usage import Usage

COSTS = [Cost(0.0, 0.0, 0.02), Cost(0.0, 0.1, 0.1)]


def request(source, model, seconds=1, kind=Kind.FINAL, segment=0, bulk=False, **more):
    row = Row(np.zeros(seconds * SAMPLE_RATE, np.float32), model=model, **more)
    return Request(source, segment, kind, row, bulk)


def scheduler_with(*requests, **policy):
    scheduler = Scheduler(COSTS, Policy(**policy))
    for each in requests:
        scheduler.open(each.source)
        scheduler.submit(each, 0.0)
    return scheduler


def sources(batch):
    return "".join(entry.request.source for entry in batch.entries)


def test_each_model_has_its_own_batches_and_costs():
    scheduler = scheduler_with(request("a", 1), request("b", 0), request("c", 1), request("d", 0))
    first, second = scheduler.next_batch(0), scheduler.next_batch(0)
    assert (sources(first), first.cost_s) == ("bd", pytest.approx(0.04))
    assert (sources(second), second.cost_s) == ("ac", pytest.approx(0.4))


def test_naming_a_language_costs_less_than_transcribing_and_does_not_grow_without_end():
    rows = [request("a", 1, 6, task="identify"), request("a", 1, 9, task="identify")]
    rows += [request("a", 1, 20, task="identify"), request("a", 1, 6)]
    short, long, longer, whole = (scheduler_with(each).next_batch(0).cost_s for each in rows)
    assert short < long == longer < whole


def test_tempo_goes_only_to_the_models_that_take_it():
    scheduler = scheduler_with(request("a", 0), request("b", 1), tempo=1.5, fixed_tempo=frozenset({1}))
    assert [scheduler.next_batch(0).entries[0].row.tempo for _ in "ab"] == [1.5, 1]


def test_partials_of_a_later_model_take_their_sessions_share_of_the_time_and_no_more():
    models = {"w": 1} | dict.fromkeys("abcdefghi", 0)
    scheduler = scheduler_with(*(request(name, model, 4, Kind.PARTIAL) for name, model in models.items()))
    now, spent_s = 0.0, [0.0, 0.0]
    while now < 60:
        batch = scheduler.next_batch(now)
        now += batch.cost_s
        spent_s[batch.model] += batch.cost_s
        for result in scheduler.finish(batch, [None] * len(batch.entries)):
            scheduler.submit(result.request, now)
    assert 0.07 < spent_s[1] / now < 0.13


async def test_live_work_of_the_first_model_does_not_wait_for_a_later_models_batch():
    later, done = LaterModel(), []
    batcher = Batcher(Scheduler(COSTS, Policy()), engine_of([[ToneModel(), later]], 1).workers, id, 60)
    for name in ("slow", "queued", "file", "live"):
        batcher.open(name, lambda result: done.append(result.request.source))
    later.gate.clear()
    try:
        batcher.submit(request("slow", 1))
        await until(lambda: batcher.busy)
        for each in (request("queued", 1), request("file", 0, bulk=True), request("live", 0)):
            batcher.submit(each)
        await until(lambda: done)
        await asyncio.sleep(0.05)
        assert (done, batcher.busy) == (["live"], 1)
        assert batcher.slowdowns == [1, 1]
        later.gate.set()
        await until(lambda: len(done) == 4 and not batcher.busy)
    finally:
        later.gate.set()
        batcher.shut_down()


async def test_a_later_model_that_fails_takes_no_worker_from_the_first():
    later, outcomes = LaterModel(), {}
    later.hook = lambda rows: 1 / 0
    batcher = Batcher(Scheduler(COSTS, Policy()), engine_of([[ToneModel(), later]], 1).workers, id, 60)
    for name, model in (("broken", 1), ("sound", 0)):
        batcher.open(name, lambda result: outcomes.update({result.request.source: result.outcome}))
        batcher.submit(request(name, model))
    await until(lambda: len(outcomes) == 2 and not batcher.busy)
    batcher.shut_down()
    assert (outcomes["broken"].code, outcomes["sound"].text, batcher.healthy) == ("model_error", "", True)


async def test_a_model_is_given_only_the_hints_and_the_language_that_fit_it():
    models, rows = [ToneModel(), LaterModel()], []
    models[0].hook = models[1].hook = rows.extend
    [worker] = engine_of([models], 1).workers
    hints = ("Tutti", "Wellington", "oboe")
    for model in (0, 1):
        await worker.run([Row(say([1]), "zh-Hant", hints, model=model)])
    worker.close()
    assert [(row.language, row.hints) for row in rows] == [(None, hints), ("zh-Hant", ("Tutti", "oboe"))]


def test_a_source_takes_slots_by_what_its_last_finals_needed():
    usage, weight, slots = Usage(0), [1.0, 4.0].__getitem__, []
    assert usage.slots(weight) is None
    for segment, model in enumerate([0, 1, 1, 1, 1, 0, 0, 0, 0]):
        usage.add(request("a", 1, 3, Kind.PARTIAL, segment), 0)
        usage.add(request("a", model, 3, Kind.SPECULATIVE, segment), 0)
        usage.add(request("a", model, 3, Kind.FINAL, segment), 0)
        slots.append(usage.slots(weight))
    assert (slots[0], slots[4], slots[8]) == (1, 4, 1)
