"""The audio that goes before a row's own audio. All of it is the source's own earlier speech.

A short segment after a short pause may be the middle of a sentence, so the segments before it go first.
Any other short segment says little about its speaker and language, so it gets the last two seconds.
And Parakeet gives nothing for a third of the rows that begin in mid-sentence, so a partial gets an anchor:
the first moments of the utterance. After a forced cut, a final's row begins before the cut.
"""

from typing import NamedTuple

import numpy as np

from tutti_server.batcher.records import SAMPLE_RATE, Audio
from tutti_server.recognition.buffer import AudioBuffer
from tutti_server.recognition.quiet import quietest
from tutti_server.recognition.segments import OVERLAP, TAIL, Closed, Opened

_MS = SAMPLE_RATE // 1000

SHORT_SEGMENT = 3000 * _MS
CONTEXT = 2000 * _MS
#: A sentence may go on after a pause this long, and is decoded again while it fits a row of this length.
SENTENCE_PAUSE, SENTENCE_ROW = 1500 * _MS, 10_000 * _MS
#: A segment this long gains little from its sentence. A turn still does, as it revises the earlier words.
_STANDS_ALONE = 3000 * _MS
#: A pause is cut to a segment's tail and the next one's pre-roll. This much more keeps their words apart.
_MARGIN = 120 * _MS
_BEFORE_CUT = 4000 * _MS
_GAP = np.zeros(300 * _MS, np.float32)
#: An anchor runs from this long before the onset, to the quietest point between these two after it.
_ANCHOR_BEFORE, _ANCHOR_LEAST, _ANCHOR_MOST = 150 * _MS, 200 * _MS, 400 * _MS
_SPLICE_REACH, _SPLICE_STRETCH = 200 * _MS, 30 * _MS
_NOTHING = np.zeros(0, np.float32)


class Earlier(NamedTuple):
    """A whole earlier segment in a row's context."""

    start_sample: int
    audio: Audio


class Context:
    def __init__(self, buffer: AudioBuffer, *, turns: bool) -> None:
        self._buffer, self._turns = buffer, turns
        self._context = self._anchor = _NOTHING
        self._opened = Opened(0, 0, 0)
        self._sentence: list[Earlier] = []
        self._speech_end_sample = self._anchor_end_sample = 0
        self._continues = self._overlaps = False
        #: The open segment goes on from a `finalize` or a stall in running speech.
        self.abuts = self.starts_in_word = False
        #: The audio before such a cut, and where it was.
        self._before_cut, self._cut_sample = _NOTHING, -1

    @property
    def lead(self) -> Audio:
        """The audio right before the open segment, if that was cut from running speech."""
        return self._before_cut if self.abuts else self._context[-OVERLAP:] if self._overlaps else _NOTHING

    def open(self, opened: Opened) -> None:
        self._opened, self.abuts = opened, opened.start_sample == self._cut_sample
        self._anchor_end_sample = 0
        if opened.onset_sample - self._speech_end_sample > SENTENCE_PAUSE:
            self._sentence = []
        self._continues = opened.onset_sample == opened.start_sample and len(self._anchor) > 0

    def close(self, closed: Closed) -> None:
        audio = self._buffer.view(max(closed.start_sample, closed.end_sample - CONTEXT), closed.end_sample)
        anchor = self._anchor_by(closed.end_sample)
        usable = bool(np.isfinite(audio).all() and np.isfinite(anchor).all())
        # After a forced cut, a segment's audio may begin inside a word.
        is_whole = closed.reason == "pause" and not (closed.doubtful or self._overlaps or self.abuts)
        self._overlaps = usable and closed.heard_sample > closed.end_sample
        if usable:
            self._context, self._anchor = np.concatenate([self._context, audio])[-CONTEXT:], anchor.copy()
        audio = self._buffer.view(closed.start_sample, closed.end_sample)
        self._speech_end_sample = closed.speech_end_sample
        is_abrupt = (
            closed.reason in ("finalize", "stall") and closed.end_sample < closed.speech_end_sample + TAIL
        )
        self.starts_in_word = closed.in_word
        earlier = self._before_cut if self.abuts else _NOTHING
        self._before_cut = np.concatenate([earlier, audio])[-_BEFORE_CUT:] if is_abrupt else _NOTHING
        self._cut_sample = closed.end_sample if is_abrupt and np.isfinite(self._before_cut).all() else -1
        if is_whole and len(audio) < SENTENCE_ROW and np.isfinite(audio).all():
            # The tail is the source's own silence: zeros would change how the whole row is normalised.
            own = Earlier(closed.start_sample, np.pad(audio, (0, _MARGIN), "reflect"))
            self._sentence = [*self.sentence(len(audio)), own]
        else:
            self._sentence = []

    def sentence(self, own_samples: int) -> list[Earlier]:
        """The whole segments that go before one of this length."""
        if own_samples >= _STANDS_ALONE and not self._turns:
            return []
        room, first = SENTENCE_ROW - own_samples, len(self._sentence)
        while first and (room := room - len(self._sentence[first - 1].audio)) >= 0:
            first -= 1
        return self._sentence[first:]

    def whole(self, start_sample: int, end_sample: int) -> Audio:
        """The row for a whole segment."""
        audio = self._buffer.view(start_sample, end_sample)
        if len(self.lead):
            return np.concatenate([self.lead, audio])
        if sentence := self.sentence(len(audio)):
            return np.concatenate([*(earlier.audio for earlier in sentence), audio])
        is_short = len(self._context) and len(audio) < SHORT_SEGMENT
        return np.concatenate([self._context, _GAP, audio] if is_short else [audio])

    def window(self, start_sample: int, end_sample: int) -> tuple[int, Audio]:
        """The row for the open segment from about `start_sample`, and where its own audio starts."""
        first = start_sample - _SPLICE_REACH
        if first < self._opened.onset_sample + _ANCHOR_MOST:
            start_sample = self._opened.start_sample
            before = self._anchor if self._continues else _NOTHING
        else:
            start_sample = first + quietest(self._buffer.view(first, start_sample), _SPLICE_STRETCH)
            before = self._anchor_by(end_sample)
        return start_sample, np.concatenate([before, self._buffer.view(start_sample, end_sample)])

    def _anchor_by(self, end_sample: int) -> Audio:
        onset = self._opened.onset_sample
        if self._continues or end_sample < onset + _ANCHOR_MOST:
            return self._anchor
        if not self._anchor_end_sample:
            ending = self._buffer.view(onset + _ANCHOR_LEAST, onset + _ANCHOR_MOST)
            self._anchor_end_sample = onset + _ANCHOR_LEAST + quietest(ending, _SPLICE_STRETCH)
        return self._buffer.view(
            max(self._opened.start_sample, onset - _ANCHOR_BEFORE), self._anchor_end_sample
        )
