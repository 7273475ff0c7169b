"""Parakeet TDT as a `Model`: audio to features, to encoder frames, to tokens, to words."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from tutti_server.batcher.records import ModelInfo, Row, Transcript
from tutti_server.models.common.checkpoint import Checkpoint
from tutti_server.models.parakeet.backends.incremental import IncrementalDecoder
from tutti_server.models.parakeet.backends.loading import WEIGHTS_FILE, load_network, read_shape
from tutti_server.models.parakeet.backends.native import NativeNetwork
from tutti_server.models.parakeet.features import MIN_SAMPLES, at_tempo, log_mel
from tutti_server.models.parakeet.greedy import Decoding, decode
from tutti_server.models.parakeet.shape import MAX_AUDIO_S, encoder_frames
from tutti_server.models.parakeet.steering.steering import Steering
from tutti_server.models.parakeet.voices import Voices
from tutti_server.models.parakeet.words import Token, Vocabulary


class ParakeetTDT:
    def __init__(self, checkpoint: Checkpoint, device: str, threads: int) -> None:
        self.shape = read_shape(checkpoint)
        config = checkpoint.config
        try:
            self.decoding = Decoding(
                config["blank_token_id"], tuple(config["durations"]), config["max_symbols_per_step"]
            )
        except (KeyError, TypeError) as error:
            raise checkpoint.damaged("config.json", repr(error)) from error
        try:
            self.vocabulary = Vocabulary(checkpoint.json("tokenizer.json"))
        except (KeyError, TypeError) as error:
            raise checkpoint.damaged("tokenizer.json", repr(error)) from error
        self.steering = Steering(self.vocabulary, self.decoding)
        self.network = load_network(checkpoint, self.shape, device, threads)
        self._voices = Voices.load(self.network, checkpoint.file(WEIGHTS_FILE))
        self._incremental = (
            IncrementalDecoder(self.network, self.shape, self.decoding, threads)
            if isinstance(self.network, NativeNetwork)
            else None
        )
        self.info = ModelInfo(
            checkpoint.name,
            device,
            self.steering.languages,
            takes_hints=True,
            exact_times=True,
            max_audio_s=MAX_AUDIO_S,
            hint_alphabet=self.steering.alphabet,
            expect_languages=self.steering.expect_languages,
            embeds_speakers=self._voices is not None,
            takes_tempo=device == "cpu",
            takes_cache=self._incremental is not None,
        )
        self._decode = self._tokens if device == "cpu" else self._on_gpu()

    def _on_gpu(self) -> Callable[[Sequence[Row]], list[list[Token]]]:
        from tutti_server.models.parakeet.backends.cuda.startup import accelerate

        return accelerate(self.network, self.decoding, self.steering.revise, self._tokens)

    def transcribe(self, rows: Sequence[Row]) -> list[Transcript]:
        for row in rows:
            if row.seconds > MAX_AUDIO_S:
                raise ValueError(f"a row of {row.seconds:.1f} s is past the limit of {MAX_AUDIO_S:.0f} s")
            if not row.is_finite:
                raise ValueError("the audio holds NaN or infinite samples")
            self.steering.check(row)
        spoken = [
            row for row in rows if row.task != "embed" and len(row.audio) >= MIN_SAMPLES and row.audio.any()
        ]
        results = dict(zip(spoken, self._recognise(spoken) if spoken else (), strict=True))
        if self._voices and (embedded := [row for row in rows if row.task == "embed"]):
            results |= zip(embedded, self._voices.embed(embedded), strict=True)
        return [results.get(row, Transcript("")) for row in rows]

    def _recognise(self, rows: Sequence[Row]) -> list[Transcript]:
        heard = zip(rows, self._decode(rows), strict=True)
        return [_on_row_clock(self.vocabulary.transcript(tokens, row.seconds), row) for row, tokens in heard]

    def _tokens(self, rows: Sequence[Row]) -> list[list[Token]]:
        mels = [log_mel(row.audio, self.shape.mel_bins) for row in rows]
        features = [at_tempo(mel, row.tempo) for mel, row in zip(mels, rows, strict=True)]
        lengths = [encoder_frames(len(mel)) for mel in features]
        if self._incremental and any(row.cache for row in rows):
            encoded, tokens = self._incremental.run(rows, mels, features)
        else:
            encoded = self.network.encode(features)
            tokens = decode(self.network.stepper(encoded, len(rows)), lengths, self.decoding)
        return self.steering.revise(self.network, encoded, lengths, list(map(_on_frame_clock, rows)), tokens)


def _on_frame_clock(row: Row) -> Row:
    """Steering sets the audio's level beside the encoder's frames, so it must keep their pace."""
    if row.tempo == 1:
        return row
    return replace(row, audio=row.audio[np.arange(0, len(row.audio) - 1, row.tempo).astype(np.intp)])


def _on_row_clock(transcript: Transcript, row: Row) -> Transcript:
    if row.tempo == 1:
        return transcript

    def slowed(time_s: float) -> float:
        return min(round(time_s * row.tempo, 3), row.seconds)

    return Transcript.of([replace(w, start=slowed(w.start), end=slowed(w.end)) for w in transcript.words])


load = ParakeetTDT
