"""Workers run one batch at a time, off the event loop."""

import asyncio
import time
from collections.abc import Sequence
from typing import Protocol

import numpy as np

from tutti.threads import DaemonThread
from tutti_server.batcher.cost import Cost
from tutti_server.batcher.records import SAMPLE_RATE, Audio, Model, Row, Transcript

#: A model this slow is timed once.
_SLOW_ROUND_S = 10
#: Audio that any working model takes.
PROBE = Row(np.random.RandomState(0).normal(0, 0.003, SAMPLE_RATE // 2).astype(np.float32), draft=True)


class Worker(Protocol):
    async def run(self, rows: Sequence[Row]) -> list[Transcript]:
        """One transcript per row, all from one model. Any exception fails the whole batch.

        A batch of the first model may come while one of a later model runs, and must not wait for it.
        """
        ...

    def close(self) -> None: ...


class RemoteWorker:
    """The base of a worker in another process, which other batchers use too."""

    #: How long its last batch waited there behind theirs.
    waited_s = 0.0


class WorkerLost(Exception):
    """The worker's process went away with the batch, which is probably not to blame."""


class ThreadWorker:
    """A thread for each of the server's models, whose weights any number of workers share."""

    def __init__(self, *models: Model) -> None:
        self._models = models
        self._threads = [DaemonThread("tutti-worker") for _ in models]

    async def run(self, rows: Sequence[Row]) -> list[Transcript]:
        model = rows[0].model
        return await self._threads[model].call(lambda: run_model(self._models[model], rows))

    def close(self) -> None:
        for thread in self._threads:
            thread.close()


def run_model(model: Model, rows: Sequence[Row]) -> list[Transcript]:
    if not all(row.is_finite for row in rows):
        raise ValueError(
            "the audio holds NaN or infinite samples; check the encoding that the client declares"
        )
    transcripts = model.transcribe(rows)
    if len(transcripts) != len(rows):
        raise ValueError(f"the model returned {len(transcripts)} transcripts for {len(rows)} rows")
    return transcripts


async def warm_up(workers: Sequence[Worker], speech: Audio, rows: int, model: int = 0) -> Cost:
    """Run every worker on real speech, all at once as they will under load, and time them.

    `rows` rows of 5 s should be enough to keep the device busy.
    """
    speech = np.resize(speech, 5 * SAMPLE_RATE)
    seconds = [Row(speech[:SAMPLE_RATE], model=model) for _ in range(5 * rows)]
    shapes = [seconds[:1], [Row(speech, model=model) for _ in range(rows)], seconds]
    best = [float("inf")] * len(shapes)
    # The first round pays for paging in the weights; the best of five also rides out a noisy second.
    # A later model is slow, so it gets one round after its smallest batch. Use then corrects its cost.
    for indexes in [(0, 0, 1, 2)] if model else [(0, 1, 2)] * 5:
        for index in indexes:
            started = time.perf_counter()
            await asyncio.gather(*(worker.run(shapes[index]) for worker in workers))
            best[index] = min(best[index], time.perf_counter() - started)
        if sum(best) > _SLOW_ROUND_S:
            break
    # The same audio is no cheaper in short rows than in long ones, so their time is one more sample.
    return Cost.fit(best[0], min(best[1:]), best[2], rows)
