"""What a benchmark offers, and what it asks of the server."""

from dataclasses import dataclass
from enum import StrEnum


@dataclass(frozen=True)
class Load:
    """What each stream offers."""

    duration_s: float = 30.0
    gap_s: float = 1.0
    frame_ms: int = 100
    seed: int = 0


class Delay(StrEnum):
    FINAL = "final"
    SHOWN = "shown"


@dataclass(frozen=True)
class Goal:
    """What a stream count must meet to be held."""

    delay: Delay = Delay.FINAL
    max_p95_s: float = 1.5
    max_wer_percent: float | None = None
    max_partial_gap_s: float | None = None

    def __str__(self) -> str:
        what = "to the final" if self.delay is Delay.FINAL else "until the last word is shown"
        parts = [f"p95 from end of speech {what} at most {self.max_p95_s:g} s"]
        if self.max_wer_percent is not None:
            parts.append(f"WER at most {self.max_wer_percent:g}%")
        if self.max_partial_gap_s is not None:
            parts.append(f"p95 gap between partials at most {self.max_partial_gap_s:g} s")
        return ", ".join([*parts, "no refusal or error"])
