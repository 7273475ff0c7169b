"""Puts a person's correction into a final. The words that she left alone keep their times."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from difflib import SequenceMatcher
from typing import Annotated, Any, NamedTuple

from pydantic import BaseModel, ConfigDict, Field

from tutti import scripts
from tutti.events import Final, Word
from tutti.formats import plain, spelled, tokens_of
from tutti_server.gateway.access.refusal import Refusal
from tutti_server.gateway.jobs.terms import terms_of
from tutti_server.recognition.records import join
from tutti_server.session.options import Options
from tutti_server.text.formatting import format_words
from tutti_server.text.redaction.redactor import Redactor

#: Of a channel or a speaker.
HIGHEST_NUMBER = 999
#: Of a corrected segment. It is about five minutes of speech, and a segment lasts 30 s at most.
TEXT_CHARS = 5000
#: A word that is put into a pause takes no more of it than this.
_TYPED_WORD_S = 0.5

Count = Annotated[int, Field(ge=0, lt=2**63)]


class Correction(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True)

    text: str | None = None
    speaker: Annotated[int, Field(ge=0, le=HIGHEST_NUMBER)] | None = None
    words: Annotated[list[Count], Field(min_length=2, max_length=2)] | None = Field(
        None, description="Change only the words from the first of these indexes up to the second."
    )


class _Part(NamedTuple):
    """A word, or one character of a word in a script without spaces."""

    gap: str
    word: Word
    #: Which of the old words it is from. None if it was typed.
    source: int | None = None


def corrected(final: Final, correction: Correction, options: dict[str, Any]) -> Final:
    """`options` are those that the final was made with: what they redact is redacted here. Raises Refusal."""
    too_long = Refusal(413, "too_large", f"a segment's text may have {TEXT_CHARS} characters; shorten it")
    if len(correction.text or "") > TEXT_CHARS:
        raise too_long
    parts = _words_of(final)
    before = [part.word for part in parts]
    first, end = correction.words or (0, len(parts))
    if correction.words and not first < end <= len(final.words):
        message = f"words is not a range of this segment's {len(final.words)} words"
        raise Refusal(400, "bad_option", message, "words")
    chosen = parts[first:end]
    if correction.text is not None:
        text = "\n".join(map(plain, correction.text.splitlines())).strip()
        room = Word(
            "",
            parts[first - 1].word.end if first else final.start,
            parts[end].word.start if parts[end:] else final.end,
            1.0,
            final.speaker,
        )
        chosen = _retyped(chosen, text, room)
    if correction.speaker is not None:
        chosen = [part._replace(word=replace(part.word, speaker=correction.speaker)) for part in chosen]
    parts[first:end] = chosen
    words = [part.word for part in parts]
    text = "".join(part.gap + part.word.word for part in parts).strip()
    if kinds := options.get("redact"):
        # A job of 0.1.0 has one kind, as a string.
        hiding = Options(redact=(kinds,) if isinstance(kinds, str) else tuple(kinds))  # type: ignore[arg-type]
        words = format_words(Redactor(hiding).typed(words, before), hiding)
        text = join(words)
    if len(text) > max(TEXT_CHARS, len(final.text)):
        raise too_long
    speakers = Counter(word.speaker for word in words)
    is_relabelled = correction.speaker is not None or final.speaker not in speakers
    return replace(
        final,
        text=text,
        no_text=None if text else final.no_text,
        # A model that gives no word times gains none here.
        words=tuple(words) if final.words or not final.text else (),
        speaker=max(speakers, key=speakers.__getitem__) if speakers and is_relabelled else final.speaker,
    )


def _words_of(final: Final) -> list[_Part]:
    if not final.words:
        return [_Part(t.gap, Word(t.text, t.start, t.end, 1.0, speaker)) for t, speaker in tokens_of(final)]
    spellings = spelled(final.text, [word.word for word in final.words])
    return [
        _Part(gap, replace(word, word=text, speaker=final.speaker if word.speaker is None else word.speaker))
        for word, (gap, text) in zip(final.words, spellings, strict=True)
    ]


def _retyped(words: Sequence[_Part], text: str, room: Word) -> list[_Part]:
    """The words of `text`, which takes the place of `words`. New words stay within the times of `room`."""
    old = [
        _Part(gap, piece, source)
        for source, (_, word, _) in enumerate(words)
        for gap, piece in _spread(scripts.split(word.word), word)
    ]
    new, parts = scripts.split(text), []
    # Without case and punctuation, so that a word that gains a capital or a comma is the same word.
    keys = ["".join(terms_of(part.word.word)) for part in old], ["".join(terms_of(each)) for _, each in new]
    for change, first, end, new_first, new_end in SequenceMatcher(None, *keys).get_opcodes():
        gone, typed = old[first:end], new[new_first:new_end]
        if change == "equal":
            for part, (gap, each) in zip(gone, typed, strict=True):
                parts.append(_Part(gap, replace(part.word, word=each), part.source))
        elif len(gone) == len(typed):
            for part, (gap, each) in zip(gone, typed, strict=True):
                parts.append(_Part(gap, replace(part.word, word=each, confidence=1.0)))
        elif gone:
            span = replace(gone[0].word, end=gone[-1].word.end, confidence=1.0)
            parts += [_Part(*each) for each in _spread(typed, span)]
        else:
            pause = _pause(old[:first][-1:], old[first:][:1], room, len(typed))
            parts += [_Part(*each) for each in _spread(typed, pause)]
    if parts and words:
        parts[0] = parts[0]._replace(gap=words[0].gap)
    return _rejoined(parts)


def _pause(before: list[_Part], after: list[_Part], room: Word, count: int) -> Word:
    """The time and the speaker for `count` words that are put between two others."""
    start = before[0].word.end if before else room.start
    end = after[0].word.start if after else room.end
    if before:
        end = max(start, min(end, start + count * _TYPED_WORD_S))
    elif after:
        start = min(end, max(start, end - count * _TYPED_WORD_S))
    return Word("", start, end, 1.0, [*(part.word for part in before + after), room][0].speaker)


def _spread(texts: Sequence[tuple[str, str]], span: Word) -> Iterator[tuple[str, Word]]:
    step = (span.end - span.start) / max(len(texts), 1)
    times = [span.start, *(round(span.start + n * step, 3) for n in range(1, len(texts))), span.end]
    for (gap, text), start, end in zip(texts, times, times[1:], strict=False):
        yield gap, replace(span, word=text, start=start, end=end)


def _rejoined(parts: Sequence[_Part]) -> list[_Part]:
    """The characters that one old word has kept make one word again."""
    words: list[_Part] = []
    for part in parts:
        if words and part.source is not None and part.source == words[-1].source:
            last = words[-1].word
            word = replace(last, word=last.word + part.gap + part.word.word, end=part.word.end)
            words[-1] = words[-1]._replace(word=word)
        else:
            words.append(part)
    return words
