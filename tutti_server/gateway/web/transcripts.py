"""The page's own routes, so that it needs no decoder and no subtitle writer. They store nothing."""

import asyncio
import json
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, aclosing
from dataclasses import asdict
from typing import Annotated

from fastapi import APIRouter, Query, Request
from starlette.responses import Response

from tutti.events import Done, Error, Final, Relabel, to_wire
from tutti.formats import LINE_CHARS, Format
from tutti_server.gateway.access.admission import Admission
from tutti_server.gateway.access.refusal import Refusal
from tutti_server.gateway.dialects.recording import PRIVATE, StreamedAnswer
from tutti_server.gateway.inputs.sides import settle_channels
from tutti_server.gateway.inputs.uploads import temporary_upload
from tutti_server.gateway.jobs.requests import LineChars, SpeakerNames
from tutti_server.gateway.service import Service
from tutti_server.gateway.streams.files import Progress, transcribe_file
from tutti_server.gateway.web.document import document_of, not_finals, too_long
from tutti_server.session.options import FOR_FILES
from tutti_server.session.parsing import parse_options

router = APIRouter(prefix="/page")


@router.post("/transcribe")
async def transcribe(request: Request) -> Response:
    """A form's `file` and options in; its events out as JSON lines, up to `done` or a fatal error."""
    service: Service = request.app.state.service
    service.check_ready()
    async with AsyncExitStack() as stack:
        upload = await stack.enter_async_context(temporary_upload(request))
        pairs = await asyncio.to_thread(
            settle_channels, [*request.query_params.multi_items(), *upload.fields], upload.path
        )
        options = parse_options(pairs, service.models, FOR_FILES)
        events = transcribe_file(service, upload.path, options, request.state.caller.owner)
        await stack.enter_async_context(aclosing(events))
        lines = (json.dumps(wire) + "\n" async for wire in _wires(events))
        return StreamedAnswer(lines, "application/x-ndjson", stack.pop_all())


async def _wires(
    events: AsyncIterator[Final | Error | Relabel | Progress],
) -> AsyncIterator[dict[str, object]]:
    try:
        async for event in events:
            yield {"type": "progress"} | asdict(event) if isinstance(event, Progress) else to_wire(event)
        yield to_wire(Done())
    except Refusal as refusal:
        yield to_wire(Error(code=refusal.code, message=refusal.message, fatal=True))


@router.post("/format")
async def format_finals(
    request: Request,
    format: Format,
    speaker_names: SpeakerNames,
    channel_name: Annotated[tuple[str, ...], Query()] = (),
    line_chars: LineChars = LINE_CHARS,
) -> Response:
    """A JSON list of finals in; subtitles or paragraphs out."""
    admission: Admission = request.app.state.admission
    limits = admission.limits
    layout = {"channel_names": channel_name, "speaker_names": speaker_names, "line_chars": line_chars}

    async def check_size(size: int) -> None:
        if not size:
            raise not_finals()
        if size > limits.format_bytes:
            raise too_long()

    if stated_bytes := int(request.headers.get("content-length", 0)):
        await check_size(stated_bytes)
    async with temporary_upload(request, check_size) as upload:
        with admission.formats.hold(request.state.caller.owner):
            document = await asyncio.to_thread(
                lambda: document_of(upload.path.read_bytes(), format, limits, **layout)
            )
    return Response(document, headers=PRIVATE, media_type="text/plain")
