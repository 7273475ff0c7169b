"""Runs the scheduler's batches on workers, and hands each result to the source that asked."""

import asyncio
import logging
import math
from collections import deque
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass

from tutti_server.batcher.records import Failure, Kind, Request, Result
from tutti_server.batcher.scheduler import Batch, Scheduler
from tutti_server.batcher.workers import RemoteWorker, Worker, WorkerLost

log = logging.getLogger(__name__)

#: Speculation is wasted when speech resumes, so it is for workers with time to spare from live work.
SPECULATE_BELOW = 0.5
_UTILIZATION_HORIZON_S = 5.0
_SLOWDOWN_HORIZON_S = 60.0


@dataclass(frozen=True)
class BatchReport:
    batch: Batch
    worker: int
    started_at: float
    compute_s: float


class Batcher:
    """Lives on one event loop. Times are that loop's."""

    def __init__(
        self,
        scheduler: Scheduler,
        workers: Sequence[Worker],
        report: Callable[[BatchReport], None],
        hang_s: float,
    ) -> None:
        self.scheduler = scheduler
        self.workers = list(workers)
        self.hung: set[Worker] = set()
        #: Measured time over foreseen time, lately.
        self.slowdown = 1.0
        self._free = deque(workers)
        #: For each worker at work, the share of its batch that is live.
        self._running: dict[Worker, float] = {}
        self._report = report
        self._hang_s = hang_s
        self._loop = asyncio.get_running_loop()
        self._receivers: dict[str, Callable[[Result], None]] = {}
        self._tasks: set[asyncio.Task[None]] = set()
        self._wake: asyncio.Handle | None = None
        self._utilization = self._live_utilization = 0.0
        self._utilization_at = self._loop.time()

    @property
    def busy(self) -> int:
        return len(self.workers) - len(self._free)

    def utilization(self) -> float:
        """The share of the workers' time in use over the last few seconds."""
        now = self._loop.time()
        weight = 1 - math.exp((self._utilization_at - now) / _UTILIZATION_HORIZON_S)
        self._utilization += weight * (self.busy / len(self.workers) - self._utilization)
        live = sum(self._running.values()) / len(self.workers)
        self._live_utilization += weight * (live - self._live_utilization)
        self._utilization_at = now
        return self._utilization

    def set_workers(self, workers: Sequence[Worker]) -> None:
        """Grow or shrink, but not to none. A worker that is left out still finishes its batch."""
        self.utilization()
        self.workers = list(workers)
        self.hung &= set(workers)
        self._free = deque(worker for worker in workers if worker not in self._running)
        self._dispatch()

    def open(self, source: str, receive: Callable[[Result], None]) -> None:
        """`receive` gets the source's results in order, never from inside `submit`."""
        self.scheduler.open(source)
        self._receivers[source] = receive

    def close(self, source: str) -> None:
        self.scheduler.close(source)
        del self._receivers[source]

    def submit(self, request: Request) -> None:
        if request.kind is Kind.SPECULATIVE and not self._has_time_to_spare():
            return
        self._deliver(self.scheduler.submit(request, self._loop.time()))
        if self._wake:
            self._wake.cancel()
        # Not at once: requests from the same turn of the loop should share a batch.
        self._wake = self._loop.call_soon(self._dispatch)

    def shut_down(self) -> None:
        for pending in (*self._tasks, self._wake):
            if pending:
                pending.cancel()
        for worker in self.workers:
            worker.close()

    def _has_time_to_spare(self) -> bool:
        self.utilization()
        return self._live_utilization <= SPECULATE_BELOW

    def _dispatch(self) -> None:
        if self._wake:
            self._wake.cancel()
        self._wake = None
        if len(self.hung) == len(self.workers):
            self._give_up(self.scheduler.take_all())
        while self._free and (batch := self.scheduler.next_batch(self._loop.time())):
            self.utilization()
            worker = self._free.popleft()
            self._running[worker] = batch.live_share
            task = self._loop.create_task(self._run(worker, self.workers.index(worker), batch))
            self._tasks.add(task)
            task.add_done_callback(self._tasks.discard)
        if self._free and (closes_at := self.scheduler.window_closes_at()) is not None:
            self._wake = self._loop.call_at(closes_at + 0.001, self._dispatch)

    async def _run(self, worker: Worker, index: int, batch: Batch) -> None:
        started_at = self._loop.time()
        call = asyncio.ensure_future(worker.run([entry.request.row for entry in batch.entries]))
        try:
            await asyncio.wait([call], timeout=self._hang_s + batch.cost_s)
            if not call.done():
                await self._wait_out_hang(worker, index, batch, call)
            elif error := call.exception():
                sources = [entry.request.source for entry in batch.entries]
                log.warning("batch failed", exc_info=error, extra={"sources": sources})
                failure = Failure(f"{type(error).__name__}: {error}")
                self._deliver(self.scheduler.fail(batch, failure, lost=isinstance(error, WorkerLost)))
            else:
                self._deliver(self.scheduler.finish(batch, call.result()))
                started_at += worker.waited_s if isinstance(worker, RemoteWorker) else 0.0
                self._measure(BatchReport(batch, index, started_at, self._loop.time() - started_at))
        finally:
            call.cancel()
        self.utilization()
        del self._running[worker]
        if worker in self.workers:
            self._free.append(worker)
        self._dispatch()

    async def _wait_out_hang(self, worker: Worker, index: int, batch: Batch, call: Awaitable[object]) -> None:
        log.error("worker hung", extra={"worker": index})
        if worker in self.workers:
            self.hung.add(worker)
        # Another machine may well answer; another thread over the same model would hang too.
        self._give_up(batch, retry=isinstance(worker, RemoteWorker) and len(self.hung) < len(self.workers))
        self._dispatch()
        await asyncio.gather(call, return_exceptions=True)
        self.hung.discard(worker)
        log.warning("worker came back", extra={"worker": index})

    def _give_up(self, batch: Batch, *, retry: bool = False) -> None:
        failure = Failure(
            f"a worker has not answered for {self._hang_s:g} s; restart the server", "worker_hung"
        )
        self._deliver(self.scheduler.fail(batch, failure, retry=retry, lost=True))

    def _measure(self, report: BatchReport) -> None:
        # Weighted by foreseen time, so that one stalled batch cannot swing it.
        cost_s = max(report.batch.cost_s, 1e-3)
        weight = 1 - math.exp(-cost_s / len(self.workers) / _SLOWDOWN_HORIZON_S)
        self.slowdown += weight * (report.compute_s / cost_s - self.slowdown)
        self._report(report)

    def _deliver(self, results: list[Result]) -> None:
        # Through the loop's own queue, which keeps their order and confines a receiver's fault to itself.
        for result in results:
            self._loop.call_soon(self._hand_over, result)

    def _hand_over(self, result: Result) -> None:
        if receive := self._receivers.get(result.request.source):
            receive(result)
