"""Sums a run up in figures, and judges whether its stream count was held."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import final

import numpy as np

from tutti.bench.drive import RunLog
from tutti.bench.score import NEVER, score_stream
from tutti.bench.settings import Delay, Goal

#: Later than this, the generator did not offer the load that it claims.
MOST_LATE_P99_S = 0.05
MOST_LATE_S = 0.5
OUT_OF_FILES = "generator_out_of_files"


@final
@dataclass(frozen=True)
class Spread:
    """Seconds, by nearest rank. A rank that falls among the `missing` is NEVER."""

    p50: float
    p95: float
    p99: float
    max: float
    count: int
    missing: int


@final
@dataclass(frozen=True)
class Batches:
    total: int
    mean_rows: float
    multi_session_share: float
    mean_queue_s: float
    sizes: dict[int, int]


@dataclass(frozen=True)
class Run:
    """Delays, WER and speech are those of the admitted streams. Rates are seconds of audio a second."""

    streams: int
    admitted: int
    offered_rate: float
    achieved_rate: float
    speech_share: float
    distinct_texts: int
    lateness_s: Spread | None
    words: int
    wer_percent: float | None
    partial_words: int
    partial_error_percent: float | None
    final_s: Spread | None
    shown_s: Spread | None
    first_partial_s: Spread | None
    partial_gap_s: Spread | None
    batches: Batches | None
    refusals: dict[str, int]
    refusal_s: Spread | None
    failures: dict[str, int]
    errors: dict[str, int]
    valid: bool = True
    held: bool = False
    #: The admitted streams met the goal in a valid run, whether or not others were refused.
    admitted_held: bool = False
    #: Why the run is invalid or its count not held.
    reasons: tuple[str, ...] = ()

    def delay_s(self, delay: Delay) -> Spread | None:
        return self.final_s if delay is Delay.FINAL else self.shown_s


def spread(values: Sequence[float], *, by_time: bool = False) -> Spread | None:
    """`by_time` weighs each value by itself, so that many short gaps cannot hide a long one."""
    if not len(values):
        return None
    data = np.asarray(values, float)
    ranks = np.percentile(data, [50, 95, 99], method="inverted_cdf", weights=data if by_time else None)
    p50, p95, p99 = ranks.tolist()
    return Spread(p50, p95, p99, float(data.max()), len(data), int((data == NEVER).sum()))


def summarize(log: RunLog, goal: Goal, *, partials: bool, batches: Batches | None = None) -> Run:
    admitted = [stream for stream in log.streams if stream.refusal is None]
    scores = [score_stream(stream) for stream in admitted]
    spoken = [utterance for stream in admitted for utterance in stream.script.utterances]
    speech_s = sum(end - start for utterance in spoken for start, end in utterance.speech)
    words = sum(score.words for score in scores)
    partial_words = sum(score.partial_words for score in scores)
    partial_errors = sum(score.partial_errors for score in scores)
    run = Run(
        streams=len(log.streams),
        admitted=len(admitted),
        offered_rate=float(len(log.streams)),
        achieved_rate=sum(
            stream.sent_s / max(stream.sent_by_s, stream.script.seconds) for stream in admitted
        ),
        speech_share=speech_s / sum(stream.script.seconds for stream in admitted) if admitted else 0.0,
        distinct_texts=len({utterance.text for utterance in spoken}),
        lateness_s=spread(log.lateness_s),
        words=words,
        wer_percent=100 * sum(score.word_errors for score in scores) / words if words else None,
        partial_words=partial_words,
        partial_error_percent=100 * partial_errors / partial_words if partial_words else None,
        final_s=spread([s for score in scores for s in score.final_s]),
        shown_s=spread([s for score in scores for s in score.shown_s]),
        first_partial_s=spread([s for score in scores for s in score.first_partial_s]) if partials else None,
        partial_gap_s=spread([s for score in scores for s in score.gaps_s], by_time=True)
        if partials
        else None,
        batches=batches,
        refusals=_counts(stream.refusal for stream in log.streams),
        refusal_s=spread([stream.refused_after_s for stream in log.streams if stream.refusal]),
        failures=_counts(stream.failure for stream in log.streams),
        errors=_counts(code for stream in log.streams for code in stream.errors),
    )
    own, misses = _own_faults(run), _misses(run, goal)
    reasons = (*own, *_tally("refused", run.refusals), *misses)
    return replace(run, valid=not own, held=not reasons, admitted_held=not (own or misses), reasons=reasons)


def _counts(codes: Iterable[str | None]) -> dict[str, int]:
    return dict(Counter(code for code in codes if code))


def _own_faults(run: Run) -> list[str]:
    faults = []
    if (late := run.lateness_s) and (late.p99 > MOST_LATE_P99_S or late.max > MOST_LATE_S):
        faults.append(
            f"the generator was late (p99 {late.p99 * 1000:.0f} ms, at worst {late.max * 1000:.0f} ms): "
            "give it a core or a machine of its own"
        )
    if OUT_OF_FILES in run.failures:
        faults.append("the generator ran out of file descriptors: raise `ulimit -n`")
    return faults


def _tally(what: str, counts: dict[str, int]) -> list[str]:
    return [f"{what}: {', '.join(f'{count} {code}' for code, count in counts.items())}"] if counts else []


def _misses(run: Run, goal: Goal) -> list[str]:
    """Where the admitted streams fell short of the goal."""
    misses = _tally("failed", run.failures) + _tally("errors", run.errors)
    if (delay := run.delay_s(goal.delay)) is None:
        misses.append("no utterance was measured")
    elif delay.p95 == NEVER:
        misses.append(f"{delay.missing} of {delay.count} utterances got no final")
    elif delay.p95 > goal.max_p95_s:
        misses.append(f"{goal.delay} p95 {delay.p95:.2f} s is over {goal.max_p95_s:g} s")
    if goal.max_wer_percent is not None and (run.wer_percent or 0) > goal.max_wer_percent:
        misses.append(f"WER {run.wer_percent:.2f}% is over {goal.max_wer_percent:g}%")
    if goal.max_partial_gap_s is not None and (gap := run.partial_gap_s) and gap.p95 > goal.max_partial_gap_s:
        misses.append(f"partial gap p95 {gap.p95:.2f} s is over {goal.max_partial_gap_s:g} s")
    return misses
