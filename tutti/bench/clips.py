"""Turns a manifest's rows into PCM, and finds the speech in it by energy."""

import random
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from tutti.audio import AudioFile
from tutti.bench.manifest import Row
from tutti.errors import AudioError

SAMPLE_RATE = 16_000
BYTES_PER_S = 2 * SAMPLE_RATE
LONGEST_CLIP_S = 120
#: Streams share the clips, so this bounds the audio in memory whatever their number.
MOST_AUDIO_S = 3600
#: A stated duration this near the file's own was rounded, and does not ask for a cut.
_ROUNDING_S = 1.0

_STEP_S = 0.01
_SHORTEST_SOUND_S = 0.06
_SHORTEST_PAUSE_S = 0.3
_BELOW_LOUD_DB = 25

Span = tuple[float, float]


@dataclass(frozen=True, eq=False)
class Clip:
    pcm: bytes
    text: str
    speaker: str
    language: str
    #: The stretches of speech, in seconds of the clip. A clip with no text has none.
    speech: tuple[Span, ...]

    @property
    def seconds(self) -> float:
        return len(self.pcm) / BYTES_PER_S


def load_clips(rows: list[Row], seed: int) -> list[Clip]:
    """The rows' audio, from files in a seeded order, up to MOST_AUDIO_S. Raises AudioError."""
    by_file: dict[Path, list[Row]] = defaultdict(list)
    for row in rows:
        by_file[row.path].append(row)
    clips, total_s = [], 0.0
    for group in random.Random(seed).sample(list(by_file.values()), len(by_file)):
        for row, pcm in _excerpts(group):
            speech = find_speech(pcm) if row.text else ()
            if row.text and not speech:
                raise AudioError(f"{row.place}: the row has text, but its audio is silent; check the file")
            clips.append(Clip(pcm, row.text, row.speaker, row.language, speech))
            total_s += clips[-1].seconds
            if total_s >= MOST_AUDIO_S:
                return clips
    return clips


def _excerpts(rows: list[Row]) -> Iterator[tuple[Row, bytes]]:
    """One pass over a file, however long it is and however many rows lie in it."""
    row, held, held_from = rows[0], bytearray(), 0
    try:
        with AudioFile(row.path, sample_rate=SAMPLE_RATE) as audio:
            chunks = iter(audio)
            for row in sorted(rows, key=lambda row: row.offset_s or 0):
                first = _bytes(row.offset_s or 0)
                wanted = _bytes(min(row.duration_s or LONGEST_CLIP_S, LONGEST_CLIP_S) + _ROUNDING_S)
                while True:
                    passed = min(first - held_from, len(held))
                    del held[:passed]
                    held_from += passed
                    if len(held) >= wanted or (chunk := next(chunks, None)) is None:
                        break
                    held += chunk
                if audio.warning:
                    raise AudioError(f"{audio.name} is cut short or damaged; replace it or drop the row")
                is_excerpt = row.offset_s is not None or len(held) >= wanted
                pcm = bytes(held[: _bytes(row.duration_s)] if row.duration_s and is_excerpt else held)
                if not pcm:
                    raise AudioError(f'{audio.name} holds no audio there; "offset" is in seconds')
                if len(pcm) > LONGEST_CLIP_S * BYTES_PER_S:
                    raise AudioError(
                        f'over {LONGEST_CLIP_S} s; give each utterance a row, with "offset" and "duration"'
                    )
                yield row, pcm
    except AudioError as error:
        raise AudioError(f"{row.place}: {error}") from None


def _bytes(seconds: float) -> int:
    return 2 * round(seconds * SAMPLE_RATE)


def find_speech(pcm: bytes) -> tuple[Span, ...]:
    """Where the clip is near its own loud level. In doubt speech ends early, which lengthens a delay."""
    step = round(_STEP_S * SAMPLE_RATE)
    samples = np.frombuffer(pcm, np.int16)
    power = samples[: len(samples) // step * step].reshape(-1, step).astype(np.float32).var(axis=1)
    if not power.any():
        return ()
    floor, loud = np.percentile(power, [10, 98])
    # Steady noise is not speech; but in a clip that is all speech, the floor is.
    threshold = max(loud / 10 ** (_BELOW_LOUD_DB / 10), min(10 * floor, loud / 10))
    edges = np.flatnonzero(np.diff(power > threshold, prepend=False, append=False))
    spans: list[Span] = []
    for start, end in (edges.reshape(-1, 2) * _STEP_S).tolist():
        if end - start < _SHORTEST_SOUND_S - _STEP_S / 2:
            continue
        if spans and start - spans[-1][1] < _SHORTEST_PAUSE_S:
            start = spans.pop()[0]
        spans.append((start, end))
    return tuple(spans)
