"""An uploaded file's transcript, for the protocols that answer in the same request."""

import asyncio
import math
from collections.abc import AsyncGenerator, AsyncIterable, Iterable, Sequence
from contextlib import AsyncExitStack, aclosing
from dataclasses import replace
from itertools import pairwise
from pathlib import Path

from starlette.requests import Request
from starlette.responses import StreamingResponse
from starlette.types import Receive, Scope, Send

from tutti.events import Error, Final, Relabel
from tutti.formats import joined, spelled
from tutti_server.gateway.access.refusal import Refusal
from tutti_server.gateway.dialects.errors import header_text
from tutti_server.gateway.streams.files import Progress, transcribe_file
from tutti_server.session.options import Options

PRIVATE = {"Cache-Control": "no-store", "X-Content-Type-Options": "nosniff", "X-Accel-Buffering": "no"}
#: These say nothing of the file, so another try may succeed.
_WORKER_FAULTS = ("worker_hung", "worker_failed")
UNSUPPORTED = "unsupported_language"


class StreamedAnswer(StreamingResponse):
    """Keeps `resources`, the upload and its work, until the last line is out or the client has gone."""

    def __init__(self, lines: AsyncIterable[str], media_type: str, resources: AsyncExitStack) -> None:
        super().__init__(lines, headers=PRIVATE, media_type=media_type)
        self._resources = resources

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async with self._resources:
            await super().__call__(scope, receive, send)


class Recording:
    def __init__(self, request: Request, path: Path, options: Options, pause_s: float = math.inf) -> None:
        """Finals are cut at each change of speaker, and at each pause of `pause_s`."""
        self._request, self._path, self._options, self._pause_s = request, path, options, pause_s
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

    async def finals(self) -> list[Final]:
        """Those that hold words, with the labels of the whole file. Raises Refusal."""
        async with aclosing(self._events()) as events:
            whole = [event async for event in events]

        def parts() -> list[Final]:
            finals = [event for event in whole if isinstance(event, Final)]
            for relabel in (event for event in whole if isinstance(event, Relabel)):
                finals = list(map(relabel.apply, finals))
            return [part for final in finals for part in parts_of(final, self._pause_s)]

        return await asyncio.to_thread(parts)

    async def provisional_finals(self) -> AsyncGenerator[Final, None]:
        """The same as they come, with the labels that a live session gives."""
        async with aclosing(self._events()) as events:
            async for event in events:
                for part in parts_of(event, self._pause_s) if isinstance(event, Final) else ():
                    yield part

    async def _events(self) -> AsyncGenerator[Final | Relabel, None]:
        """Raises Refusal, also for a lost segment, which no answer could mark.

        Segments in a language that no model has would be lost at every try, so the rest comes with a warning.
        """
        request = self._request
        run = transcribe_file(
            request.app.state.service, self._path, self._options, request.state.caller.owner
        )
        has_words = False
        foreign: list[Error] = []
        async with aclosing(run) as items:
            async for item in items:
                match item:
                    case Final() if item.text:
                        has_words = True
                        yield item
                    case Relabel():
                        yield item
                    case Error() if item.code == UNSUPPORTED:
                        foreign.append(item)
                    case Error() if item.segment is not None:
                        raise Refusal(503 if item.code in _WORKER_FAULTS else 500, item.code, item.message)
                    case Error():
                        self.warnings[item.code] = item.message
                    case Progress():
                        self.duration_s = item.done_s
                        if await request.is_disconnected():
                            raise Refusal(400, "bad_request", "the connection closed before the answer")
        if foreign and not has_words:
            raise Refusal(400, UNSUPPORTED, foreign[0].message)
        if foreign:
            self.warnings[UNSUPPORTED] = left_out(foreign)
        if not has_words:
            self.warnings.setdefault("no_speech", "no speech was found in the file")


def left_out(foreign: Sequence[Error]) -> str:
    count = f"{len(foreign)}, the first at {foreign[0].start or 0:.1f} s"
    cause = (
        "redact does not cover" if "redact" in foreign[0].message else "none of the server's models can write"
    )
    return f"segments left out, in a language that {cause}: {count}"


def parts_of(final: Final, pause_s: float) -> list[Final]:
    """The final, cut wherever the voice changes or pauses this long."""
    words = final.words
    cuts = [
        index
        for index, (before, after) in enumerate(pairwise(words), 1)
        if before.speaker != after.speaker or after.start - before.end >= pause_s
    ]
    # A translation has no word times to cut it by.
    if not cuts or final.translation is not None:
        return [final]
    texts = ["".join(each) for each in spelled(final.text, [word.word for word in words])]
    return [
        replace(
            final,
            text="".join(texts[start:end]).strip(),
            start=words[start].start,
            end=words[end - 1].end,
            words=words[start:end],
            speaker=words[start].speaker,
        )
        for start, end in pairwise([0, *cuts, len(words)])
    ]


def text_of(finals: Iterable[Final]) -> str:
    return joined(final.text for final in finals)
