"""Fits a session's rows to whichever model runs them. Its options were checked against one model only."""

from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache

from tutti_server.batcher.records import Model, ModelInfo, Row, Transcript
from tutti_server.recognition.candidates import plain_code
from tutti_server.session.parsing import usable_hints


class FittedModel:
    """A model that is given only the language and hints that it can honour."""

    def __init__(self, model: Model) -> None:
        self._model = model

    @property
    def info(self) -> ModelInfo:
        return self._model.info

    def transcribe(self, rows: Sequence[Row]) -> list[Transcript]:
        return self._model.transcribe([_fitted(row, self.info) for row in rows])


def _fitted(row: Row, model: ModelInfo) -> Row:
    codes = (row.language, plain_code(row.language)) if row.language else ()
    language = next((code for code in codes if code in model.languages), None)
    hints = _hints(row.hints, model) if row.hints else ()
    expect = row.expect if language in model.expect_languages else None
    if (language, hints, expect) == (row.language, row.hints, row.expect):
        return row
    return replace(row, language=language, hints=hints, expect=expect)


@lru_cache(maxsize=512)
def _hints(hints: tuple[str, ...], model: ModelInfo) -> tuple[str, ...]:
    return tuple(usable_hints(hints, model))
