"""Parakeet CTC as a `Model`: the same encoder, whose output frames are the tokens' scores."""

from collections.abc import Sequence

import numpy as np

from tutti_server.batcher.records import Audio, Floats, ModelInfo, Row, Transcript
from tutti_server.models.common.checkpoint import Checkpoint
from tutti_server.models.common.ctc import best_path
from tutti_server.models.common.model_card import sole_language
from tutti_server.models.parakeet.backends.loading import load_network, read_shape
from tutti_server.models.parakeet.features import MIN_SAMPLES, log_mel
from tutti_server.models.parakeet.shape import MAX_AUDIO_S, encoder_frames
from tutti_server.models.parakeet.words import Token, Vocabulary


class ParakeetCTC:
    def __init__(self, checkpoint: Checkpoint, device: str, threads: int) -> None:
        self.shape = read_shape(checkpoint)
        try:
            self._blank = checkpoint.config["pad_token_id"]
        except KeyError as error:
            raise checkpoint.damaged("config.json", repr(error)) from error
        try:
            self.vocabulary = Vocabulary(checkpoint.json("tokenizer.json"))
        except (KeyError, TypeError) as error:
            raise checkpoint.damaged("tokenizer.json", repr(error)) from error
        languages = sole_language(checkpoint)
        self.info = ModelInfo(checkpoint.name, device, languages, exact_times=True, max_audio_s=MAX_AUDIO_S)
        self.network = load_network(checkpoint, self.shape, device, threads)

    def transcribe(self, rows: Sequence[Row]) -> list[Transcript]:
        if (longest_s := max((row.seconds for row in rows), default=0)) > MAX_AUDIO_S:
            raise ValueError(f"a row of {longest_s:.1f} s is past the limit of {MAX_AUDIO_S:.0f} s")
        heard = [row for row in rows if len(row.audio) >= MIN_SAMPLES and row.audio.any()]
        logits = self.logits([row.audio for row in heard]) if heard else []
        tokens = {
            row: [Token(*run) for run in best_path(own, self._blank)]
            for row, own in zip(heard, logits, strict=True)
        }
        return [self.vocabulary.transcript(tokens.get(row, ()), row.seconds) for row in rows]

    def logits(self, audios: Sequence[Audio]) -> list[Floats]:
        """Each row's (frames, tokens)."""
        features = [log_mel(audio, self.shape.mel_bins) for audio in audios]
        ends = np.cumsum([encoder_frames(len(mel)) for mel in features])
        return np.split(self.network.encode(features), ends[:-1])


load = ParakeetCTC
