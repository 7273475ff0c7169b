"""Keeps decoded audio on its file's clock, and tells where some is missing."""

#: Less than this is a recorder's jitter, and silence for it would only split words.
_JITTER_S = 0.1
#: A step back by more than this is a new clock.
_RESTART_S = 1.0
#: All gaps together may last this long, and ten times the audio besides. A jump past that is a new clock.
_MOST_SILENCE_S, _SILENCE_FOR_AUDIO = 3600, 10
_MOST_PLACES, _MOST_SHOWN = 1000, 5

Span = tuple[float, float]


class Timeline:
    """Audio is never dropped to fit the clock. Times are seconds from the start of what is given out."""

    def __init__(self) -> None:
        self.end_s = 0.0
        self.damage: list[Span] = []
        #: Gaps with no sign of damage, as a muted microphone leaves them.
        self.gaps: list[Span] = []
        self._spare_s = float(_MOST_SILENCE_S)
        self._origin_s = self._former_origin_s = self._due_s = 0.0

    def start_clock(self, time_s: float) -> None:
        """The file's `time_s` is now."""
        self._origin_s = self._former_origin_s = time_s - self.end_s
        self._due_s = time_s

    def place(self, time_s: float, length_s: float, *, damaged: bool, longest_gap_s: float) -> float:
        """Add a frame, and return how much silence goes before it. `damaged` is about what precedes it."""
        gap_s = time_s - self._origin_s - self.end_s
        if abs(time_s - self._due_s) > _RESTART_S and abs(time_s - self._former_origin_s - self.end_s) < 0.5:
            # The timestamps were wrong for a while, and are right again.
            self._origin_s, gap_s = self._former_origin_s, 0
        elif time_s < self._due_s - _RESTART_S or gap_s > min(longest_gap_s, self._spare_s):
            self._former_origin_s, self._origin_s, gap_s = self._origin_s, time_s - self.end_s, 0
        gap_s = gap_s if gap_s > (0 if damaged else _JITTER_S) else 0
        if damaged or gap_s:
            _add(self.damage if damaged else self.gaps, self.end_s, self.end_s + gap_s)
        self._spare_s += _SILENCE_FOR_AUDIO * length_s - gap_s
        self._due_s = time_s + length_s
        self.end_s += gap_s + length_s
        return gap_s


def describe(spans: list[Span]) -> str:
    places = [
        f"from {start:.1f} to {end:.1f} s" if end - start > _JITTER_S else f"at {start:.1f} s"
        for start, end in spans[:_MOST_SHOWN]
    ]
    later = f" and in more places up to {spans[-1][1]:.1f} s" if spans[_MOST_SHOWN:] else ""
    return ", ".join(places) + later


def _add(spans: list[Span], start_s: float, end_s: float) -> None:
    if spans and (start_s - spans[-1][1] < 0.5 or len(spans) == _MOST_PLACES):
        start_s = spans.pop()[0]
    spans.append((start_s, end_s))
