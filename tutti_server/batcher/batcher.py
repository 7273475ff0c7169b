"""Runs the scheduler's batches on workers, and hands each result to the source that asked."""

import asyncio
import itertools
import logging
import math
from collections import Counter, deque
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass

from tutti_server.batcher.records import Failure, Request, Result, Row, Transcript
from tutti_server.batcher.scheduler import Batch, Scheduler
from tutti_server.batcher.workers import PROBE, RemoteWorker, Worker, WorkerLost

log = logging.getLogger(__name__)

#: Past this share of live work, partials have the policy's faster tempo, and speculation is charged.
BUSY_FROM = 0.5
_UTILIZATION_HORIZON_S = 5.0
#: Admission follows the machine's speed slowly, and the size of batches quickly.
_SLOWDOWN_HORIZON_S, _SCHEDULER_HORIZON_S = 60.0, 3.0
#: A worker that fails a batch, and then this many probes, has failed. Probes go on, at the longer interval.
_PROBES, _PROBE_AGAIN_S, _PROBE_FAILED_S = 3, 0.1, 2.0


@dataclass(frozen=True)
class BatchReport:
    batch: Batch
    worker: int
    started_at: float
    compute_s: float


@dataclass(eq=False)
class _Run:
    batch: Batch
    live_share: float
    #: It has shared its worker's cores with another batch, so its time says little of the machine's speed.
    overlapped: bool = False


class Batcher:
    """Lives on one event loop. Times are that loop's.

    A later model's batch can take seconds, so the first model's live work runs beside it on the same worker.
    """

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
        #: Those that fail even on sound audio, with their last failure. They take no batches.
        self.failed: dict[Worker, Failure] = {}
        #: Each model's measured time over its foreseen time, lately.
        self.slowdowns = [1.0] * len(scheduler.costs)
        self._free = deque(workers)
        self._running: dict[Worker, list[_Run]] = {}
        self._hung_calls: Counter[Worker] = Counter()
        self._report = report
        self._hang_s = hang_s
        self._hang = Failure(f"a worker has not answered for {hang_s:g} s; restart the server", "worker_hung")
        self._loop = asyncio.get_running_loop()
        self._receivers: dict[str, Callable[[Result], None]] = {}
        self._tasks: set[asyncio.Task[None]] = set()
        self._wake: asyncio.Handle | None = None
        self._utilization = self._live_utilization = 0.0
        self._utilization_at = self._loop.time()

    @property
    def busy(self) -> int:
        return len(self.workers) - len(self._free) - len(self.failed)

    @property
    def healthy(self) -> bool:
        """False while a worker hangs, or once every worker has failed."""
        return not self.hung and len(self.failed) < len(self.workers)

    def utilization(self) -> float:
        """The share of the workers' time in use over the last few seconds."""
        now = self._loop.time()
        span_s = now - self._utilization_at
        live_workers = sum(max(run.live_share for run in runs) for runs in self._running.values())
        busy, live = self.busy / len(self.workers), live_workers / len(self.workers)
        self._utilization = _moving_average(self._utilization, busy, span_s, _UTILIZATION_HORIZON_S)
        self._live_utilization = _moving_average(self._live_utilization, live, span_s, _UTILIZATION_HORIZON_S)
        self._utilization_at = now
        return self._utilization

    def weight(self, model: int) -> float:
        """What a stream of this model costs, in streams of the first."""
        costs, policy = self.scheduler.costs, self.scheduler.policy
        tempos = [1.0 if each in policy.fixed_tempo else policy.tempo for each in (0, model)]
        slowdown = max(1.0, self.slowdowns[model] / self.slowdowns[0])
        return slowdown * (costs[model].per_stream_s / tempos[1]) / (costs[0].per_stream_s / tempos[0])

    def set_workers(self, workers: Sequence[Worker]) -> None:
        """Grow or shrink, but not to none. A worker that is left out still finishes its batch."""
        self.utilization()
        self.workers = list(workers)
        self.hung &= set(workers)
        self.failed = {worker: failure for worker, failure in self.failed.items() if worker in workers}
        self._free = deque(worker for worker in workers if worker not in self._running)
        self._dispatch()

    def open(self, source: str, receive: Callable[[Result], None]) -> None:
        """`receive` gets the source's results as they finish, never from inside `submit`."""
        self.scheduler.open(source)
        self._receivers[source] = receive

    def close(self, source: str) -> None:
        self.scheduler.close(source)
        del self._receivers[source]

    def submit(self, request: Request) -> None:
        self.utilization()
        busy = self._live_utilization > BUSY_FROM
        self.scheduler.submit(request, self._loop.time(), busy=busy)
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

    def _dispatch(self) -> None:
        if self._wake:
            self._wake.cancel()
        self._wake = None
        if len(self.hung | set(self.failed)) == len(self.workers):
            failure = next(iter(self.failed.values()), self._hang)
            self._deliver(self.scheduler.fail(self.scheduler.take_all(), failure, retry=False))
        while self._free and (batch := self.scheduler.next_batch(self._loop.time())):
            self.utilization()
            self._start(self._free.popleft(), batch)
        for worker in filter(self._can_overtake, list(self._running)):
            if batch := self.scheduler.next_batch(self._loop.time(), overtaking=True):
                self.utilization()
                self._start(worker, batch)
        if self._free and (closes_at := self.scheduler.window_closes_at()) is not None:
            self._wake = self._loop.call_at(closes_at + 0.001, self._dispatch)

    def _can_overtake(self, worker: Worker) -> bool:
        if self._free or not all(run.batch.model for run in self._running[worker]):
            return False
        return worker in self.workers and worker not in self.hung and worker not in self.failed

    def _start(self, worker: Worker, batch: Batch) -> None:
        runs = self._running.setdefault(worker, [])
        runs.append(_Run(batch, batch.live_share))
        for run in runs:
            run.overlapped |= len(runs) > 1
        task = self._loop.create_task(self._run(worker, self.workers.index(worker), runs[-1]))
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)

    async def _run(self, worker: Worker, index: int, run: _Run) -> None:
        try:
            await self._run_batch(worker, index, run)
        except Exception:
            log.exception("batcher failed", extra={"worker": index})
        self.utilization()
        self._running[worker].remove(run)
        if not self._running[worker]:
            del self._running[worker]
            if worker in self.workers:
                self._free.append(worker)
        self._dispatch()

    async def _run_batch(self, worker: Worker, index: int, run: _Run) -> None:
        batch, started_at = run.batch, self._loop.time()
        outcome = await self._call(worker, index, [entry.row for entry in batch.entries], batch)
        if isinstance(outcome, list):
            started_at += worker.waited_s if isinstance(worker, RemoteWorker) else 0.0
            try:
                report = BatchReport(batch, index, started_at, self._loop.time() - started_at)
                self._measure(report, overlapped=run.overlapped)
            finally:
                self._deliver(self.scheduler.finish(batch, outcome))
        elif outcome:
            sources = [entry.request.source for entry in batch.entries]
            log.warning("batch failed", exc_info=outcome, extra={"sources": sources})
            await self._recover(worker, index, run, outcome)

    async def _call(
        self, worker: Worker, index: int, rows: list[Row], batch: Batch
    ) -> list[Transcript] | BaseException | None:
        """None if the worker hung, and has come back. `batch` has then been given up."""
        call = asyncio.ensure_future(worker.run(rows))
        try:
            await asyncio.wait([call], timeout=self._hang_s + batch.cost_s)
            if not call.done():
                await self._wait_out_hang(worker, index, batch, call)
                return None
            return (
                RuntimeError("the call was cancelled")
                if call.cancelled()
                else call.exception() or call.result()
            )
        finally:
            call.cancel()

    async def _recover(self, worker: Worker, index: int, run: _Run, error: BaseException) -> None:
        """A probe tells a bad row from a bad worker, so no client can take a sound worker out of use."""
        batch, failure = run.batch, Failure(f"{type(error).__name__}: {error}")
        lost = isinstance(error, WorkerLost)
        if lost or not all(entry.request.row.is_finite for entry in batch.entries):
            self._deliver(self.scheduler.fail(batch, failure, lost=lost))
            return
        if (probed := await self._call(worker, index, [PROBE], batch)) is None:
            return
        self._deliver(self.scheduler.fail(batch, failure, lost=not isinstance(probed, list)))
        run.live_share = 0.0
        for probes in itertools.count(1):
            if not isinstance(probed, BaseException) or worker not in self.workers:
                break
            if probes == _PROBES:
                log.error("worker failed", exc_info=probed, extra={"worker": index})
                message = f"the model fails on any audio ({failure.message}); restart the server"
                self.failed[worker] = Failure(message, "worker_failed")
            self._dispatch()
            await asyncio.sleep(_PROBE_AGAIN_S if probes < _PROBES else _PROBE_FAILED_S)
            probed = await self._call(worker, index, [PROBE], Batch([], 0.0))
        if self.failed.pop(worker, None):
            log.warning("worker came back", extra={"worker": index})

    async def _wait_out_hang(self, worker: Worker, index: int, batch: Batch, call: Awaitable[object]) -> None:
        log.error("worker hung", extra={"worker": index})
        self.failed.pop(worker, None)
        if worker in self.workers:
            self.hung.add(worker)
        # Another machine may well answer; another thread over the same model would hang too.
        retry = isinstance(worker, RemoteWorker) and len(self.hung) < len(self.workers)
        self._deliver(self.scheduler.fail(batch, self._hang, retry=retry, lost=True))
        self._dispatch()
        self._hung_calls[worker] += 1
        await asyncio.gather(call, return_exceptions=True)
        self._hung_calls -= Counter([worker])
        if worker not in self._hung_calls:
            self.hung.discard(worker)
            log.warning("worker came back", extra={"worker": index})

    def _measure(self, report: BatchReport, *, overlapped: bool) -> None:
        # Weighted by foreseen time, so that one stalled batch cannot swing it.
        cost_s = max(report.batch.cost_s, 1e-3)
        ratio, span_s = report.compute_s / cost_s, cost_s / len(self.workers)
        model, recent = report.batch.model, self.scheduler.slowdowns
        if not overlapped:
            self.slowdowns[model] = _moving_average(self.slowdowns[model], ratio, span_s, _SLOWDOWN_HORIZON_S)
        recent[model] = _moving_average(recent[model], ratio, span_s, _SCHEDULER_HORIZON_S)
        self._report(report)

    def _deliver(self, results: list[Result]) -> None:
        # Through the loop's own queue, which keeps their order and confines a receiver's fault to itself.
        for result in results:
            self._loop.call_soon(self._hand_over, result)

    def _hand_over(self, result: Result) -> None:
        if receive := self._receivers.get(result.request.source):
            receive(result)


def _moving_average(average: float, value: float, span_s: float, horizon_s: float) -> float:
    """An exponential moving average, after `value` has held for `span_s`."""
    return average + (1 - math.exp(-span_s / horizon_s)) * (value - average)
