"""Runs a file through the one stream, session and batcher, in bounded memory."""

from collections.abc import AsyncGenerator, Mapping
from contextlib import ExitStack, closing
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Protocol

from tutti.events import Ack, Done, Error, Final, Relabel
from tutti_server.gateway.access.admission import Admission
from tutti_server.gateway.access.refusal import Refusal
from tutti_server.gateway.inputs.decoder import FileInput
from tutti_server.gateway.inputs.input import Input
from tutti_server.gateway.streams.stream import Stream
from tutti_server.session.options import Options

#: For each channel, or None where they are mixed, the time up to which its finals are known.
Known = Mapping[int | None, float]


class FileHost(Protocol):
    admission: Admission

    @property
    def capacity(self) -> int: ...

    @property
    def free_capacity(self) -> int: ...

    def open_file(self, input: Input, options: Options, owner: str, known: Known | None) -> Stream: ...


@dataclass(frozen=True)
class Progress:
    """Every final before `done_s` is out. `duration_s` is as the file states, and exact in the last one."""

    done_s: float
    duration_s: float | None


async def transcribe_file(
    host: FileHost, path: Path, options: Options, owner: str, *, known: Known | None = None
) -> AsyncGenerator[Final | Error | Relabel | Progress, None]:
    """The file's finals in each channel's order, with a Progress now and then, and always last.

    With `speakers`, their labels are provisional, and a Relabel for each channel follows them.
    An Error stands in for the final of its `segment`; one without is a warning about the file. Raises
    Refusal, for what is not audio too. Wrap it in `aclosing`, so that leaving early drops the work.

    A job passes `known`, and has a place of its own. Other callers share `files_at_once`.
    """
    admission, limits = host.admission, host.admission.limits
    options = replace(options, encoding="container", partial_ms=0, resumable=False, relabel=options.speakers)
    file = FileInput(path, options)
    with ExitStack() as stack:
        if known is None:
            stack.enter_context(admission.files.hold(owner))
        skipped = known if known is None or _finals_stand_alone(options) else {}
        stream = stack.enter_context(closing(host.open_file(file, options, owner, skipped)))
        event = (await stream.read()).event
        short = known is None and (file.duration_s or 0) <= limits.live_file_s
        live = stack.enter_context(admission.live_files.place(owner, host.capacity)) if short else None
        while not isinstance(event, Done):
            if live:
                # By the audio itself, since a file can state any length.
                stream.pump.work.keep_hurrying(live.covers(stream.taken_s, stream.slots, host.free_capacity))
            if stream.taken_s > limits.file_s:
                message = f"the audio is longer than {limits.file_s / 3600:g} hours; cut it in parts"
                raise Refusal(413, "too_long", message)
            if isinstance(event, Error) and event.fatal:
                raise Refusal(400 if event.code == "bad_audio" else 500, event.code, event.message)
            if isinstance(event, Ack):
                yield Progress(event.settled, file.duration_s)
            elif isinstance(event, Final | Error | Relabel):
                yield event
            event = (await stream.read()).event
        yield Progress(round(stream.taken_s, 3), round(stream.taken_s, 3))


def _finals_stand_alone(options: Options) -> bool:
    """Otherwise they depend on earlier results, and a job that starts again must redo those."""
    return not (
        options.speakers or options.turns or options.numerals or options.redact or options.spoken_punctuation
    )
