"""An uploaded file's transcript, for the protocols that answer in the same request."""

from collections.abc import AsyncGenerator, Iterable
from contextlib import aclosing
from pathlib import Path

from starlette.requests import Request

from tutti.events import Error, Final
from tutti_server.gateway.access.refusal import Refusal
from tutti_server.gateway.streams.files import Progress, transcribe_file
from tutti_server.session.options import Options


class Recording:
    def __init__(self, request: Request, path: Path, options: Options) -> None:
        self._request, self._path, self._options = request, path, options
        #: These two are known once the finals are out.
        self.duration_s = 0.0
        self.warning: str | None = None

    @property
    def headers(self) -> dict[str, str]:
        return {"Tutti-Warning": self.warning} if self.warning else {}

    async def finals(self) -> AsyncGenerator[Final, None]:
        """Those that hold words. Raises Refusal, also for a lost segment, which no answer could mark."""
        request = self._request
        run = transcribe_file(
            request.app.state.service, self._path, self._options, request.state.caller.owner
        )
        async with aclosing(run) as items:
            async for item in items:
                match item:
                    case Final() if item.text:
                        yield item
                    case Error() if item.segment is not None:
                        raise Refusal(500, item.code, item.message)
                    case Error():
                        self.warning = item.message
                    case Progress():
                        self.duration_s = item.done_s
                        if await request.is_disconnected():
                            raise Refusal(400, "bad_request", "the connection closed before the answer")


def text_of(finals: Iterable[Final]) -> str:
    return " ".join(final.text for final in finals)
