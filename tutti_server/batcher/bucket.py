"""A token bucket, with no clock of its own."""


class TokenBucket:
    """Starts full. Each call gives the rate, since that may follow the load."""

    def __init__(self, burst: float) -> None:
        self._burst = self._tokens = burst
        self._filled_at = float("-inf")

    def level(self, per_s: float, now: float) -> float:
        earned, self._filled_at = (now - self._filled_at) * per_s, now
        self._tokens = min(self._burst, self._tokens + earned)
        return self._tokens

    def spend(self, amount: float, per_s: float, now: float, *, most_debt: float = 0.0) -> bool:
        """Whether there was that much. If not, it is taken all the same, down to `most_debt` below zero."""
        left = self.level(per_s, now) - amount
        self._tokens = max(-most_debt, left)
        return left >= 0
