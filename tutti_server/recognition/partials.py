"""Builds a segment's text so far, and its stable prefix, from successive decodings."""

from itertools import takewhile

from tutti.events import Word
from tutti_server.batcher.records import SAMPLE_RATE, Transcript
from tutti_server.recognition.records import Window, own_words
from tutti_server.recognition.splice import spelling, words_after

#: A word is settled once this much audio follows it; half as much, if two decodings agree on it.
SETTLE_S = 1.0
#: A partial decodes this much before the unsettled words.
LEFT_CONTEXT_S = 0.5
#: A window is never longer: it moves on even over speech that gave no words, or whose partials were skipped.
LONGEST_WINDOW_S = 4.0


class WindowedText:
    """Decodes the segment's tail alone, so a partial's cost does not grow."""

    def __init__(self, start_sample: int) -> None:
        self.words: list[Word] = []
        #: How many of the words will not change.
        self.settled = 0
        self._start_s = start_sample / SAMPLE_RATE

    def window_start(self, end_sample: int) -> int:
        """Where the audio of a partial that ends at `end_sample` starts. Partials may have been skipped."""
        return max(round(self._start_s * SAMPLE_RATE), end_sample - round(LONGEST_WINDOW_S * SAMPLE_RATE))

    def update(self, window: Window, transcript: Transcript) -> None:
        heard, end_s = window.placed(own_words(window.row, transcript)), window.end_sample / SAMPLE_RATE
        # No later window reaches the words before this one.
        self._settle_before(window.start_sample / SAMPLE_RATE)
        if heard:
            earlier = self.words[self.settled :]
            self.words[self.settled :] = words_after(self.words, self.settled, heard)
            self._settle(earlier, end_s)
        if self.settled:
            self._start_s = max(self._start_s, self.words[self.settled - 1].end - LEFT_CONTEXT_S)
        if self._start_s < end_s - LONGEST_WINDOW_S:
            self._start_s = end_s - LONGEST_WINDOW_S / 2

    def _settle(self, earlier: list[Word], end_s: float) -> None:
        agreed = {spelling(word) for word in earlier}
        # The last word may still gain a syllable or its punctuation.
        for word in self.words[self.settled : -1]:
            if end_s - word.end < SETTLE_S / (1 + (spelling(word) in agreed)):
                break
            self.settled += 1

    def _settle_before(self, time_s: float) -> None:
        self.settled = max(self.settled, sum(word.end <= time_s for word in self.words))


class AgreedText:
    """For a model without exact times: it decodes the whole segment, and what repeats is settled."""

    def __init__(self, start_sample: int) -> None:
        self.words: list[Word] = []
        self.settled = 0
        self._start_sample = start_sample

    def window_start(self, end_sample: int) -> int:
        return self._start_sample

    def update(self, window: Window, transcript: Transcript) -> None:
        # A word's place in the text stands in for its time.
        heard = [Word(word, at / 4, (at + 1) / 4, 1.0) for at, word in enumerate(transcript.text.split())]
        tail = words_after(self.words, self.settled, heard)
        pairs = zip(self.words[self.settled : -1], tail[:-1], strict=False)
        self.words[self.settled :] = tail
        self.settled += sum(1 for _ in takewhile(lambda pair: pair[0].word == pair[1].word, pairs))


RunningText = WindowedText | AgreedText
