"""Who is in the deployment, who may join it, and how large it should be. No I/O and no clock.

It keeps nothing that the replicas do not repeat within a beat, so a new roster can take over from a lost one.
"""

import math
from collections import Counter
from dataclasses import dataclass
from statistics import fmean

from tutti_server.gateway.access.admission import SESSIONS_PER_PROCESS, key_refusal, streams_carried
from tutti_server.gateway.cluster.records import BEAT_S, SILENT_S, Denial, Figures, ReplicaInfo, Report, View
from tutti_server.gateway.cluster.totals import Totals
from tutti_server.gateway.settings import Settings

#: More replicas are wanted from this share of what the present ones carry, since they take time to start.
TARGET_LOAD = 0.7
#: Queued audio wants enough replicas to clear it in this time.
CLEAR_S = 1.0
#: A new roster names no model replica, so no one is admitted, until every gateway could say whom it holds.
LISTEN_FIRST_S = 3 * BEAT_S


@dataclass
class _Gateway:
    sessions: Counter[str]
    slots: Counter[str]
    figures: Figures
    heard_at: float


class Roster:
    def __init__(self, settings: Settings, now: float) -> None:
        self.replicas: list[ReplicaInfo] = []
        self._settings = settings
        self._gateways: dict[str, _Gateway] = {}
        self._totals = Totals(now, has_jobs=bool(settings.data_dir))
        self._opens_at = math.inf

    def take(self, report: Report, now: float) -> View:
        self.forget_silent(now)
        self._opens_at = min(self._opens_at, now + LISTEN_FIRST_S)
        self._totals.add(report.gateway, report.figures, now)
        gateway = self._gateways[report.gateway] = _Gateway(
            report.sessions, report.slots, report.figures, now
        )
        verdicts = [self._grant(gateway, owner, report) for owner in report.asks]
        limit, whole = self.limit(), None
        if report.wants_whole:
            whole = self._totals.whole(self._figures(), self.replicas, limit, now)
        replicas = self.replicas if now >= self._opens_at else []
        full = bool(self._full(gateway))
        return View(
            replicas,
            limit,
            self._slots().total(),
            full,
            self.gateways_wanted(),
            self._sharers(),
            verdicts,
            whole,
        )

    def forget_silent(self, now: float) -> None:
        self._gateways = {
            name: each for name, each in self._gateways.items() if now - each.heard_at < SILENT_S
        }

    def limit(self) -> int:
        if self._settings.max_sessions or not self.replicas:
            return self._settings.max_sessions or 0
        gateways = sum(not each.jobs and each.status["state"] != "draining" for each in self._figures())
        carried = sum(
            self._streams_of(replica) * replica.sound_workers / replica.workers for replica in self.replicas
        )
        return max(1, min(SESSIONS_PER_PROCESS * gateways, int(carried + self._spare_slots())))

    def replicas_wanted(self) -> float:
        """For the audio that waits, and for the audio that open sessions will bring.

        The queue alone would not do: it is empty whenever there are just enough replicas.
        """
        if not self.replicas:
            return 0.0
        replica = self.replicas[0]
        queues = [each.status["queue"][rank] for each in self._figures() for rank in ("final", "bulk")]
        queued_s = self._slowdown() * sum(queue["cost_s"] for queue in queues)
        streams = self._slots().total() - self._spare_slots()
        return streams / self._streams_of(replica) / TARGET_LOAD + queued_s / replica.workers / CLEAR_S

    def gateways_wanted(self) -> float:
        cores = sum(each.cpu for each in self._figures() if not each.jobs)
        return max(self._slots().total() / SESSIONS_PER_PROCESS, cores) / TARGET_LOAD

    def _grant(self, gateway: _Gateway, owner: str, report: Report) -> Denial | None:
        full, slots = self._full(gateway), self._slots()
        per_key = report.sessions_allowed.get(owner, self._settings.max_sessions_per_key)
        sessions = sum(each.sessions[owner] for each in self._gateways.values())
        free = self.limit() - slots.total() - 1
        if refusal := key_refusal(sessions, slots[owner] + 1, free, per_key, report.several_keys):
            return Denial("overloaded", full) if full else Denial(refusal.code, refusal.message)
        # Even with no free slot, since its gateway may evict an idle session for it.
        gateway.sessions[owner] += 1
        if full:
            return Denial("overloaded", full, within_key_limit=True)
        gateway.slots[owner] += 1
        return None

    def _full(self, gateway: _Gateway) -> str | None:
        if (sessions := self._slots().total()) >= self.limit():
            return f"the deployment is full at {sessions} sessions; try again shortly"
        if not self._settings.max_sessions and gateway.slots.total() >= SESSIONS_PER_PROCESS:
            return f"this gateway is full at {SESSIONS_PER_PROCESS} sessions; try again for another"
        return None

    def _sharers(self) -> int:
        at_work = (
            each.slots.total()
            or each.figures.status["queue"]["bulk"]["length"]
            or (each.figures.jobs or {}).get("running")
            for each in self._gateways.values()
        )
        return max(1, sum(map(bool, at_work)))

    def _slots(self) -> Counter[str]:
        return sum((each.slots for each in self._gateways.values()), Counter())

    def _spare_slots(self) -> float:
        return sum(each.spare_slots for each in self._figures())

    def _figures(self) -> list[Figures]:
        return [each.figures for each in self._gateways.values()]

    def _slowdown(self) -> float:
        return fmean([each.slowdown for each in self._figures()] or [1.0])

    def _streams_of(self, replica: ReplicaInfo) -> float:
        return streams_carried(replica.costs[0], replica.workers, self._slowdown())
