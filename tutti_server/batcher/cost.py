"""What a batch will cost, from timings taken at warm-up."""

from dataclasses import dataclass

_TYPICAL_SEGMENT_S = 5.0
_LONGEST_BUDGET_S = 0.2


@dataclass(frozen=True)
class Cost:
    """Seconds of a worker's time."""

    per_batch_s: float
    per_row_s: float
    per_audio_s: float

    @classmethod
    def fit(cls, short_s: float, long_s: float, several_s: float, rows: int = 1) -> "Cost":
        """From the times of one row of 1 s, `rows` rows of 5 s, and five times as many of 1 s."""
        per_row_s = max(0.0, (several_s - long_s) / (4 * rows))
        per_audio_s = max(0.0, (long_s - short_s - (rows - 1) * per_row_s) / (5 * rows - 1))
        return cls(max(0.0, short_s - per_row_s - per_audio_s), per_row_s, per_audio_s)

    def times(self, factor: float) -> "Cost":
        return Cost(self.per_batch_s * factor, self.per_row_s * factor, self.per_audio_s * factor)

    def of_row(self, audio_s: float) -> float:
        return self.per_row_s + self.per_audio_s * audio_s

    def in_rows(self, audio_s: float) -> float:
        """A row's cost, counted in rows of one second."""
        return self.of_row(audio_s) / self.of_row(1) if self.of_row(1) else audio_s

    @property
    def budget_s(self) -> float:
        """A batch long enough to spread the fixed cost, and short enough for a final to wait behind."""
        smallest_s = self.per_batch_s + self.per_row_s + self.per_audio_s
        spread_s = min(max(12 * self.per_batch_s, 5 * smallest_s), 8 * smallest_s)
        return max(0.02, min(spread_s, _LONGEST_BUDGET_S), 2 * self.per_batch_s)

    @property
    def per_stream_s(self) -> float:
        """What one second of one live stream costs in finals, in batches that are half full."""
        row_s = self.of_row(_TYPICAL_SEGMENT_S)
        of_batch = min(1.0, 2 * row_s / (self.budget_s - self.per_batch_s))
        return max(1e-6, (row_s + of_batch * self.per_batch_s) / _TYPICAL_SEGMENT_S)
