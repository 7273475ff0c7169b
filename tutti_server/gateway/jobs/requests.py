"""Reads what the routes for transcripts have in common: a small JSON body, and the layout of a document."""

import asyncio
from typing import Annotated, Any, TypeVar

from fastapi import Depends, Query, Request
from pydantic import BaseModel, ValidationError
from starlette.requests import ClientDisconnect

from tutti.formats import MAX_LINE_CHARS, MIN_LINE_CHARS
from tutti_server.gateway.access.refusal import Refusal
from tutti_server.gateway.jobs.edits import speaker_names_of
from tutti_server.gateway.settings import Limits

Body = TypeVar("Body", bound=BaseModel)


def _speaker_names(
    speaker_name: Annotated[
        tuple[str, ...], Query(description="SPEAKER=NAME, for this document alone; repeatable.")
    ] = (),
) -> dict[str, str]:
    return speaker_names_of(each.partition("=")[::2] for each in speaker_name)


SpeakerNames = Annotated[dict[str, str], Depends(_speaker_names)]
LineChars = Annotated[
    int, Query(ge=MIN_LINE_CHARS, le=MAX_LINE_CHARS, description="The length of a subtitle's line.")
]


def only_parameters(*known: str) -> Any:
    """A dependency that refuses any other, since a misspelt one would silently change the answer."""

    async def check(request: Request) -> None:
        if unknown := [name for name in request.query_params if name not in known]:
            message = f"unknown parameter {unknown[0][:40]!r}; this route takes {', '.join(known) or 'none'}"
            raise Refusal(400, "bad_option", message, unknown[0])

    return Depends(check)


def body_description(kind: type[BaseModel]) -> dict[str, Any]:
    content = {"application/json": {"schema": kind.model_json_schema()}}
    return {"requestBody": {"required": True, "content": content}}


async def read_body(request: Request, kind: type[Body]) -> Body:
    """FastAPI would read a body of any size. Raises Refusal."""
    limits: Limits = request.app.state.service.settings.limits
    body = bytearray()
    try:
        async with asyncio.timeout(limits.upload_idle_s):
            async for data in request.stream():
                body += data
                if len(body) > limits.form_bytes:
                    raise Refusal(413, "too_large", f"the body is over {limits.form_bytes} bytes; shorten it")
        return kind.model_validate_json(body.removeprefix(b"\xef\xbb\xbf"))
    except (TimeoutError, ClientDisconnect):
        raise Refusal(408, "idle", "the body did not arrive; send it again") from None
    except ValidationError as error:
        first = error.errors()[0]
    if not first["loc"]:
        raise Refusal(400, "bad_request", "the body is not a JSON object in UTF-8")
    field = str(first["loc"][0])[:40]
    if first["type"] == "extra_forbidden":
        raise Refusal(
            400, "bad_option", f"unknown field {field!r}; use {', '.join(kind.model_fields)}", field
        )
    raise Refusal(400, "bad_option", f"{field} is not valid: {first['msg'].replace('Input', 'it', 1)}", field)
