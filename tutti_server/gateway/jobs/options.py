"""The options that a job takes: those of a session that mean something for a file, and its own."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

from tutti.errors import OptionError
from tutti.formats import Format, Formatter
from tutti_server.batcher.records import ModelInfo
from tutti_server.gateway.access.refusal import Refusal
from tutti_server.session.options import FOR_JOBS, MAX_CHANNELS, Options, table
from tutti_server.session.parsing import pairs_of, parse_options

SESSION_OPTIONS = tuple(table(FOR_JOBS))
#: What describes the job and not its transcription, with JSON schemas.
OWN_OPTIONS: dict[str, dict[str, Any]] = {
    "name": {"type": "string"},
    "channel_name": {"type": "array", "items": {"type": "string"}},
    "webhook": {"type": "string", "format": "uri"},
    "url": {"type": "string", "format": "uri"},
}
NAME_CHARS = 255


@dataclass(frozen=True)
class JobOptions:
    session: Options
    name: str | None = None
    channel_names: tuple[str, ...] = ()
    webhook: str | None = None
    #: Where the audio is to be fetched. It may hold a password or a signature, and is never stored.
    url: str | None = field(default=None, repr=False)

    def to_stored(self) -> dict[str, Any]:
        """With the defaults too, so that a release with other defaults cuts the file as this one did."""
        return self.session.values(FOR_JOBS) | {"channel_name": self.channel_names}


def parse_job_options(pairs: Iterable[tuple[str, str]], models: Sequence[ModelInfo]) -> JobOptions:
    """Raises Refusal."""
    pairs, known = list(pairs), (*SESSION_OPTIONS, *OWN_OPTIONS)
    given = dict(pairs)
    channel_names = tuple(value for name, value in pairs if name == "channel_name")
    if channel_names and "split_channels" not in given:
        pairs.append(("split_channels", "true"))
    try:
        if unknown := [name for name in given if name not in known]:
            raise OptionError(f"unknown option {unknown[0][:40]!r}; a job takes {', '.join(known)}")
        for single in ("webhook", "url"):
            if len({value for name, value in pairs if name == single}) > 1:
                raise OptionError(f"{single} is given twice, with different values; give it once")
        if len(channel_names) > MAX_CHANNELS:
            raise OptionError(
                f"channel_name is given more than {MAX_CHANNELS} times; give one for each channel"
            )
        Formatter(Format.TEXT, channel_names)
        session = parse_options([pair for pair in pairs if pair[0] not in OWN_OPTIONS], models, FOR_JOBS)
        if session.keep_audio and session.redact:
            raise OptionError("keep_audio would keep what redact hides; leave one of them out")
    except (OptionError, ValueError) as error:
        raise Refusal(400, "bad_option", str(error)) from None
    return JobOptions(
        session,
        given.get("name", "")[:NAME_CHARS] or None,
        channel_names,
        given.get("webhook"),
        given.get("url"),
    )


def from_stored(stored: dict[str, Any], models: Sequence[ModelInfo]) -> Options:
    """Checked again, as the models may be others by now. Raises Refusal."""
    return parse_job_options(pairs_of(stored), models).session
