"""Writes finals as text, paragraphs, JSON lines, SRT or WebVTT, one final at a time."""

import heapq
import html
import json
import math
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from enum import StrEnum
from itertools import count, groupby

from tutti import phrases
from tutti.events import Final, to_wire
from tutti.phrases import LINE_CHARS as LINE_CHARS
from tutti.phrases import LONGEST_CUE_S as LONGEST_CUE_S
from tutti.phrases import Token, text_of

#: With a speaker's number, such a label still fits a subtitle's line.
MAX_NAME_CHARS = 24
#: No cue spans a pause of this length: after a sentence, and inside one.
_SENTENCE_PAUSE_S, _PHRASE_PAUSE_S = 1.5, 2.0
#: In a pause of this length, another channel may have answered.
_REPLY_PAUSE_S = 0.6
_CONTROLS = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069\ud800-\udfff]+")
#: SRT has no escapes, and players obey <tags> and {\codes}; look-alikes keep the text as text.
_SRT_TEXT = str.maketrans("<>{}", "\u2039\u203a()")


class Format(StrEnum):
    TEXT = "text"
    JSONL = "jsonl"
    SRT = "srt"
    VTT = "vtt"
    PARAGRAPHS = "paragraphs"


@dataclass
class _Speech:
    """Successive words of one voice."""

    channel: int | None
    speaker: int | None
    tokens: list[Token] = field(default_factory=list)
    #: Its cues end by then.
    until: float = math.inf

    def same_voice(self, other: "_Speech") -> bool:
        return (self.channel, self.speaker) == (other.channel, other.speaker)

    def may_go_on(self, time: float) -> bool:
        last = self.tokens[-1]
        after_sentence_s = _SENTENCE_PAUSE_S if self.channel is None else _REPLY_PAUSE_S
        return time - last.end < (after_sentence_s if last.ends_sentence else _PHRASE_PAUSE_S)


class Formatter:
    """One document: write `header`, what `add` returns for each final, and what `flush` returns.

    `channel_names` label the channels, in order. Raises ValueError for a name that is too long.
    With `join`, a cue may go on into the next final, and so waits for it. Paragraphs always do.
    """

    def __init__(
        self, format: Format | str, channel_names: Sequence[str] = (), *, join: bool = False
    ) -> None:
        self._format = Format(format)
        self._joins = self._format is Format.PARAGRAPHS or (join and self._format is not Format.TEXT)
        self._names = dict(enumerate(map(plain, channel_names)))
        for name in self._names.values():
            if len(name) > MAX_NAME_CHARS:
                raise ValueError(
                    f"channel name {name[:40]!r} is over {MAX_NAME_CHARS} characters; shorten it"
                )
        #: For each channel, the words that the next final may still join.
        self._open: dict[int | None, _Speech] = {}
        #: Lines, sentences or cues that wait for their turn, by time.
        self._held: list[tuple[float, int, int, _Speech]] = []
        self._arrivals, self._cue_numbers = count(), count(1)
        self._paragraph: _Speech | None = None
        self._paragraph_gap = ""
        self.header = "WEBVTT\n\n" if self._format is Format.VTT else ""

    def add(self, final: Final) -> str:
        """The final's part of the document, or what it completes if finals are joined.

        An empty final shows only in JSON lines. Channels do not finish in the order of time,
        so all of their text waits for `flush`.
        """
        if self._format is Format.JSONL:
            return json_line(to_wire(final))
        speeches = list(_by_speaker(final))
        if self._format is Format.TEXT and len(speeches) == 1:
            # One line needs no words, and a program may have edited the text alone.
            speeches[0].tokens = [Token(plain(final.text), final.start, final.end)]
        for speech in speeches:
            if self._joins:
                self._join(speech)
            elif self._format is Format.TEXT:
                self._hold(speech)
            else:
                self._part(replace(speech, until=final.end))
        if final.channel is not None:
            return ""
        return self.flush(final.end if self._joins else math.inf)

    def flush(self, settled: float = math.inf) -> str:
        """What is complete if no more speech starts before `settled`, in the order of time."""
        for speech in list(self._open.values()):
            if not speech.may_go_on(settled):
                self._part(self._open.pop(speech.channel))
        settled = min([settled, *(speech.tokens[0].start for speech in self._open.values())])
        if self._format in (Format.SRT, Format.VTT):
            return "".join(self._cues(settled))
        pieces = []
        while self._held and self._held[0][0] < settled:
            speech = heapq.heappop(self._held)[-1]
            pieces.append(self._line(speech) if self._format is Format.TEXT else self._add_sentence(speech))
        if self._paragraph and phrases.ends_paragraph(self._paragraph.tokens, self._next_start(settled)):
            pieces.append(self._end_paragraph())
        return "".join(pieces)

    def _join(self, speech: _Speech) -> None:
        for token in speech.tokens:
            earlier = self._open.get(speech.channel)
            if earlier and not (earlier.same_voice(speech) and earlier.may_go_on(token.start)):
                self._part(self._open.pop(speech.channel))
            self._open.setdefault(speech.channel, _Speech(speech.channel, speech.speaker)).tokens.append(
                token
            )
        # The next words can change where the last two cues part, but hardly those before.
        self._part(self._open[speech.channel], keep=2)

    def _part(self, speech: _Speech, keep: int = 0) -> None:
        """Moves the speech's sentences or cues to the queue, but for the last `keep`."""
        if self._format is Format.PARAGRAPHS:
            parts = phrases.sentences(speech.tokens)
        else:
            parts = phrases.cues(speech.tokens, self._indent(speech))
        done = max(len(parts) - keep, 0)
        for tokens in parts[:done]:
            self._hold(replace(speech, tokens=tokens))
        speech.tokens = [token for tokens in parts[done:] for token in tokens]

    def _hold(self, speech: _Speech) -> None:
        heapq.heappush(
            self._held, (speech.tokens[0].start, speech.channel or 0, next(self._arrivals), speech)
        )

    def _next_start(self, settled: float) -> float:
        return min(self._held[0][0], settled) if self._held else settled

    def _label(self, speech: _Speech) -> str:
        parts = []
        if speech.channel is not None:
            parts.append(self._names.get(speech.channel) or f"channel {speech.channel}")
        if speech.speaker is not None:
            parts.append(f"speaker {speech.speaker}")
        return ", ".join(parts)

    def _indent(self, speech: _Speech) -> int:
        """SRT and WebVTT get the same cues, so both leave room for the longer form of a label."""
        label = self._label(speech)
        return len(f"<v {label}>") if label else 0

    def _labelled(self, speech: _Speech, text: str) -> str:
        label = self._label(speech)
        return f"[{label}] {text}" if label else text

    def _line(self, speech: _Speech) -> str:
        return self._labelled(speech, text_of(speech.tokens)) + "\n"

    def _add_sentence(self, sentence: _Speech) -> str:
        """The paragraph that it ends, if any."""
        last = self._paragraph
        if (
            last
            and last.same_voice(sentence)
            and not phrases.ends_paragraph(last.tokens, sentence.tokens[0].start)
        ):
            last.tokens += sentence.tokens
            return ""
        ended, self._paragraph = self._end_paragraph(), sentence
        return ended

    def _end_paragraph(self) -> str:
        if self._paragraph is None:
            return ""
        text = self._paragraph_gap + self._line(self._paragraph)
        self._paragraph, self._paragraph_gap = None, "\n"
        return text

    def _cues(self, settled: float) -> Iterator[str]:
        while self._held:
            entry = heapq.heappop(self._held)
            start, *_, cue = entry
            said = min(cue.tokens[-1].end, start + LONGEST_CUE_S)
            read = start + phrases.reading_s(cue.tokens)
            starts = [speech.tokens[0].start for speech in self._open.values()]
            following = min([self._next_start(math.inf), cue.until, *starts])
            if start >= settled or (self._joins and settled < min(max(said, read), following)):
                heapq.heappush(self._held, entry)
                return
            # It stays up until it has been read or the next begins. Only channels speak at once.
            end = max(said, min(read, following))
            if cue.channel is None:
                end = min(end, following)
            yield self._cue(cue, start, max(end, start + 0.001))

    def _cue(self, cue: _Speech, start: float, end: float) -> str:
        body = "\n".join(phrases.lines(cue.tokens, self._indent(cue)))
        if self._format is Format.SRT:
            body = self._labelled(cue, body).translate(_SRT_TEXT)
            return f"{next(self._cue_numbers)}\n{_clock(start, ',')} --> {_clock(end, ',')}\n{body}\n\n"
        label = html.escape(self._label(cue), quote=False)
        voice = f"<v {label}>" if label else ""
        return f"{_clock(start, '.')} --> {_clock(end, '.')}\n{voice}{html.escape(body, quote=False)}\n\n"


def render(finals: Iterable[Final], format: Format | str, channel_names: Sequence[str] = ()) -> Iterator[str]:
    """A whole document, in pieces, with sentences joined across finals."""
    formatter = Formatter(format, channel_names, join=True)
    yield formatter.header
    yield from map(formatter.add, finals)
    yield formatter.flush()


def plain(text: str) -> str:
    """The text on one line, with nothing that a terminal would obey."""
    return _CONTROLS.sub(" ", text).strip()


def json_line(value: object) -> str:
    line = json.dumps(value, ensure_ascii=False)
    return (
        _CONTROLS.sub(lambda found: json.dumps(found[0]).strip('"').replace("\x7f", r"\u007f"), line) + "\n"
    )


def _by_speaker(final: Final) -> Iterator[_Speech]:
    text = plain(final.text)
    words = [word for word in final.words if plain(word.word)]
    if not text:
        return
    if not words:
        texts = text.split()
        tokens = phrases.spread(texts, final.start, final.end, [" "] * len(texts))
        yield _Speech(final.channel, final.speaker, tokens)
        return
    for speaker, run in groupby(
        zip(words, _spelled(text, [plain(word.word) for word in words]), strict=True),
        lambda pair: final.speaker if pair[0].speaker is None else pair[0].speaker,
    ):
        tokens = [Token(spelling, word.start, word.end, gap) for word, (gap, spelling) in run]
        yield _Speech(final.channel, speaker, tokens)


def _spelled(text: str, words: Sequence[str]) -> list[tuple[str, str]]:
    """Each word as the text has it: what goes before it, and the word with any marks that it lacks."""
    starts, at = [], 0
    for word in words:
        if (at := text.find(word, at)) < 0:
            return [(" ", word) for word in words]
        starts.append(at)
        at += len(word)
    bounds = zip([0, *starts[1:]], [*starts[1:], len(text)], strict=True)
    first_gap = " " if " " in text or len(words) == 1 else ""
    return [
        ((" " if text[start - 1].isspace() else "") if start else first_gap, text[start:end].rstrip())
        for start, end in bounds
    ]


def _clock(time: float, point: str) -> str:
    seconds, ms = divmod(round(time * 1000), 1000)
    return f"{seconds // 3600:02}:{seconds // 60 % 60:02}:{seconds % 60:02}{point}{ms:03}"
