"""Deepgram's requests: a prerecorded file, and a short-lived token."""

import asyncio
import hashlib
import shutil
import struct
import uuid
from collections.abc import Sequence
from pathlib import Path

from fastapi import APIRouter, Request
from starlette.responses import JSONResponse, Response

from tutti.errors import AudioError
from tutti.events import Final, Word
from tutti_server.gateway.access.guard import grant_token
from tutti_server.gateway.access.keys import MAX_TOKEN_S
from tutti_server.gateway.dialects.deepgram import shapes
from tutti_server.gateway.dialects.deepgram.query import Query, read_query
from tutti_server.gateway.dialects.reading import bad_option, parse_object
from tutti_server.gateway.dialects.recording import Recording, text_of
from tutti_server.gateway.inputs.decoder import open_upload
from tutti_server.gateway.inputs.uploads import storage_refusal, temporary_upload
from tutti_server.gateway.service import Service
from tutti_server.gateway.streams.websocket import Message
from tutti_server.session.audio.pcm import PcmDecoder
from tutti_server.session.options import Options

router = APIRouter()

_WAV_TAGS = {"pcm_s16le": 1, "pcm_f32le": 3, "alaw": 6, "mulaw": 7}
_UNKNOWN_SIZE = 0xFFFFFFFF
_PARAGRAPH_PAUSE_S = 1.5
_GRANT_S = 30


@router.post("/v1/listen")
async def listen_prerecorded(request: Request) -> Response:
    """Deepgram's prerecorded transcription, of audio in the request's body."""
    service: Service = request.app.state.service
    service.check_ready()
    query = read_query(request.query_params, service.model)
    if request.headers.get("content-type", "").lower().startswith("application/json"):
        raise bad_option("this server does not fetch a `url`; send the audio itself as the body")
    async with temporary_upload(request) as upload:
        sha256 = await asyncio.to_thread(_digest, upload.path)
        path = await asyncio.to_thread(_with_header, upload.path, query.options)
        recording = Recording(request, path, query.options)
        finals = [final async for final in recording.finals()]
        channels = await asyncio.to_thread(_channels, path) if query.options.split_channels else 1
    metadata = shapes.metadata(str(uuid.uuid4()), service.model.name, sha256, recording.duration_s, channels)

    def answer() -> Response:
        body = {"metadata": metadata, "results": _results(finals, channels, query)}
        return JSONResponse(body, headers=recording.headers)

    return await asyncio.to_thread(answer)


@router.post("/v1/auth/grant")
async def grant(request: Request) -> Response:
    """Deepgram's short-lived token."""
    most_bytes, body = request.app.state.service.settings.limits.control_chars, b""
    async for part in request.stream():
        if len(body := body + part) > most_bytes:
            break
    try:
        ttl_s = parse_object(body or "{}", most_bytes).get("ttl_seconds") or _GRANT_S
    except ValueError as error:
        raise bad_option(f'{error}; send {{"ttl_seconds": {_GRANT_S}}}, or no body') from None
    if not isinstance(ttl_s, int | float) or not 1 <= ttl_s <= MAX_TOKEN_S:
        raise bad_option(f"ttl_seconds must be a number from 1 to {MAX_TOKEN_S}")
    # A server without keys takes any token, and the client's code still expects one.
    token = grant_token(request, int(ttl_s)) if request.app.state.keys else "no-key-needed"
    answer = {"access_token": token, "expires_in": int(ttl_s)}
    return JSONResponse(answer, headers={"Cache-Control": "no-store"})


def _digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _with_header(path: Path, options: Options) -> Path:
    """Raw audio as a WAV file. A file with a header of its own is believed over the query."""
    if options.encoding == "container":
        return path
    rate, frame, channels = options.sample_rate, options.frame_bytes, options.channels
    shape = _WAV_TAGS[options.encoding], channels, rate, rate * frame, frame, 8 * frame // channels
    header = struct.pack(
        "<4sI8sIHHIIHH4sI", b"RIFF", _UNKNOWN_SIZE, b"WAVEfmt ", 16, *shape, b"data", _UNKNOWN_SIZE
    )
    try:
        with path.open("rb") as raw, path.with_suffix(".wav").open("wb") as wav:
            PcmDecoder(options).decode(head := raw.read(1024))
            wav.write(header + head)
            shutil.copyfileobj(raw, wav)
    except AudioError:
        return path
    except OSError as error:
        raise storage_refusal(error) from None
    return path.with_suffix(".wav")


def _channels(path: Path) -> int:
    with open_upload(path, split_channels=True) as file:
        return file.channels


def _results(finals: list[Final], channels: int, query: Query) -> Message:
    by_channel = [[final for final in finals if (final.channel or 0) == index] for index in range(channels)]
    results: Message = {"channels": []}
    for own in by_channel:
        alternative = _alternative(own, query)
        if query.paragraphs:
            alternative["paragraphs"] = _paragraphs(own)
        results["channels"].append({"alternatives": [alternative]})
    if query.utterance_split_s is not None:
        runs = [run for own in by_channel for run in _runs(own, query.utterance_split_s)]
        results["utterances"] = [
            {"id": str(uuid.uuid4()), "channel": run[0].channel or 0} | _span(run) | _alternative(run, query)
            for run in sorted(runs, key=lambda run: _span(run)["start"])
        ]
    return results


def _alternative(finals: Sequence[Final], query: Query) -> Message:
    words = [word for final in finals for word in final.words]
    return shapes.alternative(text_of(finals), words, punctuate=query.punctuate)


def _paragraphs(finals: Sequence[Final]) -> Message:
    runs = _runs(finals, _PARAGRAPH_PAUSE_S)
    paragraphs = [
        {"sentences": _sentences(run), "num_words": len(text_of(run).split())} | _span(run) for run in runs
    ]
    return {"transcript": "\n\n".join(map(text_of, runs)), "paragraphs": paragraphs}


def _sentences(finals: Sequence[Final]) -> list[Message]:
    sentences: list[list[Word]] = [[]]
    for final in finals:
        for word in _timed(final):
            sentences[-1].append(word)
            if word.word.endswith((".", "?", "!")):
                sentences.append([])
    return [
        {"text": " ".join(word.word for word in words), "start": words[0].start, "end": words[-1].end}
        for words in filter(None, sentences)
    ]


def _runs(finals: Sequence[Final], pause_s: float) -> list[list[Final]]:
    """The finals, parted at each pause this long."""
    runs: list[list[Final]] = []
    for final in finals:
        if not runs or _timed(final)[0].start - _span(runs[-1])["end"] >= pause_s:
            runs.append([])
        runs[-1].append(final)
    return runs


def _span(run: Sequence[Final]) -> Message:
    return {"start": _timed(run[0])[0].start, "end": _timed(run[-1])[-1].end}


def _timed(final: Final) -> Sequence[Word]:
    """From a model without word times, the whole text stands as one word."""
    return final.words or [Word(final.text, final.start, final.end, 0.0)]
