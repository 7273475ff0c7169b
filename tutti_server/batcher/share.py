"""A session's share of the workers: what it has been charged, and when its next final is due."""

from tutti_server.batcher.bucket import TokenBucket

#: In rows of one second, for each second that passes. A speaker who gives nothing but short answers, each
#: behind its context, stays under it. Each channel after the first adds one.
RATE = 3
#: What a session may save up, so that a caller who catches up after an outage is still live.
BURST = 60
#: Speculation is wasted when speech resumes, so it must leave this much for finals.
RESERVE = 40


class Share:
    def __init__(self) -> None:
        self.sources = 0
        #: When its work last went into a batch.
        self.served_at = float("-inf")
        self._credit = TokenBucket(BURST)
        self._deadline = float("-inf")

    def charge(self, rows: float, now: float, *, speculative: bool = False) -> bool:
        """Work that the session cannot pay for is not charged, and is no longer live."""
        rate = RATE + self.sources - 1
        can_pay = rows <= self._credit.level(rate, now) - RESERVE * speculative
        return can_pay and self._credit.spend(rows, rate, now)

    def deadline(self, cost_s: float, now: float) -> float:
        """A virtual clock: when this final would be done if the session had a worker to itself."""
        self._deadline = max(self._deadline, now) + cost_s
        return self._deadline
