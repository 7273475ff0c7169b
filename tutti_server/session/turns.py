"""Joins a source's finals into turns, and ends each after the pause that its words call for."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from tutti.errors import OptionError
from tutti.events import TurnEnd, Word
from tutti_server.batcher.records import SAMPLE_RATE
from tutti_server.recognition.records import Recognized, join, seconds
from tutti_server.recognition.segments import TAIL, Closed
from tutti_server.recognition.splice import count_before, is_numeral, shared, spelling
from tutti_server.session.endpointing import wait_ms
from tutti_server.session.options import Options
from tutti_server.text.formatting import ends_mid_number, format_words

#: A turn ends with the first final past this length, so that its words are bounded.
LONGEST_TURN_S = 60
#: Where a context has fewer words than this share of those that the finals had, the model skipped some.
_REVISED_SHARE = 0.7
#: Only the end of a restored turn can join what follows, and no one dictates a number of more words.
_LAST_WORDS, _MOST_SPOKEN_WORDS = 16, 64


class OpenTurn(BaseModel):
    """The finals of a turn that a lost session left open, as its client had them, on this session's clock."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    channel: int | None = None
    start: float = Field(ge=-1e6, le=1e6)
    end: float = Field(ge=-1e6, le=1e6)
    words: list[Word] = Field(min_length=1, max_length=1000)

    @classmethod
    def parse(cls, value: object) -> "OpenTurn":
        """Raises OptionError."""
        try:
            return cls.model_validate(value)
        except ValidationError:
            message = "open_turn is not valid: it holds start, end, words as in a final, and any channel"
            raise OptionError(message, option="open_turn") from None


class Turns:
    def __init__(self, channel: int | None, options: Options) -> None:
        #: Where the open turn's first segment starts, or None between turns.
        self.start_s: float | None = None
        self._channel, self._options = channel, options
        self._count = 0
        self._words: list[Word] = []
        #: The finals' words with their marks. Those that were decoded again have not been redacted.
        self._redacted: list[Word] = []
        self._end_s = 0.0
        #: The turn's milliseconds in each language; and each final in English, and if it was translated.
        self._languages: Counter[str] = Counter()
        self._translations: list[tuple[str, bool]] = []
        self._due_sample = 0
        #: Why the turn ends then.
        self._reason = "pause"
        #: How many of the words are a lost session's. This one has neither their audio nor their speakers.
        self._restored = 0

    def add(
        self, closed: Closed, final: Recognized, words: list[Word], options: Options, redacted: list[Word]
    ) -> None:
        """Take a final's unformatted words. One with none, such as a cough, does not restart the wait."""
        if not words:
            self._due_sample = max(self._due_sample, closed.end_sample)
            return
        if self._restored == len(self._words) and ends_mid_number(self._words):
            # A number is one speaker's.
            old, new = self._words[-1].speaker, words[0].speaker
            self._words = [replace(w, speaker=new) if w.speaker == old else w for w in self._words]
        if self.start_s is None:
            self.start_s, self._words = final.start, [*words]
        elif final.sentence:
            self._words += words
            self._revise(*final.sentence)
        else:
            if final.context and spelling(final.context[-1]) == spelling(self._words[-1]):
                self._words[-1] = replace(self._words[-1], word=final.context[-1].word)
            self._words += words
        self._redacted += redacted
        self._end_s, self._options = final.end, options
        if final.language:
            self._languages[final.language] += round(1000 * (final.end - final.start))
        if options.translate:
            english = final.translation or join(format_words(redacted, options))
            self._translations.append((english, bool(final.translation)))
        self._due_sample = closed.speech_end_sample + wait_ms(self._words, options) * SAMPLE_RATE // 1000
        self._reason = "pause"
        if final.end - self.start_s > LONGEST_TURN_S:
            self._due_sample, self._reason = closed.end_sample, "length"

    def _revise(self, since_s: float, again: Sequence[Word]) -> None:
        """The turn's audio from `since_s` was decoded again in one row."""
        kept = max(self._restored, count_before(self._words, since_s))
        old = self._words[kept:]
        if not old:
            return
        new = _revised(old, list(again[count_before(again, self.start_s or 0.0) :]))
        self._words[kept:] = [replace(word, speaker=_nearest(old, word).speaker) for word in new]

    def restore(self, turn: OpenTurn, options: Options) -> None:
        self.start_s, self._end_s, self._options = turn.start, turn.end, options
        self._words = [replace(word, spoken=None) for word in turn.words[:-_LAST_WORDS]] + [
            replace(word, word=each, spoken=None)
            for word in turn.words[-_LAST_WORDS:]
            for each in (word.spoken or "").split(maxsplit=_MOST_SPOKEN_WORDS) or [word.word]
        ]
        self._redacted, self._restored = [*self._words], len(self._words)
        speech_end_sample = round(turn.end * SAMPLE_RATE) - TAIL
        self._due_sample = speech_end_sample + wait_ms(self._words, options) * SAMPLE_RATE // 1000

    def end_if_due(self, onset_sample: int) -> list[TurnEnd]:
        """No further speech begins before `onset_sample`."""
        return self.end(self._due_sample, self._reason) if onset_sample >= self._due_sample else []

    def end(self, sample: int, reason: str) -> list[TurnEnd]:
        """End the open turn, at `sample` unless it was due before."""
        if self.start_s is None:
            return []
        words = format_words(self._redacted if self._options.redact else self._words, self._options)
        time = max(self._end_s, seconds(min(sample, self._due_sample)))
        texts, is_translated = zip(*self._translations, strict=True) if self._translations else ((), ())
        event = TurnEnd(
            turn=self._count,
            text=join(words),
            start=self.start_s,
            end=self._end_s,
            time=time,
            words=tuple(words),
            channel=self._channel,
            reason=reason if sample < self._due_sample else self._reason,
            language=max(self._languages, key=self._languages.__getitem__, default=None),
            translation=translation(
                join(words), " ".join(texts) if any(is_translated) else None, self._options
            ),
        )
        self.start_s, self._words, self._redacted, self._restored = None, [], [], 0
        self._languages, self._translations = Counter(), []
        self._count += bool(words)
        return [event] if words else []


def translation(text: str, translated: str | None, options: Options) -> str | None:
    """English speech is its own translation."""
    return (text if translated is None or not text else translated) if options.translate else None


def with_spoken(written: list[Word], said: list[Word]) -> list[Word]:
    """Keeps what was said beside each numeral, so that an open turn can be formatted again as a whole."""
    words = []
    for word in written:
        spoken = join([each for each in said if word.start <= (each.start + each.end) / 2 <= word.end])
        words.append(
            replace(word, spoken=spoken) if is_numeral(word) and spoken not in ("", word.word) else word
        )
    return words


def _revised(old: list[Word], new: list[Word]) -> list[Word]:
    """The new words, but the old ones wherever the new leave some out."""
    words: list[Word] = []
    for (i, j), (next_i, next_j) in pairwise([(-1, -1), *shared(old, new), (len(old), len(new))]):
        ours, theirs = old[i + 1 : next_i], new[j + 1 : next_j]
        words += (theirs if _covers(theirs, ours) else ours) + new[next_j : next_j + 1]
    # The two decodings time their words a little differently.
    for at in range(1, len(words)):
        start = max(words[at].start, words[at - 1].end)
        words[at] = replace(words[at], start=start, end=max(words[at].end, start))
    return words


def _covers(theirs: list[Word], ours: list[Word]) -> bool:
    """Whether the new words can stand for all of the old. A numeral needs a digit or a sign for each."""
    if not any(map(is_numeral, [*theirs, *ours])):
        return len(theirs) >= _REVISED_SHARE * len(ours)
    # A round number takes the digits that follow it in place of its zeros.
    return sum(_size(word, r"[\d$%€£]|\.(?=\d)") for word in theirs) >= sum(
        _size(word, r"\d(?=\d*[1-9])|[1-9]") for word in ours
    )


def _size(word: Word, counted: str) -> int:
    return max(1, len(re.findall(counted, word.word)))


def _nearest(words: list[Word], word: Word) -> Word:
    return min(words, key=lambda each: abs(each.start - word.start))
