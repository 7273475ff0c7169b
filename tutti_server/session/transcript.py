"""Turns the model's results into words on the source's clock."""

from statistics import fmean

from tutti.events import Word
from tutti_server.batcher.records import SAMPLE_RATE, Request, Transcript

_NOISE_WORDS, _NOISE_CONFIDENCE = 3, 0.8
#: In a row that ends abruptly, words are timed early; the gap after context is longer than this.
_EARLY_S = 0.28


def seconds(sample: int) -> float:
    return round(sample / SAMPLE_RATE, 3)


def end_sample_of(request: Request) -> int:
    return request.origin_sample + len(request.row.audio)


def own_words(request: Request, transcript: Transcript) -> list[Word]:
    """The words of the segment itself, without those of its context, on the source's clock."""
    origin = request.origin_sample / SAMPLE_RATE
    start, end = seconds(request.start_sample), seconds(end_sample_of(request))
    has_context = request.origin_sample < request.start_sample

    def clamp(time: float) -> float:
        return min(max(round(origin + time, 3), start), end)

    return [
        Word(word.word, clamp(word.start), clamp(word.end), round(word.confidence, 3))
        for word in transcript.words
        if not has_context or origin + word.start >= start - _EARLY_S
    ]


def sounds_like_noise(words: list[Word]) -> bool:
    """A model makes a few unsure words of any noise: "Mm.", "Okay.", "Ha ha"."""
    return 0 < len(words) <= _NOISE_WORDS and fmean(word.confidence for word in words) < _NOISE_CONFIDENCE


def join(words: list[Word]) -> str:
    return " ".join(word.word for word in words)
