"""Deepgram's requests: a prerecorded file, and a short-lived token."""

import asyncio
import hashlib
import shutil
import struct
import uuid
import wave
from pathlib import Path

from fastapi import APIRouter, Request
from starlette.responses import JSONResponse, Response

from tutti.audio.wav import read_header
from tutti.errors import AudioError
from tutti_server.batcher.records import SAMPLE_RATE
from tutti_server.gateway.access.guard import grant_token
from tutti_server.gateway.access.keys import MAX_TOKEN_S
from tutti_server.gateway.access.refusal import Refusal, refuse_redact
from tutti_server.gateway.dialects.deepgram import callback, results, shapes
from tutti_server.gateway.dialects.deepgram.query import Query, encoding_fault, is_on, read_query
from tutti_server.gateway.dialects.reading import bad_option, parse_object
from tutti_server.gateway.dialects.recording import Recording
from tutti_server.gateway.inputs.decoder import open_upload
from tutti_server.gateway.inputs.downloads import source_at
from tutti_server.gateway.inputs.uploads import (
    Source,
    read_body,
    receive_upload,
    storage_refusal,
    temporary_path,
    temporary_upload,
)
from tutti_server.gateway.jobs.submit import submit_for_dialect
from tutti_server.gateway.service import Service
from tutti_server.recognition.candidates import candidates
from tutti_server.session.audio.pcm import PcmDecoder
from tutti_server.session.options import MAX_CHANNELS, Options

router = APIRouter()

_WAV_TAGS = {"pcm_s16le": 1, "pcm_f32le": 3, "alaw": 6, "mulaw": 7}
_UNKNOWN_SIZE = 0xFFFFFFFF
_LONGEST_EMPTY_WAV = 2**16
_GRANT_S = 30


@router.post("/v1/listen")
async def listen_prerecorded(request: Request) -> Response:
    """Deepgram's prerecorded transcription, of audio in the request's body or at its `url`."""
    service: Service = request.app.state.service
    service.check_ready()
    query = read_query(request.query_params, service.models, posted=True)
    is_json = request.headers.get("content-type", "").lower().startswith("application/json")
    source = await _source_at_url(request) if is_json else receive_upload
    try:
        answer = _submit if is_on(request.query_params, "callback") else _transcribe
        return await answer(request, query, source)
    except Refusal as refusal:
        if refusal.code == "bad_audio" and (fault := encoding_fault(request.query_params)):
            raise bad_option(f"{fault} ({refusal.message})", "encoding") from None
        raise


async def _source_at_url(request: Request) -> Source:
    settings = request.app.state.service.settings
    most_bytes, way_out = settings.limits.control_chars, 'send {"url": "https://..."}, or the audio itself'
    try:
        body = parse_object(await read_body(request, most_bytes), most_bytes)
    except ValueError as error:
        raise bad_option(f"{error}; {way_out}", "url") from None
    refuse_redact(body.items(), "put it in the query")
    if not isinstance(url := body.get("url"), str):
        raise bad_option(f"the body has no `url`; {way_out}", "url")
    return source_at(url, settings.url_host)


async def _submit(request: Request, query: Query, source: Source) -> Response:
    params = request.query_params
    if params.get("callback_method", "post").lower() != "post":
        raise bad_option(
            "this server calls back only with POST; leave out `callback_method`", "callback_method"
        )
    job = await submit_for_dialect(
        request,
        source,
        query.options,
        params["callback"],
        dialect=callback.DIALECT,
        prepare=lambda path: callback.to_stored(*_prepare(path, query.options), query.layout),
    )
    return JSONResponse({"request_id": shapes.request_id_of(job.id)})


async def _transcribe(request: Request, query: Query, source: Source) -> Response:
    async with temporary_upload(request, source=source) as upload:
        refuse_redact(upload.fields, "put it in the query")
        sha256, channels = await asyncio.to_thread(_prepare, upload.path, query.options)
        recording = Recording(request, upload.path, query.options)
        finals = await recording.finals()
    models = request.app.state.service.models
    model = models[candidates(models, query.options)[0]].name
    metadata = shapes.metadata(str(uuid.uuid4()), model, sha256, recording.duration_s, channels)

    def respond() -> Response:
        body = results.answer(metadata, finals, recording.warnings.items(), query.layout)
        return JSONResponse(body, headers=recording.headers)

    return await asyncio.to_thread(respond)


@router.post("/v1/auth/grant")
async def grant(request: Request) -> Response:
    """Deepgram's short-lived token."""
    most_bytes = request.app.state.service.settings.limits.control_chars
    body = await read_body(request, most_bytes)
    try:
        ttl_s = parse_object(body or "{}", most_bytes).get("ttl_seconds") or _GRANT_S
    except ValueError as error:
        raise bad_option(f'{error}; send {{"ttl_seconds": {_GRANT_S}}}, or no body') from None
    if not isinstance(ttl_s, int | float) or not 1 <= ttl_s <= MAX_TOKEN_S:
        raise bad_option(f"ttl_seconds must be a number from 1 to {MAX_TOKEN_S}")
    # A server without keys takes any token, and the client's code still expects one.
    token = grant_token(request, int(ttl_s)) if request.state.caller.key else "no-key-needed"
    answer = {"access_token": token, "expires_in": int(ttl_s)}
    return JSONResponse(answer, headers={"Cache-Control": "no-store"})


def _prepare(path: Path, options: Options) -> tuple[str, int]:
    """Makes raw audio a WAV file. Gives the upload's digest and its number of sources. Raises Refusal."""
    with path.open("rb") as file:
        sha256 = hashlib.file_digest(file, "sha256").hexdigest()
    if options.encoding != "container":
        _add_header(path, options)
    _fill_if_empty(path)
    if not options.split_channels:
        return sha256, 1
    try:
        with open_upload(path, options) as audio:
            return sha256, audio.channels
    except AudioError as error:
        raise Refusal(400, "bad_audio", str(error)) from None


def _fill_if_empty(path: Path) -> None:
    """A WAV with no samples is silence. A voice agent sends one, and takes a refusal as permanent."""
    try:
        data = path.read_bytes() if path.stat().st_size <= _LONGEST_EMPTY_WAV else b""
        header = read_header(lambda at, size: data[at : at + size])
        if not header or header.sample_bytes or header.order != "little":
            return
        # A size of 0 can also mean that it is unknown, so only a tag may follow.
        rest, channels = data[header.header_bytes :], int.from_bytes(header.format[2:4], "little")
        if header.chunk_bytes(rest) == len(rest) and 1 <= channels <= MAX_CHANNELS:
            with wave.open(str(path), "wb") as silence:
                silence.setparams((channels, 2, SAMPLE_RATE, 1, "NONE", ""))
                silence.writeframes(bytes(2 * channels))
    except OSError as error:
        raise storage_refusal(error) from None


def _add_header(path: Path, options: Options) -> None:
    rate, frame, channels = options.sample_rate, options.frame_bytes, options.channels
    shape = _WAV_TAGS[options.encoding], channels, rate, rate * frame, frame, 8 * frame // channels
    header = struct.pack(
        "<4sI8sIHHIIHH4sI", b"RIFF", _UNKNOWN_SIZE, b"WAVEfmt ", 16, *shape, b"data", _UNKNOWN_SIZE
    )
    try:
        with temporary_path() as copy:
            with path.open("rb") as raw, copy.open("wb") as wav:
                PcmDecoder(options).decode(head := raw.read(1024))
                wav.write(header + head)
                shutil.copyfileobj(raw, wav)
            shutil.copyfile(copy, path)
    except AudioError:
        # It has a header of its own, which is believed over the query.
        pass
    except OSError as error:
        raise storage_refusal(error) from None
