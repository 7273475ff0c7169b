"""Chooses the next stream count of a search, and says what the runs add up to."""

from collections.abc import Sequence

from tutti.bench.summary import Run

MOST_STREAMS = 10_000
#: A search stops when the counts held and not held are this near.
_PRECISION = 0.05
#: With fewer, a p95 rests on less than five utterances.
_ENOUGH_UTTERANCES = 100


def most_held(runs: Sequence[Run]) -> int | None:
    """A run in which the server refused some streams counts for those that it admitted."""
    return max((run.admitted for run in runs if run.admitted_held), default=None)


def next_count(runs: Sequence[Run]) -> int | None:
    """Double until a count is not held, then halve the difference. An invalid run ends the search."""
    if not runs[-1].valid:
        return None
    low = most_held(runs) or 0
    above = _least_above(runs, low)
    if above is None:
        return min(2 * low, MOST_STREAMS) if low < MOST_STREAMS else None
    if above.refusals and low < above.admitted:
        return above.admitted
    if above.refusals and 0 < low == above.admitted:
        return None
    return (low + above.streams) // 2 if above.streams - low > max(1, _PRECISION * low) else None


def finding(runs: Sequence[Run]) -> str:
    """One sentence: how many streams were held, and why the next count was not."""
    best = most_held(runs) or 0
    held = f"{best} stream{' was' if best == 1 else 's were'} held" if best else "no stream count was held"
    above = _least_above(runs, best) or min(
        (run for run in runs if run.streams > best), key=lambda run: run.streams, default=None
    )
    if above is None:
        return f"{held}, and no higher count was tried."
    outcome = "failed" if above.valid else "could not be measured"
    return f"{held}; {above.streams} {outcome} ({'; '.join(above.reasons)})."


def advice(runs: Sequence[Run]) -> list[str]:
    best = most_held(runs)
    lines = [f"Recommended: tutti serve --max-sessions {best}" if best else "No stream count was held."]
    above = _least_above(runs, best or 0)
    if above and above.refusals and above.admitted <= (best or 0):
        lines.append(
            f"The server admitted {above.admitted} of {above.streams} streams. To measure further, raise its "
            "own limit: start it with a higher --max-sessions (and a higher cap for the key, if it has one)."
        )
    elif best and above is None:
        lines.append("No higher count was validly measured, so the server may hold more.")
    elif best and above and above.admitted - best > max(1, _PRECISION * best):
        lines.append(f"The limit lies between {best} and {above.admitted}; --search finds it.")
    measured = sum(run.final_s.count for run in runs if run.admitted == best and run.final_s)
    if lower := [run.streams for run in runs if run.valid and not run.held and run.streams < (best or 0)]:
        lines.append(f"A lower count ({lower[0]}) was not held; confirm with a longer --duration-s.")
    elif 0 < measured < _ENOUGH_UTTERANCES:
        lines.append(f"This rests on few utterances ({measured}); confirm with a longer --duration-s.")
    return lines


def _least_above(runs: Sequence[Run], count: int) -> Run | None:
    return min(
        (run for run in runs if run.valid and run.streams > count), key=lambda r: r.streams, default=None
    )
