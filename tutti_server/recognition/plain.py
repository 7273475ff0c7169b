"""Recognition with a model that has no exact word times: every row is one whole segment, and nothing else."""

from dataclasses import replace

from tutti_server.batcher.records import Audio, Row, Transcript
from tutti_server.recognition.buffer import AudioBuffer
from tutti_server.recognition.finals import FinalPlan, within
from tutti_server.recognition.partials import AgreedText, RunningText
from tutti_server.recognition.records import Recognized, Steps, Window
from tutti_server.recognition.segments import Closed, Opened


class PlainStrategy:
    def __init__(self, buffer: AudioBuffer) -> None:
        self._buffer = buffer

    def running_text(self, opened: Opened) -> RunningText:
        return AgreedText(opened.start_sample)

    def partial(self, text: RunningText, end: int, template: Row) -> tuple[Window, Steps[Transcript]]:
        start = text.window_start(end)
        window = Window.of(self._buffer.view(start, end), start, end, template, draft=True)
        return window, _decoded(window)

    def final(self, closed: Closed, template: Row, lead: Audio) -> FinalPlan:
        start, end = closed.start_sample, closed.end_sample
        return PlainFinal(closed, Window.of(self._buffer.view(start, end), start, end, template), lead)


class PlainFinal(FinalPlan):
    def decode(self) -> Steps[Transcript]:
        return _decoded(self.window)

    def pick(self, transcript: Transcript, last: Recognized) -> Steps[Recognized]:
        if (window := self.own_window(last)).start_sample < self.window.start_sample:
            whole = replace(self, window=window)
            return (yield from whole.pick((yield from whole.decode()), last))
        wordless, words = self.wordless(last), self.window.placed(transcript.words)
        if self.is_noise(words):
            return wordless
        # Some models give no words, and some write no spaces between them.
        return replace(
            wordless,
            words=within(words, wordless.start, wordless.end),
            text=transcript.text,
            language=transcript.language,
            heard_languages=transcript.languages,
            recent=None,
            revisable_from=wordless.end,
            no_text=None if transcript.text else wordless.no_text,
        )


def _decoded(window: Window) -> Steps[Transcript]:
    return (yield window.row) if len(window.row.audio) else Transcript("")
