"""Fetches the audio that a request names by `url`. It counts as an upload, under the same limits."""

import asyncio
import ssl
from collections.abc import AsyncIterator, Sequence
from contextlib import aclosing, asynccontextmanager
from functools import partial
from pathlib import Path

import httpx
from starlette.requests import Request

from tutti_server.gateway.access.hosts import direct_transport, failure_of, listed_host, request_to
from tutti_server.gateway.access.refusal import Refusal
from tutti_server.gateway.inputs.uploads import Claim, Source, Upload, saving


def source_at(url: str, hosts: Sequence[str]) -> Source:
    """To be used once the request's body has been read. Raises Refusal."""
    listed_host(url.strip(), hosts, "url")
    return partial(_download, url.strip())


async def _download(url: str, request: Request, path: Path, claim: Claim | None) -> Upload:
    upload = Upload(path, filename=httpx.URL(url).path.rpartition("/")[2] or None)
    idle_s = request.app.state.admission.limits.upload_idle_s
    async with saving(request, upload, claim) as save, _answer_of(url, idle_s) as answer:
        await save(_parts_of(answer, request), int(answer.headers.get("content-length", 0)))
    if not upload.size:
        raise Refusal(400, "bad_audio", "the file at that url is empty")
    return upload


@asynccontextmanager
async def _answer_of(url: str, idle_s: float) -> AsyncIterator[httpx.Response]:
    get = request_to("GET", url, {"Accept": "*/*", "Accept-Encoding": "identity"})
    get.extensions["timeout"] = httpx.Timeout(idle_s).as_dict()
    try:
        # A transport takes a while to read the certificate authorities.
        async with (
            await asyncio.to_thread(direct_transport) as transport,
            aclosing(await transport.handle_async_request(get)) as answer,
        ):
            if answer.status_code != httpx.codes.OK:
                raise _failed(failure_of(answer.status_code))
            if answer.headers.get("content-encoding", "identity").lower() != "identity":
                raise _failed("it came with a Content-Encoding; store the file as it is")
            yield answer
    except httpx.TimeoutException:
        raise _failed(f"nothing arrived for {idle_s:g} s") from None
    except (httpx.TransportError, ssl.SSLError) as fault:
        raise _failed(failure_of(fault)) from None


async def _parts_of(answer: httpx.Response, request: Request) -> AsyncIterator[bytes]:
    try:
        async for data in answer.aiter_raw():
            if await request.is_disconnected():
                raise Refusal(400, "bad_request", "the connection closed before the answer")
            yield data
    except (httpx.RemoteProtocolError, httpx.ReadError):
        raise _failed("its host closed the connection before the file's end") from None


def _failed(cause: str) -> Refusal:
    return Refusal(400, "fetch_failed", f"the url could not be fetched: {cause}", "url")
