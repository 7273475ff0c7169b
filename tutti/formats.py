"""Writes finals as text, paragraphs, JSON lines, SRT or WebVTT, one final at a time."""

import heapq
import html
import json
import math
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import StrEnum
from itertools import count, groupby, pairwise

from tutti import phrases, scripts
from tutti.events import Final, from_wire, main_speaker, to_wire
from tutti.phrases import LINE_CHARS as LINE_CHARS
from tutti.phrases import LONGEST_CUE_S as LONGEST_CUE_S
from tutti.phrases import Token, text_of

#: With a speaker's number, such a label still fits a subtitle's line.
MAX_NAME_CHARS = 24
MIN_LINE_CHARS, MAX_LINE_CHARS = 16, 120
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
    #: Whether the words before it were another voice's.
    takes_over: bool = False

    def same_voice(self, other: "_Speech") -> bool:
        return (self.channel, self.speaker) == (other.channel, other.speaker)

    def may_go_on(self, time: float) -> bool:
        last = self.tokens[-1]
        after_sentence_s = _SENTENCE_PAUSE_S if self.channel is None else _REPLY_PAUSE_S
        return time - last.end < (after_sentence_s if last.ends_sentence else _PHRASE_PAUSE_S)


class Formatter:
    """One document: write `header`, what `add` returns for each final, and what `flush` returns.

    `channel_names` label the channels, in order, and `speaker_names` the voices, by `voice_of`. A subtitle's
    line holds `line_chars`. Raises ValueError for a name that is too long, or a line length out of range.
    With `join`, a cue may go on into the next final, and so waits for it. Paragraphs always do.
    """

    def __init__(
        self,
        format: Format | str,
        channel_names: Sequence[str] = (),
        *,
        join: bool = False,
        speaker_names: Mapping[str, str] | None = None,
        line_chars: int = LINE_CHARS,
    ) -> None:
        self._format = Format(format)
        self._joins = self._format is Format.PARAGRAPHS or (join and self._format is not Format.TEXT)
        self._names = {channel: checked_name("channel", name) for channel, name in enumerate(channel_names)}
        self._speaker_names = {
            str(voice): checked_name("speaker", name) for voice, name in (speaker_names or {}).items()
        }
        if not MIN_LINE_CHARS <= line_chars <= MAX_LINE_CHARS:
            raise ValueError(f"line_chars {line_chars} is outside {MIN_LINE_CHARS}-{MAX_LINE_CHARS}")
        self._line_chars = line_chars
        #: For each channel, the voice of its latest words, and the last of those words.
        self._latest: dict[int | None, tuple[int | None, str]] = {}
        #: For each channel, the line breaks that were dictated after those words.
        self._breaks: Counter[int | None] = Counter()
        self._shown_label = ""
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
        so all of their text waits for `flush`. Elsewhere than in JSON, a translation replaces the text.
        """
        if self._format is Format.JSONL:
            return json_line(to_wire(final))
        final = translated(final)
        speeches = list(_by_speaker(final))
        if self._format is Format.TEXT and len(speeches) == 1 and not any(_breaks_of(final)[:-1]):
            # One line needs no words, and a program may have edited the text alone.
            speeches[0].tokens = [Token(plain(final.text), final.start, final.end)]
        for speech in speeches:
            self._follow_latest(speech)
            if self._joins:
                self._join(speech)
            elif self._format is Format.TEXT:
                self._hold(speech)
            else:
                self._part(replace(speech, until=final.end))
        self._breaks[final.channel] += _breaks_of(final)[-1]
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

    def _follow_latest(self, speech: _Speech) -> None:
        speaker, word = self._latest.get(speech.channel, (-1, ""))
        speech.takes_over = speaker != speech.speaker
        first = speech.tokens[0]
        breaks = first.breaks + self._breaks.pop(speech.channel, 0)
        speech.tokens[0] = replace(first, gap=scripts.gap_between(word, first.text), breaks=breaks)
        self._latest[speech.channel] = speech.speaker, speech.tokens[-1].text

    def _join(self, speech: _Speech) -> None:
        for token in speech.tokens:
            earlier = self._open.get(speech.channel)
            if earlier and not (earlier.same_voice(speech) and earlier.may_go_on(token.start)):
                self._part(self._open.pop(speech.channel))
            if speech.channel not in self._open:
                self._open[speech.channel] = replace(speech, tokens=[])
            self._open[speech.channel].tokens.append(token)
            speech.takes_over = False
        # The next words can change where the last two cues part, but hardly those before.
        self._part(self._open[speech.channel], keep=2)

    def _part(self, speech: _Speech, keep: int = 0) -> None:
        """Moves the speech's sentences or cues to the queue, but for the last `keep`."""
        if self._format is Format.PARAGRAPHS:
            parts = phrases.sentences(speech.tokens)
        else:
            # Another channel may speak between any two cues, and then the second needs the label again.
            indent = 0 if speech.channel is None else self._indent(speech)
            first_indent = self._indent(speech) if speech.takes_over else indent
            parts = phrases.cues(speech.tokens, self._line_chars, first_indent, indent)
        done = max(len(parts) - keep, 0)
        for tokens in parts[:done]:
            self._hold(replace(speech, tokens=tokens))
            speech.takes_over = False
        speech.tokens = [token for tokens in parts[done:] for token in tokens]

    def _hold(self, speech: _Speech) -> None:
        heapq.heappush(
            self._held, (speech.tokens[0].start, speech.channel or 0, next(self._arrivals), speech)
        )

    def _next_start(self, settled: float) -> float:
        return min(self._held[0][0], settled) if self._held else settled

    def _label(self, speech: _Speech) -> str:
        if name := self._speaker_names.get(voice_of(speech.channel, speech.speaker)):
            return name
        parts = []
        if speech.channel is not None:
            parts.append(self._names.get(speech.channel) or f"channel {speech.channel}")
        if speech.speaker is not None:
            parts.append(f"speaker {speech.speaker}")
        return ", ".join(parts)

    def _indent(self, speech: _Speech) -> int:
        """SRT and WebVTT get the same cues, so both leave room for SRT's label."""
        return scripts.width(self._labelled(speech, ""))

    def _labelled(self, speech: _Speech, text: str) -> str:
        label = self._label(speech)
        return f"[{label}] {text}" if label else text

    def _line(self, speech: _Speech) -> str:
        tokens = [replace(each, gap="\n" * each.breaks) if each.breaks else each for each in speech.tokens]
        is_paragraph = self._format is Format.TEXT and tokens[0].breaks > 1
        return "\n" * is_paragraph + self._labelled(speech, text_of(tokens)) + "\n"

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
        text = self._line(self._paragraph)
        if scripts.runs_right_to_left(text_of(self._paragraph.tokens)):
            text = scripts.as_right_to_left(text)
        text = self._paragraph_gap + text
        self._paragraph, self._paragraph_gap = None, "\n"
        return text

    def _cues(self, settled: float) -> Iterator[str]:
        while self._held:
            entry = heapq.heappop(self._held)
            start, *_, cue = entry
            said = min(cue.tokens[-1].end, start + LONGEST_CUE_S)
            indent = 0 if self._label(cue) == self._shown_label else self._indent(cue)
            read = start + min(phrases.reading_s(cue.tokens, indent), LONGEST_CUE_S)
            starts = [speech.tokens[0].start for speech in self._open.values()]
            following = min([self._next_start(math.inf), cue.until, *starts])
            if start >= settled or (self._joins and settled < min(max(said, read), following)):
                heapq.heappush(self._held, entry)
                return
            # It stays up until it has been read or the next begins. Only channels speak at once.
            end = max(said, min(read, following))
            if cue.channel is None:
                end = min(end, following)
            self._shown_label = self._label(cue)
            yield self._cue(cue, indent, start, max(end, start + 0.001))

    def _cue(self, cue: _Speech, indent: int, start: float, end: float) -> str:
        """With an `indent`, SRT shows the label. WebVTT's voice tag is not shown, so every cue has one."""
        is_srt, lines = self._format is Format.SRT, phrases.lines(cue.tokens, self._line_chars, indent)
        if is_srt and indent:
            lines[0] = self._labelled(cue, lines[0]).rstrip()
        lines = list(filter(None, lines))
        if scripts.runs_right_to_left(text_of(cue.tokens)):
            # SRT states no direction, so many players would put a line's last punctuation on its right.
            lines = [
                scripts.as_right_to_left(line)
                + scripts.RIGHT_TO_LEFT_MARK * (is_srt and not line[-1].isalpha())
                for line in lines
            ]
        body = "\n".join(lines)
        if is_srt:
            times = f"{_clock(start, ',')} --> {_clock(end, ',')}"
            return f"{next(self._cue_numbers)}\n{times}\n{body.translate(_SRT_TEXT)}\n\n"
        label = html.escape(self._label(cue), quote=False)
        voice = f"<v {label}>" if label else ""
        return f"{_clock(start, '.')} --> {_clock(end, '.')}\n{voice}{html.escape(body, quote=False)}\n\n"


def render(
    finals: Iterable[object],
    format: Format | str,
    channel_names: Sequence[str] = (),
    *,
    speaker_names: Mapping[str, str] | None = None,
    line_chars: int = LINE_CHARS,
) -> Iterator[str]:
    """A whole document, in pieces, with sentences joined across finals.

    The finals may be JSON objects, as a job's `segments` are. Other events among them are passed over.
    """
    formatter = Formatter(
        format, channel_names, join=True, speaker_names=speaker_names, line_chars=line_chars
    )
    yield formatter.header
    events = (from_wire(each) if isinstance(each, dict) else each for each in finals)
    yield from (formatter.add(event) for event in events if isinstance(event, Final))
    yield formatter.flush()


def translated(final: Final) -> Final:
    """The final with its translation for its text, if it has one. That has no word times."""
    if not final.translation or final.translation == final.text:
        return final
    start, end = (final.words[0].start, final.words[-1].end) if final.words else (final.start, final.end)
    speaker = main_speaker(final.words) if final.speaker is None else final.speaker
    return replace(final, text=final.translation, start=start, end=end, words=(), speaker=speaker)


def joined(texts: Iterable[str]) -> str:
    """With a space between them where their script has one."""
    parts = ["", *filter(None, texts)]
    return "".join(scripts.gap_between(before, text) + text for before, text in pairwise(parts)).lstrip()


def voice_of(channel: int | None, speaker: int | None) -> str:
    """A key of `speaker_names`: the speaker's number or the channel's, and with both, "CHANNEL:SPEAKER"."""
    return ":".join(str(each) for each in (channel, speaker) if each is not None)


def checked_name(kind: str, name: str) -> str:
    """A channel's or a speaker's name as it is shown. Raises ValueError."""
    if len(name := plain(name)) > MAX_NAME_CHARS:
        raise ValueError(f"{kind} name {name[:40]!r} is over {MAX_NAME_CHARS} characters; shorten it")
    return name


def plain(text: str) -> str:
    """The text on one line, with nothing that a terminal would obey."""
    return _CONTROLS.sub(" ", text).strip()


def json_line(value: object) -> str:
    line = json.dumps(value, ensure_ascii=False)
    return (
        _CONTROLS.sub(lambda found: json.dumps(found[0]).strip('"').replace("\x7f", r"\u007f"), line) + "\n"
    )


def tokens_of(final: Final) -> list[tuple[Token, int | None]]:
    """The final's words as its text spells them, each with its speaker. Without words, times are even."""
    text = plain(final.text)
    words = [word for word in final.words if plain(word.word)]
    if not text:
        return []
    if not words:
        gaps, texts = zip(*scripts.split(text), strict=True)
        return [(token, final.speaker) for token in phrases.spread(texts, final.start, final.end, gaps)]
    spellings = spelled(text, [plain(word.word) for word in words])
    return [
        (Token(spelling, w.start, w.end, gap, breaks), final.speaker if w.speaker is None else w.speaker)
        for w, (gap, spelling), breaks in zip(words, spellings, _breaks_of(final), strict=False)
    ]


def _breaks_of(final: Final) -> list[int]:
    """The line breaks before each word, and after the last. A dictated one ends the word before it."""
    counts = [0]
    for word in final.words:
        counts += [0] * bool(plain(word.word))
        counts[-1] += len(word.word) - len(word.word.rstrip("\n"))
    return counts


def spelled(text: str, words: Sequence[str]) -> list[tuple[str, str]]:
    """Each word as the text has it: what goes before it, and the word with any marks that it lacks."""
    starts: list[int] = []
    end = 0
    for word in words:
        if (start := text.find(word, end)) < 0:
            return list(zip(map(scripts.gap_between, ["", *words], words), words, strict=True))
        between, end = text[end:start], start + len(word)
        starts.append(start - scripts.count_opening(between) if starts else 0)
    parts = [text[start:end] for start, end in zip(starts, [*starts[1:], len(text)], strict=True)]
    gaps = [" ", *(part[len(part.rstrip()) :] for part in parts)]
    return list(zip(gaps, map(str.rstrip, parts), strict=False))


def _by_speaker(final: Final) -> Iterator[_Speech]:
    for speaker, run in groupby(tokens_of(final), lambda pair: pair[1]):
        yield _Speech(final.channel, speaker, phrases.glued(token for token, _ in run))


def _clock(time: float, point: str) -> str:
    seconds, ms = divmod(round(time * 1000), 1000)
    return f"{seconds // 3600:02}:{seconds // 60 % 60:02}:{seconds % 60:02}{point}{ms:03}"
