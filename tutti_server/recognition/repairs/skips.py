"""Decodes again the speech that Parakeet skipped.

The model leaves out what it takes for a scrap of someone else's sentence: seconds of clear speech at a
row's edge, or the whole row. Set apart between margins, the same speech is nearly always written.
"""

from collections.abc import Sequence
from dataclasses import replace
from statistics import fmean

import numpy as np

from tutti_server.batcher.records import SAMPLE_RATE, Audio, Row, TimedWord, Transcript
from tutti_server.recognition.records import Steps
from tutti_server.recognition.repairs.framing import STEP_SAMPLES, step_power
from tutti_server.recognition.splice import spelling

#: Less sound than this between two words may be a breath, or their times' error.
SKIP_S = 0.8
#: Sound is within 20 dB of the row's loud steps, and 6 dB over its quiet ones.
SOUND_DEPTH, SOUND_RISE = 100, 4
#: Each try's margin in seconds, and its hiss beside the speech's level. They fail on different speech.
TRIES = ((1.0, 0.01), (0.5, 0.18))
#: A try can coax words out of laughter or music, but not sure ones.
CONFIDENCE = 0.6
#: Every model takes a row of this length.
LONGEST_ROW_S = 30.0
_FADE = np.linspace(1, 0, SAMPLE_RATE // 5, dtype=np.float32) ** 2


def recover_skips(row: Row, heard: Transcript) -> Steps[Transcript]:
    """Each try takes the row's longest skip."""
    for margin_s, hiss in TRIES:
        if row.draft or not (skip := _longest_skip(row, heard.words)):
            break
        start_s, end_s = skip[0], min(skip[1], skip[0] + LONGEST_ROW_S - 3 * margin_s)
        words = (yield _set_apart(row, start_s, end_s, margin_s, hiss)).words
        if len(words) > 1 and fmean(word.confidence for word in words) >= CONFIDENCE:
            heard = _merged(heard.words, words, start_s, end_s, margin_s)
    return heard


def _longest_skip(row: Row, words: Sequence[TimedWord]) -> tuple[float, float] | None:
    edges = [0.0, *(time for word in words for time in (word.start, word.end)), row.seconds]
    spans = [(max(start, row.context_s), end) for start, end in zip(edges[::2], edges[1::2], strict=True)]
    if not (spans := [(start, end) for start, end in spans if end - start >= SKIP_S]):
        return None
    power, steps_per_s = step_power(row.audio), SAMPLE_RATE / STEP_SAMPLES
    quiet, loud = np.percentile(power, [10, 90])
    sound = power > max(loud / SOUND_DEPTH, quiet * SOUND_RISE)
    steps, span = max((sound[int(a * steps_per_s) : int(b * steps_per_s)].sum(), (a, b)) for a, b in spans)
    return span if steps >= SKIP_S * steps_per_s else None


def _set_apart(row: Row, start_s: float, end_s: float, margin_s: float, hiss: float) -> Row:
    speech = row.audio[round(start_s * SAMPLE_RATE) : round(end_s * SAMPLE_RATE)].copy()
    speech[-len(_FADE) :] *= _FADE
    audio: Audio = np.pad(speech, round(margin_s * SAMPLE_RATE))
    # Seeded, so that a row's text depends on its audio alone.
    audio += np.random.RandomState(0).normal(0, hiss * speech.std(), len(audio)).astype(np.float32)
    return replace(row, audio=audio, context_s=0.0)


def _merged(
    words: Sequence[TimedWord], heard: Sequence[TimedWord], start_s: float, end_s: float, margin_s: float
) -> Transcript:
    def move(time_s: float) -> float:
        return min(max(round(time_s - margin_s + start_s, 3), start_s), end_s)

    before = [word for word in words if word.end <= start_s]
    after = words[len(before) :]
    new = [replace(word, start=move(word.start), end=move(word.end)) for word in heard]
    # Times are rough, so the skip may hold the word beside it too.
    if before and spelling(before[-1]) == spelling(new[0]):
        del new[0]
    if after and spelling(after[0]) == spelling(new[-1]):
        del new[-1]
    return Transcript.of([*before, *new, *after])
