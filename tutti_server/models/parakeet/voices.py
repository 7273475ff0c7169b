"""Gives words their speaker embeddings, from Parakeet's early blocks and a fitted projection.

Each phrase is encoded again, alone: within its row, normalisation and attention mix it with other voices.
"""

import hashlib
from collections.abc import Iterator, Sequence
from dataclasses import replace
from importlib.resources import files
from itertools import pairwise
from pathlib import Path

import numpy as np
from safetensors import safe_open

from tutti_server.batcher.records import SAMPLE_RATE, Audio, Floats, Row, TimedWord, Transcript
from tutti_server.models.parakeet.features import log_mel
from tutti_server.models.parakeet.network import Network
from tutti_server.models.parakeet.shape import FRAME_S, encoder_frames

#: Written by scripts/fit_voices.py.
PROJECTION = files(__package__) / "voices.npz"
#: The voice is clearest after this many, and fades in later ones.
BLOCKS = 4
MEL_BINS = 128
FRAME_SAMPLES = round(FRAME_S * SAMPLE_RATE)
SHORTEST_FRAMES = 4
#: A phrase holds no pause this long, and lasts no longer than this.
PAUSE_S, LONGEST_S = 0.39, 2.4

#: Encoder frames, from and before.
Span = tuple[int, int]


class Voices:
    def __init__(self, network: Network, mean: Floats, matrix: Floats) -> None:
        self._network, self._mean, self._matrix = network, mean, matrix

    @classmethod
    def load(cls, network: Network, weights: Path) -> "Voices | None":
        """None unless the projection was fitted for these weights."""
        with PROJECTION.open("rb") as file, np.load(file) as fitted:
            if fitted["fingerprint"] != fingerprint(weights):
                return None
            return cls(network, fitted["mean"], fitted["matrix"])

    def embed(self, rows: Sequence[Row]) -> list[Transcript]:
        """Each row's `words`, with their embeddings."""
        crops = [_crop(row.audio, phrase) for row in rows for phrase in phrases(row.words)]
        lines = iter(describe(self._network, crops))
        return [
            Transcript.of([replace(word, embedding=self._project(next(lines))) for word in row.words])
            for row in rows
        ]

    def _project(self, line: Floats) -> Floats:
        # Not a matmul: that would wake BLAS's own pool of spinning threads.
        embedding: Floats = np.einsum("f,fe->e", line - self._mean, self._matrix)
        return embedding


def fingerprint(weights: Path) -> str:
    """Of a tensor of the last block used, which any further training would have changed."""
    name = f"encoder.layers.{BLOCKS - 1}.self_attn.bias_u"
    with safe_open(weights, "numpy") as tensors:
        names = tensors.keys()
        if name not in names or tensors.get_slice(name).get_dtype() != "F32":
            return ""
        return hashlib.sha256(tensors.get_tensor(name).tobytes()).hexdigest()


def phrases(words: Sequence[TimedWord]) -> Iterator[Sequence[TimedWord]]:
    """Short runs of the words, parted where the speaker is likeliest to change."""
    start, length_s = words[0].start, words[-1].end - words[0].start
    pauses = [after.start - before.end for before, after in pairwise(words)]
    if not pauses or (max(pauses) < PAUSE_S and length_s <= LONGEST_S):
        yield words
        return

    def merit(index: int) -> float:
        word = words[index]
        mark = 0.3 if word.word[-1] in ".?!" else 0.1 if word.word[-1] == "," else 0.0
        return pauses[index] + mark - 0.4 * abs((word.end - start) / length_s - 0.5)

    cut = 1 + max(range(len(pauses)), key=pauses.__getitem__ if max(pauses) >= PAUSE_S else merit)
    yield from phrases(words[:cut])
    yield from phrases(words[cut:])


def describe(network: Network, crops: Sequence[tuple[Audio, Sequence[Span]]]) -> Floats:
    """What the projection takes: the blocks' mean output over each span of each crop of speech."""
    mels = [log_mel(audio, MEL_BINS) for audio, _ in crops]
    ends = np.cumsum([encoder_frames(len(mel)) for mel in mels])
    hidden = zip(crops, np.split(network.hidden_states(mels, BLOCKS), ends[:-1]), strict=True)
    return np.array(
        [states[first:last].mean(axis=0) for (_, spans), states in hidden for first, last in spans]
    )


def _crop(audio: Audio, phrase: Sequence[TimedWord]) -> tuple[Audio, list[Span]]:
    frames = max(SHORTEST_FRAMES, round((phrase[-1].end - phrase[0].start) / FRAME_S))
    samples = frames * FRAME_SAMPLES
    start = max(0, min(round(phrase[0].start * SAMPLE_RATE), len(audio) - samples))
    crop, spans = audio[start : start + samples], []
    for word in phrase:
        first, last = (round((time - start / SAMPLE_RATE) / FRAME_S) for time in (word.start, word.end))
        first = min(max(first, 0), frames - 1)
        spans.append((first, min(max(last, first + 1), frames)))
    return np.pad(crop, (0, samples - len(crop))), spans
