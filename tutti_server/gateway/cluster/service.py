"""The service of a gateway or the jobs replica, with the whole deployment's workers, slots and figures."""

import asyncio
import logging
import time
from collections import Counter
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from typing import Any

from tutti_server.batcher.workers import Worker
from tutti_server.gateway.access.admission import slots_by_owner
from tutti_server.gateway.access.refusal import Refusal
from tutti_server.gateway.cluster.records import (
    BEAT_S,
    SILENT_S,
    Denial,
    Figures,
    ReplicaInfo,
    Report,
    View,
    Whole,
)
from tutti_server.gateway.cluster.totals import counts_of
from tutti_server.gateway.engine import Engine
from tutti_server.gateway.metrics.stats import Stats
from tutti_server.gateway.metrics.status import status_of
from tutti_server.gateway.metrics.usage import UsageCounter
from tutti_server.gateway.service import Service, State
from tutti_server.gateway.settings import Settings
from tutti_server.gateway.streams.stream import Stream

log = logging.getLogger(__name__)

_NO_ROSTER = Denial("warming", "the deployment's roster does not answer; try again shortly")


@dataclass(eq=False)
class _Reservation:
    owner: str
    refusal: Denial | None = _NO_ROSTER


@dataclass
class _Round:
    """What waits for the next report."""

    asks: list[_Reservation] = field(default_factory=list)
    wants_whole: bool = False
    whole: Whole | None = None
    due: asyncio.Event = field(default_factory=asyncio.Event)
    over: asyncio.Event = field(default_factory=asyncio.Event)


_reservation: ContextVar[_Reservation] = ContextVar("reservation")


class _Stats(Stats):
    def __init__(self, started_at: float) -> None:
        super().__init__(started_at)
        self.unreported_delays_s: list[float] = []

    def count_final(self, delay_s: float, now: float, *, bulk: bool) -> None:
        super().count_final(delay_s, now, bulk=bulk)
        if not bulk:
            self.unreported_delays_s.append(delay_s)


class ClusterService(Service):
    """Has one report under way at a time, so that the roster never sees them out of order."""

    stats: _Stats

    def __init__(
        self,
        settings: Settings,
        name: str,
        tell_roster: Callable[[Report], Awaitable[View]],
        worker_at: Callable[[str], Worker],
    ) -> None:
        super().__init__(settings, self._find_replicas)
        self.stats = _Stats(self.stats.started_at)
        self.usage = UsageCounter(self.stats.registry)
        self.view = View([], 0, 0, False, 0.0, 1, [], None)
        #: Requests under way that this gateway has passed on to the jobs replica, and that a drain waits for.
        self.relayed_changes = 0
        self._name, self._tell_roster, self._worker_at = name, tell_roster, worker_at
        self._workers: dict[tuple[str, int], Worker] = {}
        self._unopened: set[_Reservation] = set()
        self._round = _Round()
        self._reported_batches = 0
        self._heard_at = self._loop.time()
        self._cpu, self._cpu_mark = 0.0, (self._heard_at, time.process_time())
        self._reporting: asyncio.Task[None] | None = None

    @property
    def state(self) -> State:
        own = super().state
        if own == "draining" or not self.batcher:
            return own
        if not self.view.replicas or self._loop.time() - self._heard_at > SILENT_S:
            return "warming"
        return "ready" if any(replica.sound_workers for replica in self.view.replicas) else "unhealthy"

    @property
    def session_limit(self) -> int:
        return self.view.limit

    @property
    def free_capacity(self) -> int:
        return (self.capacity - self.view.slots_taken) // self.view.sharers

    @asynccontextmanager
    async def reserve(self, owner: str) -> AsyncIterator[None]:
        """Asks the roster for the slot that an `open` inside this block will take."""
        reservation = _Reservation(owner)
        self._round.asks.append(reservation)
        self._unopened.add(reservation)
        _reservation.set(reservation)
        try:
            await self._next_round()
            yield
        finally:
            self._unopened.discard(reservation)

    def leave(self, stream: Stream, *, for_good: bool = True) -> None:
        super().leave(stream, for_good=for_good)
        if for_good:
            # The client may be back at once, at another gateway.
            self._round.due.set()

    async def whole(self) -> Whole:
        """Raises Refusal."""
        self._round.wants_whole = True
        if whole := (await self._next_round()).whole:
            return whole
        raise Refusal(503, _NO_ROSTER.code, _NO_ROSTER.message)

    async def drain(self) -> None:
        await super().drain()
        await self._next_round()

    def close(self) -> None:
        if self._reporting:
            self._reporting.cancel()
        super().close()

    def _has_callers(self) -> bool:
        return bool(self.relayed_changes) or super()._has_callers()

    def _admit(self, owner: str, slots: int) -> None:
        """The roster grants one slot, before the options are read. The next report has the rest."""
        reservation = _reservation.get()
        self._unopened.discard(reservation)
        if not (denial := reservation.refusal):
            super()._admit(owner, slots)
            return
        refusal, holders = Refusal(503, denial.code, denial.message), self.holding_slots()
        if denial.within_key_limit:
            # The roster counts the newcomer against its key until it hears the outcome.
            self._round.due.set()
        else:
            holders = [each for each in holders if each.owner == owner]
        idle = self.admission.find_idle(owner, holders, refusal)
        if denial == _NO_ROSTER or not idle or idle.slots < slots:
            raise refusal
        idle.evict()

    async def _find_replicas(self, settings: Settings) -> Engine:
        self._reporting = asyncio.create_task(self._keep_reporting())
        while not self.view.replicas:
            await self._round.over.wait()
        return Engine(self.view.replicas[0].models, list(self._workers.values()), self.view.replicas[0].costs)

    async def _next_round(self) -> _Round:
        coming = self._round
        coming.due.set()
        await coming.over.wait()
        return coming

    async def _keep_reporting(self) -> None:
        while True:
            with suppress(TimeoutError):
                await asyncio.wait_for(self._round.due.wait(), BEAT_S)
            this, self._round = self._round, _Round()
            try:
                view = await asyncio.wait_for(self._tell_roster(self._report(this)), SILENT_S)
                self.view, self._heard_at, this.whole = (
                    replace(view, whole=None),
                    self._loop.time(),
                    view.whole,
                )
                for reservation, verdict in zip(this.asks, view.verdicts, strict=True):
                    reservation.refusal = verdict
                self._follow(view.replicas)
                if self.batcher:
                    self.batcher.scheduler.sharers = view.sharers
            except Exception as error:
                log.warning("no answer from the roster", exc_info=error)
            this.over.set()

    def _report(self, this: _Round) -> Report:
        streams = [stream for stream in self.holding_slots() if stream.slots]
        granted = Counter(each.owner for each in self._unopened if not each.refusal)
        sessions, slots = Counter(each.owner for each in streams) + granted, slots_by_owner(streams) + granted
        sessions.update(
            each.owner for each in self._unopened if each.refusal and each.refusal.within_key_limit
        )
        status = status_of(self)
        self._keep_unreported(status["batches"])
        delays_s, self.stats.unreported_delays_s = self.stats.unreported_delays_s, []
        counts = counts_of(status, self.stats.registry.collect())
        slowdown = self.batcher.slowdowns[0] if self.batcher else 1.0
        figures = Figures(status, counts, delays_s, slowdown, self._measure_cpu(), self.spare_slots)
        asks = [each.owner for each in this.asks]
        allowed = {owner: self.settings.sessions_allowed(owner) for owner in asks}
        return Report(
            self._name, sessions, slots, asks, figures, this.wants_whole, self.settings.several_keys, allowed
        )

    def _keep_unreported(self, batches: dict[str, Any]) -> None:
        batches["recent"] = [each for each in batches["recent"] if each["id"] > self._reported_batches]
        self._reported_batches = batches["total"]

    def _measure_cpu(self) -> float:
        (then, used_then_s), now, used_s = self._cpu_mark, self._loop.time(), time.process_time()
        if now - then >= BEAT_S:
            # Starting up is not load.
            self._cpu = (used_s - used_then_s) / (now - then) if self.holding_slots() or self.files else 0.0
            self._cpu_mark = now, used_s
        return self._cpu

    def _follow(self, replicas: list[ReplicaInfo]) -> None:
        """With no replica left the old workers stay, and Serve holds their batches until one is back."""
        places = [(replica.name, index) for replica in replicas for index in range(replica.workers)]
        if places and places != list(self._workers):
            self._workers = {each: self._workers.get(each) or self._worker_at(each[0]) for each in places}
            log.info("workers changed", extra={"replicas": len(replicas)})
        # The replicas may have changed while the service started, before it had a batcher to tell.
        if places and self.batcher and self.batcher.workers != (workers := list(self._workers.values())):
            self.models, self.batcher.scheduler.costs = replicas[0].models, replicas[0].costs
            self.batcher.set_workers(workers)
