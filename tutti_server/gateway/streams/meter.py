"""Counts one stream's audio as its account's usage, each second once."""

from collections.abc import Sequence

from tutti.events import Error, Final
from tutti_server.batcher.records import ModelInfo
from tutti_server.gateway.metrics.usage import Kind, UsageCounter
from tutti_server.recognition.candidates import candidates, has_language
from tutti_server.session.options import Options

#: Audio that has no final after once or twice this long is counted all the same.
_WAIT_S = 15


def writer_of(models: Sequence[ModelInfo], options: Options, event: Final | Error | None = None) -> str:
    """The name of the model that wrote a final: the first candidate that has its language."""
    language = event.language if isinstance(event, Final) else None
    able = [models[index] for index in candidates(models, options)]
    return next((model for model in able if language and has_language(model, language)), able[0]).name


class Meter:
    """The audio up to a final's end counts for the model that wrote it, and the rest for the last such."""

    def __init__(
        self, usage: UsageCounter, models: Sequence[ModelInfo], kind: Kind, known_s: float = 0
    ) -> None:
        """The audio up to `known_s` was counted in an earlier run."""
        self._usage, self._models, self._kind, self._counted_s = usage, models, kind, known_s
        self._last: Final | None = None
        #: A time, and the audio that had been taken by then.
        self._mark = -float(_WAIT_S), 0.0

    def count(self, owner: str, options: Options, until_s: float, final: Final | None = None) -> None:
        self._last = final or self._last
        if until_s > self._counted_s:
            model = writer_of(self._models, options, self._last)
            self._usage.count(owner, model, self._kind, until_s - self._counted_s)
            self._counted_s = until_s

    def tick(self, owner: str, options: Options, taken_s: float, now: float) -> None:
        if now - self._mark[0] >= _WAIT_S:
            self.count(owner, options, self._mark[1])
            self._mark = now, taken_s
