"""Whisper as a `Model`: each row is encoded, then all rows are decoded together, a token a step."""

from collections.abc import Sequence
from dataclasses import replace

import torch
from safetensors import SafetensorError

from tutti_server.batcher.records import SAMPLE_RATE, ModelInfo, Row, TimedWord, Transcript
from tutti_server.models.common.checkpoint import Checkpoint
from tutti_server.models.common.reader import Reader
from tutti_server.models.whisper.decoding import Decoded, decode
from tutti_server.models.whisper.network import FRAME_SAMPLES, WINDOW_S, Network
from tutti_server.models.whisper.vocabulary import HINT_ROOM_BYTES, Vocabulary
from tutti_server.models.whisper.words import timed_words

_WEIGHTS_FILE = "model.safetensors"
#: Each pass over a row that overflows the decoder must get this far, or it is the last.
_LEAST_PROGRESS_S = 1.0


class Whisper:
    def __init__(self, checkpoint: Checkpoint, device: str, threads: int) -> None:
        config = checkpoint.config | checkpoint.json("generation_config.json")
        tokenizer, weights = checkpoint.json("tokenizer.json"), checkpoint.file(_WEIGHTS_FILE)
        try:
            self.vocabulary = Vocabulary(tokenizer, config)
        except (KeyError, TypeError, ValueError) as error:
            raise checkpoint.damaged("tokenizer.json", repr(error)) from error
        try:
            self.network = Network(Reader(weights), config, device, int8=device == "cpu")
        except (KeyError, TypeError) as error:
            raise checkpoint.damaged("config.json", repr(error)) from error
        except (SafetensorError, OSError) as error:
            raise checkpoint.damaged(_WEIGHTS_FILE, error) from error
        self.info = ModelInfo(
            checkpoint.name,
            device,
            frozenset(self.vocabulary.languages),
            takes_hints=True,
            max_audio_s=WINDOW_S,
            hint_room_bytes=HINT_ROOM_BYTES,
        )
        self._threads = threads

    @torch.inference_mode()
    def transcribe(self, rows: Sequence[Row]) -> list[Transcript]:
        torch.set_num_threads(self._threads)
        heard = [row for row in rows if len(row.audio) >= FRAME_SAMPLES and row.audio.any()]
        words = dict(zip(heard, map(self._words, heard, self._decode(heard)), strict=True))
        return [_transcript(words.get(row, [])) for row in rows]

    def _decode(self, rows: Sequence[Row]) -> list[Decoded]:
        memories = {i: self.network.listen(row.audio[: WINDOW_S * SAMPLE_RATE]) for i, row in enumerate(rows)}
        decodings = [decode(row, self.vocabulary) for row in rows]
        feeds, results = dict(enumerate(map(next, decodings))), {}
        while feeds:
            scored = self.network.step(list(memories.values()), list(feeds.values()))
            for index, scores in zip(list(feeds), scored, strict=True):
                try:
                    feeds[index] = decodings[index].send(scores)
                except StopIteration as finished:
                    results[index] = finished.value
                    del feeds[index], memories[index]
        return [results[index] for index in range(len(rows))]

    def _words(self, row: Row, decoded: Decoded) -> list[TimedWord]:
        words = timed_words(decoded, self.vocabulary, row.seconds)
        overflows = decoded.unfinished or row.seconds > WINDOW_S
        if not overflows or not words or not _LEAST_PROGRESS_S <= words[-1].start < row.seconds - 0.1:
            return words
        # The last word may be cut short, so a second pass starts with it.
        cut_s = words.pop().start
        rest = Row(row.audio[round(cut_s * SAMPLE_RATE) :], decoded.language, row.hints)
        more = self._words(rest, self._decode([rest])[0])
        return words + [replace(word, start=word.start + cut_s, end=word.end + cut_s) for word in more]


def _transcript(words: Sequence[TimedWord]) -> Transcript:
    text = " ".join("".join(word.word for word in words).split())
    return Transcript(text, tuple(replace(word, word=" ".join(word.word.split())) for word in words))


load = Whisper
