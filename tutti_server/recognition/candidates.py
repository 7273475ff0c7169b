"""Which of a server's models may write a session's words. Options are checked by this rule too."""

from collections.abc import Sequence
from typing import Protocol

from tutti_server.batcher.records import ModelInfo


class Choice(Protocol):
    """The options that limit the choice of model."""

    @property
    def model(self) -> str | None: ...
    @property
    def language(self) -> str | None: ...
    @property
    def languages(self) -> tuple[str, ...]: ...


def candidates(models: Sequence[ModelInfo], settings: Choice) -> list[int]:
    """Their indexes, in the server's order of preference. Checked options leave at least one."""
    allowed = [index for index, model in enumerate(models) if settings.model in (None, model.name)]
    codes = (settings.language,) if settings.language else settings.languages
    if not codes:
        return allowed
    firsts = {next((each for each in allowed if has_language(models[each], code)), None) for code in codes}
    return [index for index in allowed if index in firsts]


def has_language(model: ModelInfo, code: str) -> bool:
    return plain_code(code) in model.languages


def plain_code(code: str) -> str:
    """The language without its script, as clients are told it: zh-Hant is zh."""
    return code.partition("-")[0]


def languages_of(models: Sequence[ModelInfo]) -> list[str]:
    return sorted({plain_code(code) for model in models for code in model.languages})
