"""Who is in the deployment, who may join it, and how large it should be. No I/O and no clock.

It keeps nothing that the replicas do not repeat within a beat, so a new roster can take over from a lost one.
"""

import math
from collections import Counter
from dataclasses import dataclass
from statistics import fmean

from tutti_server.gateway.cluster.records import BEAT_S, SILENT_S, Card, Figures, Report, View
from tutti_server.gateway.cluster.totals import Totals
from tutti_server.gateway.service import FINALS_SHARE, SESSIONS_PER_PROCESS
from tutti_server.gateway.settings import Settings

#: More replicas are wanted from this share of what the present ones carry, since they take time to start.
TARGET_LOAD = 0.7
#: Queued audio wants enough replicas to clear it in this time.
CLEAR_S = 1.0
#: A new roster names no model replica, so no one is admitted, until every gateway could say whom it holds.
LISTEN_FIRST_S = 3 * BEAT_S


@dataclass
class _Gateway:
    seats: Counter[str]
    figures: Figures
    heard_at: float


class Roster:
    def __init__(self, settings: Settings, now: float) -> None:
        self.cards: list[Card] = []
        self._settings = settings
        self._gateways: dict[str, _Gateway] = {}
        self._totals = Totals(now)
        self._opens_at = math.inf

    def take(self, report: Report, now: float) -> View:
        self.forget_silent(now)
        self._opens_at = min(self._opens_at, now + LISTEN_FIRST_S)
        self._totals.add(report.gateway, report.figures, now)
        gateway = self._gateways[report.gateway] = _Gateway(report.seats, report.figures, now)
        verdicts = [self._seat(gateway, owner) for owner in report.asks]
        limit, whole = self.limit(), None
        if report.wants_whole:
            whole = self._totals.whole(self._figures(), self.cards, limit, now)
        cards = self.cards if now >= self._opens_at else []
        full = bool(self._full(gateway))
        return View(cards, limit, full, self.gateways_wanted(), self._sharers(), verdicts, whole)

    def forget_silent(self, now: float) -> None:
        self._gateways = {
            name: each for name, each in self._gateways.items() if now - each.heard_at < SILENT_S
        }

    def limit(self) -> int:
        if self._settings.max_sessions or not self.cards:
            return self._settings.max_sessions or 0
        gateways = sum(each.status["state"] != "draining" for each in self._figures())
        carried = sum(self._streams_of(card) * (1 - card.hung / card.workers) for card in self.cards)
        return max(1, min(SESSIONS_PER_PROCESS * gateways, int(carried)))

    def replicas_wanted(self) -> float:
        """For the audio that waits, and for the audio that open sessions will bring.

        The queue alone would not do: it is empty whenever there are just enough replicas.
        """
        if not self.cards:
            return 0.0
        card = self.cards[0]
        queues = [each.status["queue"][rank] for each in self._figures() for rank in ("final", "bulk")]
        queued_s = self._slowdown() * sum(
            card.cost.per_row_s * queue["length"] + card.cost.per_audio_s * queue["audio_s"]
            for queue in queues
        )
        return (
            self._seats().total() / self._streams_of(card) / TARGET_LOAD + queued_s / card.workers / CLEAR_S
        )

    def gateways_wanted(self) -> float:
        cores = sum(each.cpu for each in self._figures())
        return max(self._seats().total() / SESSIONS_PER_PROCESS, cores) / TARGET_LOAD

    def _seat(self, gateway: _Gateway, owner: str) -> tuple[str, str] | None:
        per_key = self._settings.max_sessions_per_key
        if message := self._full(gateway):
            return "overloaded", message
        if per_key and self._seats()[owner] >= per_key:
            return "key_limit", f"this key has its {per_key} sessions open; end one, or try again later"
        gateway.seats[owner] += 1
        return None

    def _full(self, gateway: _Gateway) -> str | None:
        if (sessions := self._seats().total()) >= self.limit():
            return f"the deployment is full at {sessions} sessions; try again shortly"
        if not self._settings.max_sessions and gateway.seats.total() >= SESSIONS_PER_PROCESS:
            return f"this gateway is full at {SESSIONS_PER_PROCESS} sessions; try again for another"
        return None

    def _sharers(self) -> int:
        at_work = (
            each.seats.total() or each.figures.status["queue"]["bulk"]["length"]
            for each in self._gateways.values()
        )
        return max(1, sum(map(bool, at_work)))

    def _seats(self) -> Counter[str]:
        return sum((each.seats for each in self._gateways.values()), Counter())

    def _figures(self) -> list[Figures]:
        return [each.figures for each in self._gateways.values()]

    def _slowdown(self) -> float:
        return fmean([each.slowdown for each in self._figures()] or [1.0])

    def _streams_of(self, card: Card) -> float:
        return FINALS_SHARE * card.workers / (card.cost.per_stream_s * self._slowdown())
