"""The options that a job takes: those of a session that mean something for a file, and a name."""

from collections.abc import Iterable
from typing import Any

from tutti.errors import OptionError
from tutti_server.batcher.records import ModelInfo
from tutti_server.gateway.access.refusal import Refusal
from tutti_server.session.options import Options, parse_options

SESSION_OPTIONS = ("language", "hint", "split_channels", "endpoint_ms", "max_segment_s")
_NAME_CHARS = 255


def parse_job_options(pairs: Iterable[tuple[str, str]], model: ModelInfo) -> tuple[Options, str | None]:
    """Raises Refusal."""
    pairs = list(pairs)
    if unknown := next((name for name, _ in pairs if name not in (*SESSION_OPTIONS, "name")), None):
        known = ", ".join(SESSION_OPTIONS)
        raise Refusal(400, "bad_option", f"unknown option {unknown[:40]!r}; a job takes {known} and name")
    try:
        options = parse_options([pair for pair in pairs if pair[0] != "name"], model)
    except OptionError as error:
        raise Refusal(400, "bad_option", str(error)) from None
    return options, dict(pairs).get("name", "")[:_NAME_CHARS] or None


def to_stored(options: Options) -> dict[str, Any]:
    """With the defaults too, so that a later release with other defaults cuts the file as this one did."""
    return options.model_dump(include=set(SESSION_OPTIONS))


def from_stored(stored: dict[str, Any], model: ModelInfo) -> Options:
    """Checked again, as the model may be another by now. Raises Refusal."""
    pairs = [
        (name, str(each))
        for name, value in stored.items()
        for each in (value if isinstance(value, list) else [value])
        if each is not None
    ]
    return parse_job_options(pairs, model)[0]
