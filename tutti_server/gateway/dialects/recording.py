"""An uploaded file's transcript, for the protocols that answer in the same request."""

from collections.abc import AsyncGenerator, Iterable
from contextlib import aclosing
from dataclasses import replace
from itertools import groupby
from pathlib import Path

from starlette.requests import Request

from tutti.events import Error, Final
from tutti_server.gateway.access.refusal import Refusal
from tutti_server.gateway.dialects.errors import header_text
from tutti_server.gateway.streams.files import Progress, transcribe_file
from tutti_server.session.options import Options

#: These say nothing of the file, so another try may succeed.
_WORKER_FAULTS = ("worker_hung", "worker_failed")


class Recording:
    def __init__(self, request: Request, path: Path, options: Options) -> None:
        self._request, self._path, self._options = request, path, options
        #: These two are known once the finals are out.
        self.duration_s = 0.0
        #: What the caller must know of the file, by code.
        self.warnings: dict[str, str] = {}

    @property
    def warning(self) -> str:
        return "; ".join(self.warnings.values())

    @property
    def headers(self) -> dict[str, str]:
        return {"Tutti-Warning": header_text(self.warning)} if self.warnings else {}

    async def finals(self) -> AsyncGenerator[Final, None]:
        """Those that hold words. Raises Refusal, also for a lost segment, which no answer could mark."""
        request = self._request
        run = transcribe_file(
            request.app.state.service, self._path, self._options, request.state.caller.owner
        )
        has_words = False
        async with aclosing(run) as items:
            async for item in items:
                match item:
                    case Final() if item.text:
                        has_words = True
                        yield item
                    case Error() if item.segment is not None:
                        raise Refusal(503 if item.code in _WORKER_FAULTS else 500, item.code, item.message)
                    case Error():
                        self.warnings[item.code] = item.message
                    case Progress():
                        self.duration_s = item.done_s
                        if await request.is_disconnected():
                            raise Refusal(400, "bad_request", "the connection closed before the answer")
        if not has_words:
            self.warnings.setdefault("no_speech", "no speech was found in the file")


def by_speaker(final: Final) -> list[Final]:
    """The final, cut wherever the voice changes inside it."""
    runs = [tuple(run) for _, run in groupby(final.words, lambda word: word.speaker)]
    if len(runs) < 2:
        return [final]
    return [
        replace(
            final,
            text=" ".join(word.word for word in run),
            start=run[0].start,
            end=run[-1].end,
            words=run,
            speaker=run[0].speaker,
        )
        for run in runs
    ]


def text_of(finals: Iterable[Final]) -> str:
    return " ".join(final.text for final in finals)
