"""Gives a model replica's workers to the gateways' batches, and the time that those leave to jobs."""

import asyncio
from collections import deque
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager

from tutti_server.batcher.scheduler import BULK_SHARE
from tutti_server.batcher.workers import Worker

#: A gateway sends a worker's next batch only once it has the last one's answer. The worker waits this long
#: for it, or jobs would get every second batch of a full replica.
HOLD_S = 0.03
#: Well below the time after which a worker is taken for hung.
_LONGEST_WAIT_S = 10.0


class WorkerPool:
    """As in one process, jobs get BULK_SHARE of a worker's time whatever else waits."""

    def __init__(self, workers: Sequence[Worker]) -> None:
        self._loop = asyncio.get_running_loop()
        #: Each with the time from which a job may have it. The earliest is first.
        self._free = deque((worker, 0.0) for worker in workers)
        self._live: deque[asyncio.Future[Worker]] = deque()
        self._jobs: deque[asyncio.Future[Worker]] = deque()
        self._job_due_at = 0.0
        self._timer: asyncio.TimerHandle | None = None

    @asynccontextmanager
    async def take(self, *, for_job: bool) -> AsyncIterator[Worker]:
        given: asyncio.Future[Worker] = self._loop.create_future()
        (self._jobs if for_job else self._live).append(given)
        self._hand_out()
        started_at = None
        try:
            worker = await given
            started_at = self._loop.time()
            yield worker
        finally:
            if given.done() and not given.cancelled():
                self._put_back(given.result(), started_at, for_job=for_job)

    def _put_back(self, worker: Worker, started_at: float | None, *, for_job: bool) -> None:
        now = self._loop.time()
        if for_job:
            ran_s = now - (started_at or now)
            self._job_due_at = now + min(_LONGEST_WAIT_S, ran_s / BULK_SHARE - ran_s)
            self._free.appendleft((worker, 0.0))
        else:
            self._free.append((worker, now + HOLD_S))
        self._hand_out()

    def _hand_out(self) -> None:
        if self._timer:
            self._timer.cancel()
        now = self._loop.time()
        self._live, self._jobs = (deque(f for f in each if not f.done()) for each in (self._live, self._jobs))
        while self._free and (self._live or self._jobs):
            job_at = self._job_due_at if self._live else min(self._job_due_at, self._free[0][1])
            if self._jobs and now >= job_at:
                self._job_due_at = now + _LONGEST_WAIT_S
                self._jobs.popleft().set_result(self._free.popleft()[0])
            elif self._live:
                self._live.popleft().set_result(self._free.pop()[0])
            else:
                self._timer = self._loop.call_at(job_at + 0.001, self._hand_out)
                return
