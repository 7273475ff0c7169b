"""Does for a transcript that lives in the browser what a job's routes do for a job. Nothing is stored."""

import asyncio
from collections.abc import Iterator
from contextlib import AsyncExitStack
from functools import partial
from pathlib import Path
from typing import Annotated, Any, cast

from fastapi import APIRouter, Query, Request
from pydantic import BaseModel, ConfigDict
from starlette.concurrency import iterate_in_threadpool
from starlette.responses import JSONResponse, Response

from tutti.events import to_wire
from tutti_server.gateway.access.admission import Admission
from tutti_server.gateway.dialects.recording import PRIVATE, StreamedAnswer
from tutti_server.gateway.inputs.uploads import temporary_path, temporary_upload
from tutti_server.gateway.jobs.corrections import Correction, corrected
from tutti_server.gateway.jobs.playback import MP3, convert
from tutti_server.gateway.jobs.requests import read_body
from tutti_server.gateway.web.document import final_of, not_finals
from tutti_server.session.parsing import pairs_of, parse_options

router = APIRouter(prefix="/page")


class _Request(BaseModel):
    model_config = ConfigDict(extra="forbid")

    final: dict[str, Any]
    correction: Correction
    #: Those that the final was made with, as far as they bear on redaction.
    options: dict[str, Any] = {}


@router.post("/correct")
async def correct(request: Request) -> Response:
    """A final and its correction in; the corrected final out."""
    service, body = request.app.state.service, await read_body(request, _Request)
    options = parse_options(pairs_of(body.options), service.models)
    try:
        final = final_of(body.final, service.settings.limits.format_final_chars)
    except ValueError:
        raise not_finals() from None
    with service.admission.formats.hold(request.state.caller.owner):
        final = await asyncio.to_thread(corrected, final, body.correction, vars(options))
    return JSONResponse(to_wire(final), headers=PRIVATE)


@router.post("/audio")
async def playable(request: Request, track: Annotated[int | None, Query(ge=0, le=255)] = None) -> Response:
    """A file that the browser cannot play in; an MP3 out."""
    admission: Admission = request.app.state.admission
    async with AsyncExitStack() as stack:
        stack.enter_context(admission.files.hold(request.state.caller.owner))
        copy = stack.enter_context(temporary_path())
        async with temporary_upload(request) as upload:
            await convert(upload.path, copy, track, admission.limits)
        return StreamedAnswer(cast(Any, iterate_in_threadpool(_pieces_of(copy))), MP3, stack.pop_all())


def _pieces_of(path: Path) -> Iterator[bytes]:
    with open(path, "rb") as file:
        yield from iter(partial(file.read, 2**20), b"")
