"""Runs a file through the one stream, session and batcher, at bulk rank and in bounded memory."""

from collections.abc import AsyncGenerator, Mapping
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from pathlib import Path

from tutti.events import Ack, Done, Error, Final
from tutti_server.batcher.records import Request, Result, Transcript
from tutti_server.gateway.access.refusal import Refusal
from tutti_server.gateway.service import Service
from tutti_server.gateway.streams.container import ContainerStream
from tutti_server.session.options import Options
from tutti_server.session.text.finals import end_sample_of, seconds

#: For each channel, or None where they are mixed, the time up to which its finals are known.
Known = Mapping[int | None, float]


@dataclass(frozen=True)
class Progress:
    """Every final before `done_s` is out. `duration_s` is as the file states, and exact in the last one."""

    done_s: float
    duration_s: float | None


async def transcribe_file(
    service: Service, path: Path, options: Options, owner: str, *, known: Known | None = None
) -> AsyncGenerator[Final | Error | Progress, None]:
    """The file's finals in each channel's order, with a Progress now and then, and always last.

    An Error stands in for the final of its `segment`; one without says that the file is damaged. Raises
    Refusal, for what is not audio too. Wrap it in `aclosing`, so that leaving early drops the work.

    A job passes `known`, and has a place of its own. Other callers share `files_at_once`.
    """
    service.check_ready()
    limits = service.settings.limits
    place: AbstractContextManager[None] = service.place_for_file() if known is None else nullcontext()
    with place:
        stream = _FileStream(service, path, options, owner, known or {})
        try:
            while not isinstance(event := (await stream.read()).event, Done):
                if stream.taken_s > limits.file_s:
                    message = f"the audio is longer than {limits.file_s / 3600:g} hours; cut it in parts"
                    raise Refusal(413, "too_long", message)
                if isinstance(event, Error) and event.fatal:
                    raise Refusal(400 if event.code == "bad_audio" else 500, event.code, event.message)
                if isinstance(event, Ack):
                    yield Progress(event.settled, stream.duration_s)
                elif isinstance(event, Final | Error):
                    yield event
            yield Progress(round(stream.taken_s, 3), round(stream.taken_s, 3))
        finally:
            stream.close()


class _FileStream(ContainerStream):
    """Its decoder reads the file itself, since many files can be read only by seeking."""

    def __init__(self, service: Service, path: Path, options: Options, owner: str, known: Known) -> None:
        assert service.batcher
        options = options.model_copy(update={"encoding": "container", "partial_ms": 0, "resumable": False})
        super().__init__(
            service.session_maker(bulk=True),
            options,
            owner,
            service.batcher,
            service.stats,
            service.settings.limits,
            path,
        )
        self._known = known
        self._close_input()

    @property
    def duration_s(self) -> float | None:
        return self._decoder.duration_s

    def _submit(self, request: Request) -> None:
        # Cuts depend on the audio alone. So a job that starts again is cut from the top, into the very same
        # segments, and only the model's work on the known ones is left out: their finals come out empty.
        # The last known one still runs if its cut was forced, since the next one is spliced to its words.
        channel = list(self._session.sources).index(request.source) if self.options.split_channels else None
        if seconds(end_sample_of(request)) <= self._known.get(channel, -1):
            self._loop.call_soon(self._take, Result(request, Transcript("")))
        else:
            super()._submit(request)
