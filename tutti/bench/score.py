"""Scores one stream's log: its word errors, and each utterance's delays.

The words say which final answers an utterance, and the audio says when it ended.
What never came took for ever.
"""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import cache, lru_cache

import jiwer
import numpy as np
from whisper_normalizer.basic import BasicTextNormalizer
from whisper_normalizer.english import EnglishTextNormalizer

from tutti.bench.drive import StreamLog, Text
from tutti.bench.schedule import Utterance

NEVER = math.inf
#: A model may merge or drop a last word or two. With more gone, the utterance's end was lost.
_ENDING_WORDS = 3
#: A partial from longer before the end of speech cannot hold the last word, whatever it says.
_LONGEST_WORD_S = 0.5
#: A partial should hold every word that ended this long before its own end.
_DUE_AFTER_S = 0.3


@dataclass
class Score:
    words: int = 0
    word_errors: int = 0
    final_s: list[float] = field(default_factory=list)
    shown_s: list[float] = field(default_factory=list)
    first_partial_s: list[float] = field(default_factory=list)
    #: The seconds of speech between one text and the next. They add up to all the speech.
    gaps_s: list[float] = field(default_factory=list)
    #: Summed over the partials: the finals' words that each should hold, and those it lacks or has wrong.
    partial_words: int = 0
    partial_errors: int = 0


def score_stream(log: StreamLog) -> Score:
    utterances = log.script.utterances
    texts = [text for text in log.texts if text.text.strip()]
    transcript = _Transcript(texts, log.script.language)
    references = [words_of(utterance.text, log.script.language) for utterance in utterances]
    reference = [word for words in references for word in words]
    errors, pairs = _align(reference, transcript.words)
    score = Score(len(reference), errors, gaps_s=_gaps(utterances, texts))
    score.partial_words, score.partial_errors = partial_errors(log.texts)
    end = 0
    for utterance, words in zip(utterances, references, strict=True):
        if not words:
            continue
        end += len(words)
        ending = [pairs.get(end - 1 - back) for back in range(min(_ENDING_WORDS, len(words)))]
        final_at_s, shown_at_s = transcript.arrivals(utterance, words[-1], ending)
        score.final_s.append(max(final_at_s - utterance.end_s, 0))
        score.shown_s.append(max(shown_at_s - utterance.end_s, 0))
        score.first_partial_s.append(_first_text_at(utterance, texts) - utterance.start_s)
    return score


@lru_cache(maxsize=20_000)
def words_of(text: str, language: str) -> tuple[str, ...]:
    # The normalisers know only the straight apostrophe, and would split "don't" at a curly one.
    return tuple(_normalizer(language == "en")(text.replace("\N{RIGHT SINGLE QUOTATION MARK}", "'")).split())


@cache
def _normalizer(english: bool) -> Callable[[str], str]:
    normalizer: Callable[[str], str] = (
        EnglishTextNormalizer() if english else BasicTextNormalizer(remove_diacritics=True)
    )
    return normalizer


def _align(reference: list[str], heard: list[str]) -> tuple[int, dict[int, int]]:
    """The word errors, and for each reference word that was not dropped, the heard word in its place."""
    if not reference or not heard:
        return len(reference) + len(heard), {}
    result = jiwer.process_words(" ".join(reference), " ".join(heard))
    pairs = {
        index: chunk.hyp_start_idx + index - chunk.ref_start_idx
        for chunk in result.alignments[0]
        if chunk.type in ("equal", "substitute")
        for index in range(chunk.ref_start_idx, chunk.ref_end_idx)
    }
    return result.substitutions + result.deletions + result.insertions, pairs


def partial_errors(texts: list[Text]) -> tuple[int, int]:
    finals = [text for text in texts if text.final]
    words = errors = 0
    for partial in (text for text in texts if not text.final):
        # A long segment may be cut before the end of its last partial, whose words then span two finals.
        due = _bare(
            word.word
            for final in finals
            if final.segment >= partial.segment and final.start_s < partial.end_s
            for word in final.words
            if round(partial.end_s - word.end, 3) >= _DUE_AFTER_S
        )
        if due:
            words += len(due.split())
            errors += len(due.split()) - jiwer.process_words(due, _bare(partial.text.split())).hits
    return words, errors


def _bare(words: Iterable[str]) -> str:
    """Not the normaliser, which joins words: "twenty" would be missing from "twenty one"."""
    return " ".join(filter(None, ("".join(filter(str.isalnum, word)).casefold() for word in words)))


class _Transcript:
    """A stream's finals as one run of words, each of which knows its final."""

    def __init__(self, texts: list[Text], language: str) -> None:
        self._language = language
        self._partials = [text for text in texts if not text.final]
        owned = [(word, text) for text in texts if text.final for word in words_of(text.text, language)]
        self.words = [word for word, _ in owned]
        self._finals = [final for _, final in owned]

    def arrivals(self, utterance: Utterance, last_word: str, ending: list[int | None]) -> tuple[float, float]:
        """When the utterance's end was final, and first shown. `ending` places its words, from the last."""
        for back, index in enumerate(ending):
            # Errors on both sides of a pause can pair a word with one of the next utterance.
            if index is None or (final := self._finals[index]).start_s >= utterance.end_s:
                continue
            if back == 0 and final.at_s > utterance.start_s:
                return final.at_s, self._shown_at(utterance, index, {last_word, self.words[index]})
            if final.at_s >= utterance.end_s:
                return final.at_s, final.at_s
        return NEVER, NEVER

    def _shown_at(self, utterance: Utterance, index: int, spellings: set[str]) -> float:
        final = self._finals[index]
        for partial in self._partials:
            if (
                utterance.end_s - _LONGEST_WORD_S <= partial.at_s < final.at_s
                and partial.segment <= final.segment
            ):
                first = index
                while first and self._finals[first - 1].segment >= partial.segment:
                    first -= 1
                # The same word may come earlier in the utterance, so the partial must have it once more.
                before, shown = self.words[first:index], words_of(partial.text, self._language)
                if any(shown.count(word) > before.count(word) for word in spellings):
                    return partial.at_s
        return final.at_s


def _first_text_at(utterance: Utterance, texts: list[Text]) -> float:
    start_s, end_s = utterance.start_s, utterance.end_s
    return next(
        (t.at_s for t in texts if t.at_s > start_s and t.end_s > start_s and t.start_s < end_s), NEVER
    )


def _gaps(utterances: list[Utterance], texts: list[Text]) -> list[float]:
    """On a clock that runs only during speech."""
    spans = np.array([span for utterance in utterances for span in utterance.speech]).reshape(-1, 2)
    times = np.array([0, *(text.at_s for text in texts), NEVER])
    spoken_s = np.clip(times[:, None] - spans[:, 0], 0, spans[:, 1] - spans[:, 0]).sum(axis=1)
    return [gap for gap in np.diff(spoken_s).tolist() if gap > 0]
