"""A model replica, and the worker that stands for it in a gateway's batcher."""

import logging
import time
from collections import deque
from collections.abc import Sequence
from contextvars import Context
from dataclasses import dataclass, replace

from ray.exceptions import RayError
from ray.serve.exceptions import RayServeException
from ray.serve.handle import DeploymentHandle

from tutti_server.batcher.records import Row, Transcript
from tutti_server.batcher.workers import PROBE, RemoteWorker, Worker, WorkerLost
from tutti_server.gateway.cluster.hooks import WANTED
from tutti_server.gateway.cluster.pool import WorkerPool
from tutti_server.gateway.cluster.process import set_up_replica
from tutti_server.gateway.cluster.records import ReplicaInfo
from tutti_server.gateway.engine import StartEngine, time_engine
from tutti_server.gateway.settings import Settings, StartError

log = logging.getLogger(__name__)

_UTILIZATION_BEATS = 10
#: A batch that was longer on its way had waited for a replica, which says nothing of the model's speed.
_LONGEST_HOP_S = 0.25


@dataclass(frozen=True)
class Answer:
    #: A fault comes back as text: Serve would log a raised one, whose message can quote a client's hints.
    outcome: list[Transcript] | str
    waited_s: float
    ran_s: float


class ReplicaError(Exception):
    pass


class ModelReplica:
    """Runs the gateways' batches in the order of their arrival, then jobs. Serve drains it before it goes."""

    async def __init__(self, settings: Settings, start_engine: StartEngine) -> None:  # type: ignore[misc]
        name = set_up_replica()
        try:
            engine = await start_engine(settings)
            # A segment's next partial may go to another replica.
            models = [replace(model, takes_cache=False) for model in engine.models]
            self._info = ReplicaInfo(name, models, await time_engine(engine), len(engine.workers))
        except StartError as error:
            log.error("a model replica cannot start", extra={"cause": str(error)})
            raise
        self._hang_s = settings.limits.hang_s
        #: For the first model and for the later ones, so that a long batch of theirs holds up none of its.
        self._pools = WorkerPool(engine.workers), WorkerPool(engine.workers)
        self._busy_since: dict[tuple[Worker, bool], float] = {}
        self._worked_s = 0.0
        self._last_batch_failed = self._probe_failed = False
        self._marks = deque([(time.monotonic(), 0.0)], maxlen=_UTILIZATION_BEATS)
        self._wanted: dict[str, float] = {}

    async def run(self, name: str, rows: Sequence[Row], for_job: bool = False) -> Answer:
        """`name` is for the router."""
        arrived_at, later = time.monotonic(), rows[0].model > 0
        async with self._pools[later].take(for_job=for_job) as worker:
            started_at = self._busy_since[worker, later] = time.monotonic()
            try:
                outcome: list[Transcript] | str = await worker.run(rows)
            except Exception as error:
                log.warning("batch failed", exc_info=error, extra={"rows": len(rows)})
                outcome = f"{type(error).__name__}: {error}"
            finally:
                self._worked_s += time.monotonic() - self._busy_since.pop((worker, later))
        self._last_batch_failed = isinstance(outcome, str)
        return Answer(outcome, started_at - arrived_at, time.monotonic() - started_at)

    async def describe(self, wanted: float | None) -> ReplicaInfo:
        if wanted is not None:
            self._wanted = {WANTED: wanted}
        now = time.monotonic()
        worked_s = self._worked_s + sum(now - since for since in self._busy_since.values())
        then, worked_then_s = self._marks[0]
        self._marks.append((now, worked_s))
        utilization = (worked_s - worked_then_s) / (now - then) / self._info.workers
        return replace(
            self._info,
            busy=len({worker for worker, _ in self._busy_since}),
            hung=self._hung(),
            failed=self._info.workers * self._probe_failed,
            utilization=min(1.0, utilization),
        )

    async def record_autoscaling_stats(self) -> dict[str, float]:
        return self._wanted

    async def check_health(self) -> None:
        """Serve replaces a replica that fails three checks in a row. A probe rules out a bad row."""
        if self._hung():
            raise RuntimeError(f"a batch has run for over {self._hang_s:g} s")
        self._probe_failed = self._last_batch_failed and isinstance(
            (await self.run("", [PROBE])).outcome, str
        )
        if self._probe_failed:
            raise RuntimeError("the model fails on any audio")

    def _hung(self) -> int:
        now = time.monotonic()
        return len({worker for (worker, _), since in self._busy_since.items() if now - since > self._hang_s})


class ReplicaWorker(RemoteWorker):
    def __init__(
        self, replicas: DeploymentHandle[ModelReplica], name: str, *, for_jobs: bool = False
    ) -> None:
        self._run, self._name, self._for_jobs = replicas.options(method_name="run"), name, for_jobs

    async def run(self, rows: Sequence[Row]) -> list[Transcript]:
        sent_at = time.monotonic()
        try:
            # Calls made inside one Serve request, as in a drain, would share an id, and only one be routed.
            answer: Answer = await Context().run(self._run.remote, self._name, rows, self._for_jobs)
        except (RayError, RayServeException) as error:
            raise WorkerLost(f"the model replica did not answer ({type(error).__name__})") from None
        self.waited_s = max(answer.waited_s, time.monotonic() - sent_at - answer.ran_s - _LONGEST_HOP_S)
        if isinstance(answer.outcome, str):
            raise ReplicaError(answer.outcome)
        return answer.outcome

    def close(self) -> None:
        """The replica is Serve's to stop."""
