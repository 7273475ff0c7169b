"""Turns a stream's segments into Realtime's items. No I/O."""

import secrets
from collections import deque
from dataclasses import dataclass, field
from difflib import SequenceMatcher
from typing import NamedTuple

from tutti.events import Error, Event, Final, Finalized, Partial, SpeechEnd, SpeechStart, TurnEnd, Word
from tutti_server.gateway.dialects.errors import openai_error
from tutti_server.gateway.dialects.openai import shapes
from tutti_server.gateway.dialects.openai.config import Config
from tutti_server.gateway.dialects.reading import ended_at
from tutti_server.gateway.settings import TURN_CHARS
from tutti_server.gateway.streams.websocket import Message

_TRANSCRIPTION = "conversation.item.input_audio_transcription"
_MOST_ADDED_WORDS = 3


class Cut(NamedTuple):
    """A commit or a clear, which waits for the finals of the audio before it."""

    commits: bool
    time_s: float


@dataclass
class _Item:
    start_s: float
    id: str = field(default_factory=lambda: f"item_{secrets.token_hex(10)}")
    announced: bool = False
    end_s: float = 0.0
    text: str = ""
    words: list[Word] = field(default_factory=list)
    finals: list[Final] = field(default_factory=list)
    #: The deltas so far, joined; and the open segment's words among them.
    sent: str = ""
    sent_words: list[str] = field(default_factory=list)
    failure: Error | None = None


class Turns:
    """One item holds every segment of a turn. Times are on the connection's clock, across streams."""

    def __init__(self, config: Config) -> None:
        self.config = config
        #: In the order of their `finalize` controls.
        self.cuts: deque[Cut] = deque()
        self._origin_s = 0.0
        self._item = _Item(0.0)
        self._previous_id: str | None = None
        #: The onsets, and the ends where known, of the segments that wait for their finals.
        self._onsets_s: deque[float] = deque()
        self._ends_s: deque[float] = deque()
        self._answered = 0

    def restart(self, config: Config, origin_s: float) -> list[Message]:
        """A new stream follows one that is done, and begins at this time."""
        detected = self.config.turn_detection and config.turn_detection
        # A TurnEnd replaces its item's text, and knows nothing of what an earlier stream heard.
        over = (detected and self._item.announced) or (config.semantic and self._item.text)
        messages = self._commit(self._item.end_s) if over else []
        self.config, self._origin_s, self._answered = config, origin_s, 0
        return messages

    def take(self, event: Event) -> list[Message]:
        match event:
            case SpeechStart():
                self._onsets_s.append(self._origin_s + event.time)
            case SpeechEnd():
                self._ends_s.append(self._origin_s + event.time)
            case Partial() if event.segment == self._answered:
                return self.announce() + self._live_delta(event.stable.split())
            case Final():
                return self._segment(event)
            case Error() if event.segment is not None:
                return self._segment(event)
            case TurnEnd():
                return self._turn_end(event)
            case Finalized():
                return self._cut(self.cuts.popleft())
        return []

    def announce(self) -> list[Message]:
        """Say that speech has begun. It waits for earlier events, which may end the turn before it."""
        item = self._item
        if item.announced or not self._onsets_s or not self.config.turn_detection:
            return []
        item.announced, item.start_s = True, self._onsets_s[0]
        return [self._about("input_audio_buffer.speech_started", audio_start_ms=round(1000 * item.start_s))]

    def flush(self) -> list[Message]:
        """The session ends, so words that no commit has asked for go out now or never."""
        item = self._item
        return self._commit(item.end_s) if item.text or item.announced or item.failure else []

    def _segment(self, outcome: Final | Error) -> list[Message]:
        messages, item = self.announce(), self._item
        self._onsets_s.popleft()
        self._answered += 1
        item.end_s = self._ends_s.popleft()
        if isinstance(outcome, Error):
            item.failure, reason = outcome, "pause"
        else:
            reason = outcome.reason
            item.text = f"{item.text} {outcome.text}".strip()
            item.words += outcome.words
            item.finals += [outcome] if outcome.text else []
            if reason != "finalize" or self.cuts[0].commits:
                messages += self._live_delta(outcome.text.split())
        item.sent_words = []
        goes_on = reason in ("finalize", "end") or (reason == "length" and self._onsets_s)
        if self.config.semantic:
            # A turn with no words gets no TurnEnd.
            over = not (goes_on or item.text or self._onsets_s)
        else:
            over = bool(self.config.turn_detection and not goes_on) or len(item.text) > TURN_CHARS
        return messages + self._commit(item.end_s) if over else messages

    def _turn_end(self, turn: TurnEnd) -> list[Message]:
        self._item.text, self._item.words = turn.text, list(turn.words)
        if self.cuts and ended_at(turn, self.cuts[0].time_s - self._origin_s):
            return []
        return self._commit(self._item.end_s)

    def _cut(self, cut: Cut) -> list[Message]:
        if cut.commits:
            return self._commit(cut.time_s)
        messages = self._stopped()
        self._item = _Item(cut.time_s)
        return [*messages, {"type": "input_audio_buffer.cleared"}]

    def _commit(self, end_s: float) -> list[Message]:
        item, previous = self._item, {"previous_item_id": self._previous_id}
        messages = [*self._stopped(), self._about("input_audio_buffer.committed", **previous)]
        body = {
            "id": item.id,
            "object": "realtime.item",
            "type": "message",
            "role": "user",
            "status": "completed",
            "content": [{"type": "input_audio", "transcript": None}],
        }
        for name in ("added", "done"):
            messages.append({"type": f"conversation.item.{name}", **previous, "item": body})
        messages += self._outcome(max(0.0, end_s - item.start_s))
        self._item, self._previous_id = _Item(end_s), item.id
        return messages

    def _stopped(self) -> list[Message]:
        stopped = self._about(
            "input_audio_buffer.speech_stopped", audio_end_ms=round(1000 * self._item.end_s)
        )
        return [stopped] if self._item.announced else []

    def _outcome(self, duration_s: float) -> list[Message]:
        item = self._item
        messages = self._delta(item.text.removeprefix(item.sent)) if item.text.startswith(item.sent) else []
        if item.failure:
            error = openai_error(item.failure.code, item.failure.message)
            return [*messages, self._about(f"{_TRANSCRIPTION}.failed", content_index=0, error=error)]
        completed = self._about(f"{_TRANSCRIPTION}.completed", content_index=0, transcript=item.text)
        completed |= {"usage": shapes.usage(duration_s)} | shapes.detected(item.finals)
        if self.config.logprobs:
            completed["logprobs"] = shapes.logprobs(item.words)
        return [*messages, completed]

    def _live_delta(self, segment_words: list[str]) -> list[Message]:
        item = self._item
        if not self.config.live or not (fresh := _after(item.sent_words, segment_words)):
            return []
        item.sent_words += fresh
        return self._delta((" " if item.sent else "") + " ".join(fresh))

    def _delta(self, text: str) -> list[Message]:
        self._item.sent += text
        return [self._about(f"{_TRANSCRIPTION}.delta", content_index=0, delta=text)] if text else []

    def _about(self, kind: str, **fields: object) -> Message:
        return {"type": kind, "item_id": self._item.id, **fields}


def _after(sent: list[str], words: list[str]) -> list[str]:
    """What follows the words sent. A final may add or drop some among them, so a count is not enough."""
    if words[: len(sent)] == sent:
        return words[len(sent) :]
    old, new = (["".join(filter(str.isalnum, word)).casefold() for word in each] for each in (sent, words))
    # Far enough for a few added words, and not so far as to meet the same phrase said again.
    blocks = SequenceMatcher(
        None, old, new[: len(old) + _MOST_ADDED_WORDS], autojunk=False
    ).get_matching_blocks()
    shift = blocks[-2].b - blocks[-2].a if len(blocks) > 1 else 0
    return words[len(sent) + shift :]
