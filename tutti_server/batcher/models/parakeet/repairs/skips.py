"""Hears again the speech that Parakeet skipped.

The model leaves out what it takes for a scrap of someone else's sentence: seconds of clear speech at a
row's edge, or the whole row. Set apart between margins, the same speech is nearly always written.
"""

from collections.abc import Sequence
from dataclasses import replace
from statistics import fmean

import numpy as np

from tutti_server.batcher.models.parakeet.repairs.framing import STEP_SAMPLES, Recognise, step_power
from tutti_server.batcher.records import SAMPLE_RATE, Audio, Row, TimedWord, Transcript

#: Less sound than this between two words may be a breath, or their times' error.
SKIP_S = 0.8
#: Sound is within 20 dB of the row's loud steps, and 6 dB over its quiet ones.
SOUND_DEPTH, SOUND_RISE = 100, 4
#: Each try's margin in seconds, and its hiss beside the speech's level. They fail on different speech.
TRIES = ((1.0, 0.01), (0.5, 0.18))
#: A try can coax words out of laughter or music, but not sure ones.
CONFIDENCE = 0.6
_FADE = np.linspace(1, 0, SAMPLE_RATE // 5, dtype=np.float32) ** 2


def recover_skips(
    rows: Sequence[Row], transcripts: list[Transcript], recognise: Recognise, most_s: float
) -> list[Transcript]:
    """Each try takes a row's longest skip. `most_s` is the longest row that `recognise` takes."""
    transcripts, suspects = list(transcripts), [index for index, row in enumerate(rows) if not row.draft]
    for margin_s, hiss in TRIES:
        found = {index: _longest_skip(rows[index], transcripts[index].words) for index in suspects}
        skips = {index: (s[0], min(s[1], s[0] + most_s - 3 * margin_s)) for index, s in found.items() if s}
        if not (suspects := list(skips)):
            break
        again = [_set_apart(rows[index], *skips[index], margin_s, hiss) for index in suspects]
        for index, heard in zip(suspects, recognise(again), strict=True):
            if len(heard.words) > 1 and fmean(word.confidence for word in heard.words) >= CONFIDENCE:
                transcripts[index] = _merged(transcripts[index].words, heard.words, *skips[index], margin_s)
    return transcripts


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
    if before and _same(before[-1], new[0]):
        del new[0]
    if after and _same(after[0], new[-1]):
        del new[-1]
    return Transcript.of([*before, *new, *after])


def _same(one: TimedWord, other: TimedWord) -> bool:
    return one.word.strip(".,?!").casefold() == other.word.strip(".,?!").casefold()
