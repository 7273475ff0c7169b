"""Whisper as a `Model`: each row is encoded, and the rows are decoded together, a token a step."""

from collections import deque
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from safetensors import SafetensorError

from tutti_server.batcher.records import SAMPLE_RATE, ModelInfo, Row, TimedWord, Transcript
from tutti_server.models.common.cache import cached
from tutti_server.models.common.checkpoint import Checkpoint
from tutti_server.models.common.reader import Reader
from tutti_server.models.kernels import bindings
from tutti_server.models.whisper import native
from tutti_server.models.whisper.decoding import Decoded, decode
from tutti_server.models.whisper.network import Feed, Network
from tutti_server.models.whisper.vocabulary import HINT_ROOM_BYTES, Vocabulary
from tutti_server.models.whisper.weights import Shape, fold
from tutti_server.models.whisper.window import FRAME_SAMPLES, WINDOW_S, window_of
from tutti_server.models.whisper.words import timed_words

_WEIGHTS_FILE = "model.safetensors"
#: Raise it when weights.py or native.py would prepare other arrays.
_RECIPE = 1
#: Each pass over a row that overflows the decoder must get this far, or it is the last.
_LEAST_PROGRESS_S = 1.0
#: This bounds the memory for keys and values, which in Whisper small is 20 to 70 MB a row.
_ROWS_AT_ONCE = 8
#: The language is named from no more than the start of a row.
_IDENTIFY_S = 8
#: An encoder of this many layers computes one frame in so many of the padding. In tiny, a sample moves the
#: tokens' probabilities fifteen times as far as in small, so the smaller sizes compute it all.
_SAMPLED_FROM_LAYERS, _PADDING_STRIDE = 12, 16


class Whisper:
    def __init__(self, checkpoint: Checkpoint, device: str, threads: int) -> None:
        config = checkpoint.config | checkpoint.json("generation_config.json")
        tokenizer, weights = checkpoint.json("tokenizer.json"), checkpoint.file(_WEIGHTS_FILE)
        try:
            self.vocabulary = Vocabulary(tokenizer, config)
        except (KeyError, TypeError, ValueError) as error:
            raise checkpoint.damaged("tokenizer.json", repr(error)) from error
        try:
            self.shape = Shape.of(config, Reader(weights))
            self.network = _load_network(checkpoint, self.shape, device, threads)
        except (KeyError, TypeError, ValueError) as error:
            raise checkpoint.damaged("config.json", repr(error)) from error
        except (SafetensorError, OSError) as error:
            raise checkpoint.damaged(_WEIGHTS_FILE, error) from error
        self.stride = _PADDING_STRIDE if self.shape.encoder_layers >= _SAMPLED_FROM_LAYERS else 1
        multilingual = self.vocabulary.multilingual
        self.info = ModelInfo(
            checkpoint.name,
            device,
            frozenset(self.vocabulary.languages),
            takes_hints=True,
            max_audio_s=WINDOW_S,
            hint_room_bytes=HINT_ROOM_BYTES,
            identifies_language=multilingual,
            # Turbo and the distilled models had their decoders cut, and were then trained to transcribe only.
            translates=multilingual and self.shape.decoder_layers == self.shape.encoder_layers,
        )

    def transcribe(self, rows: Sequence[Row]) -> list[Transcript]:
        audible = [row for row in rows if len(row.audio) >= FRAME_SAMPLES and row.audio.any()]
        transcripts = dict(zip(audible, map(self._transcript, audible, self._decode(audible)), strict=True))
        return [transcripts.get(row, Transcript("", language=row.language)) for row in rows]

    def _decode(self, rows: Sequence[Row]) -> list[Decoded]:
        decodings, waiting = [decode(row, self.vocabulary) for row in rows], deque(enumerate(rows))
        feeds: dict[int, Feed] = {}
        memories, results = {}, {}
        while feeds or waiting:
            while waiting and len(feeds) < _ROWS_AT_ONCE:
                index, row = waiting.popleft()
                audio = row.audio[: (_IDENTIFY_S if row.task == "identify" else WINDOW_S) * SAMPLE_RATE]
                memories[index] = self.network.encode(window_of(audio, self.shape.mel_bins, self.stride))
                feeds[index] = next(decodings[index])
            scored = self.network.step(list(memories.values()), list(feeds.values()))
            for index, scores in zip(list(feeds), scored, strict=True):
                try:
                    feeds[index] = decodings[index].send(scores)
                except StopIteration as finished:
                    results[index] = finished.value
                    del feeds[index], memories[index]
        return [results[index] for index in range(len(rows))]

    def _transcript(self, row: Row, decoded: Decoded) -> Transcript:
        words = self._words(row, decoded)
        return Transcript(
            " ".join("".join(word.word for word in words).split()),
            tuple(replace(word, word=" ".join(word.word.split())) for word in words),
            language=decoded.language,
            languages=decoded.languages,
        )

    def _words(self, row: Row, decoded: Decoded) -> list[TimedWord]:
        written = "en" if row.task == "translate" else decoded.language
        words = timed_words(decoded.tokens, written, self.vocabulary, row.audio)
        overflows = decoded.unfinished or row.seconds > WINDOW_S
        if not overflows or not words or not _LEAST_PROGRESS_S <= words[-1].start < row.seconds - 0.1:
            return words
        # The last word may be cut short, so a second pass starts with it.
        cut_s = words.pop().start
        rest = replace(row, audio=row.audio[round(cut_s * SAMPLE_RATE) :], language=decoded.language)
        more = self._words(rest, self._decode([rest])[0])
        return words + [replace(word, start=word.start + cut_s, end=word.end + cut_s) for word in more]


def _load_network(checkpoint: Checkpoint, shape: Shape, device: str, threads: int) -> Network[Any]:
    path = checkpoint.file(_WEIGHTS_FILE)
    read = Reader(path)
    if device == "cpu" and (kernels := bindings.choose_kernels(native.fits(shape))) != "torch":
        recipe = f"{_RECIPE} {bindings.INTERFACE}"
        arrays = cached(path, "native", recipe, lambda: native.pack_all(kernels, fold(read, shape)))
        return native.NativeNetwork(arrays, shape, kernels, threads)
    from tutti_server.models.whisper.torch_network import TorchNetwork

    return TorchNetwork(fold(read, shape), shape, device, threads, int8=device == "cpu")


load = Whisper
