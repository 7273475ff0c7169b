"""Builds a segment's text so far, and its stable prefix, from successive decodings."""

from itertools import takewhile

from tutti.events import Word
from tutti_server.batcher.records import SAMPLE_RATE, Request, Transcript
from tutti_server.session.text.finals import end_sample_of, join, own_words
from tutti_server.session.text.splice import letters, words_after

#: A word is settled once this much audio follows it; half as much, if two decodings agree on it.
SETTLE_S = 1.0
#: A partial hears this much before the unsettled words.
LEFT_CONTEXT_S = 0.5
#: The window moves on past this length, even over speech that gave no words.
LONGEST_WINDOW_S = 4.0


class WindowedText:
    """Decodes the segment's tail alone, so a partial's cost does not grow."""

    def __init__(self, start_sample: int) -> None:
        self.text = self.stable = ""
        #: Where the next partial's audio starts.
        self.window_sample = start_sample
        self._words: list[Word] = []
        self._settled = 0

    def update(self, request: Request, transcript: Transcript) -> None:
        heard, end_s = own_words(request, transcript), end_sample_of(request) / SAMPLE_RATE
        if heard:
            earlier = self._words[self._settled :]
            self._words[self._settled :] = words_after(self._words, self._settled, heard)
            self._settle(earlier, end_s)
        self._move_window(end_s)
        self.text, self.stable = join(self._words), join(self._words[: self._settled])

    def _settle(self, earlier: list[Word], end_s: float) -> None:
        agreed = {letters(word) for word in earlier}
        # The last word may still gain a syllable or its punctuation.
        for word in self._words[self._settled : -1]:
            if end_s - word.end < SETTLE_S / (1 + (letters(word) in agreed)):
                break
            self._settled += 1

    def _move_window(self, end_s: float) -> None:
        start_s = self.window_sample / SAMPLE_RATE
        if self._settled:
            start_s = max(start_s, self._words[self._settled - 1].end - LEFT_CONTEXT_S)
        if start_s < end_s - LONGEST_WINDOW_S:
            start_s = end_s - LONGEST_WINDOW_S / 2
            self._settled = max(self._settled, sum(word.start < start_s for word in self._words))
        self.window_sample = round(start_s * SAMPLE_RATE)


class AgreedText:
    """For a model without exact times: it decodes the whole segment, and what repeats is stable."""

    def __init__(self, start_sample: int) -> None:
        self.text = self.stable = ""
        self.window_sample = start_sample

    def update(self, request: Request, transcript: Transcript) -> None:
        text = transcript.text
        if not text.startswith(self.stable):
            text = " ".join([self.stable, *text.split()[len(self.stable.split()) :]])
        pairs = zip(self.text.split(" ")[:-1], text.split(" ")[:-1], strict=False)
        agreed = " ".join(word for word, _ in takewhile(lambda pair: pair[0] == pair[1], pairs))
        self.stable = max(self.stable, agreed, key=len)
        self.text = text
