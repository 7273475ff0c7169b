"""wav2vec2 as a `Model`: audio to letters, to timed words."""

from collections.abc import Sequence
from itertools import groupby

from tutti_server.batcher.records import ModelInfo, Row, TimedWord, Transcript
from tutti_server.models.common.ctc import Run, best_path
from tutti_server.models.wav2vec2.network import Network

FRAME_S = 0.02
#: The convolutions need 400 samples for one frame, and their normalisation needs more than one.
MIN_SAMPLES = 800


class Wav2Vec2:
    def __init__(self, info: ModelInfo, network: Network, labels: Sequence[str], blank: int) -> None:
        """In `labels`, a space ends a word and a control token is empty."""
        self.info, self.network, self._blank = info, network, blank
        # An alphabet of capitals alone says nothing about case.
        self._labels = [label.lower() for label in labels] if "".join(labels).isupper() else labels

    def transcribe(self, rows: Sequence[Row]) -> list[Transcript]:
        heard = [row for row in rows if len(row.audio) >= MIN_SAMPLES and row.audio.any()]
        logits = self.network.logits([row.audio for row in heard]) if heard else []
        runs = {row: best_path(own.numpy(), self._blank) for row, own in zip(heard, logits, strict=True)}
        return [self._transcript(runs.get(row, [])) for row in rows]

    def _transcript(self, runs: list[Run]) -> Transcript:
        written = (run for run in runs if self._labels[run.id])
        groups = groupby(written, lambda run: self._labels[run.id] == " ")
        words = tuple(self._word(list(letters)) for is_gap, letters in groups if not is_gap)
        return Transcript.of(words)

    def _word(self, letters: list[Run]) -> TimedWord:
        return TimedWord(
            "".join(self._labels[letter.id] for letter in letters),
            round(letters[0].frame * FRAME_S, 3),
            round((letters[-1].frame + letters[-1].frames) * FRAME_S, 3),
            round(min(letter.probability for letter in letters), 4),
        )
