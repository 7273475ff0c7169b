"""OpenAI's requests: a file's transcription, and the list of models."""

import asyncio
import json
import zlib
from collections.abc import AsyncIterator, Iterable, Sequence
from contextlib import AsyncExitStack, aclosing
from statistics import fmean
from string import ascii_uppercase
from typing import Any

from fastapi import APIRouter, Request
from starlette.datastructures import ImmutableMultiDict
from starlette.responses import JSONResponse, PlainTextResponse, Response

from tutti.events import Final
from tutti.formats import render, translated
from tutti.scripts import gap_between
from tutti_server.batcher.records import ModelInfo
from tutti_server.gateway.access.refusal import Refusal, refuse_redact
from tutti_server.gateway.dialects.errors import openai_error
from tutti_server.gateway.dialects.openai import shapes
from tutti_server.gateway.dialects.reading import bad_option, languages_in, options_for, shown
from tutti_server.gateway.dialects.recording import Recording, StreamedAnswer, text_of
from tutti_server.gateway.inputs.uploads import temporary_upload
from tutti_server.gateway.service import Service
from tutti_server.gateway.streams.websocket import Message
from tutti_server.recognition.candidates import plain_code
from tutti_server.session.options import FILE_ENDPOINT_MS, Options, Scope, table

router = APIRouter()

Form = ImmutableMultiDict[str, str]

_FORMATS = ("json", "text", "verbose_json", "diarized_json", "srt", "vtt")
#: Ours that the route takes as they are. OpenAI has its own meaning for the names left out.
_TUTTI_OPTIONS = {*table(Scope.SPEECH), "track"} - {"model", "language", "languages"}
#: The model decodes a file across longer pauses, but clients use segments as captions.
_SEGMENT_PAUSE_MS = 500


@router.get("/v1/models")
async def models(request: Request) -> Response:
    """OpenAI's list of models, which holds those that this server runs."""
    return JSONResponse({"object": "list", "data": list(map(_model, request.app.state.service.models))})


@router.get("/v1/models/{name:path}")
async def model(request: Request, name: str) -> Response:
    """A name that the server lacks stands for its first model."""
    models = request.app.state.service.models
    return JSONResponse(_model(next((each for each in models if each.name == name), models[0])))


@router.post("/v1/audio/translations")
async def translations(request: Request) -> Response:
    """OpenAI's translation of the form's `file` into English."""
    service: Service = request.app.state.service
    service.check_ready()
    async with temporary_upload(request) as upload:
        form = _form(request, upload.fields)
        options = _options(Form([*form.multi_items(), ("translate", "en")]), service.models)
        _check_translation(form)
        recording = Recording(request, upload.path, options)
        finals = list(map(translated, await recording.finals()))
    return await asyncio.to_thread(_answer, finals, recording, form, options)


@router.post("/v1/audio/transcriptions")
async def transcriptions(request: Request) -> Response:
    """OpenAI's transcription of the form's `file`."""
    service: Service = request.app.state.service
    service.check_ready()
    async with AsyncExitStack() as stack:
        upload = await stack.enter_async_context(temporary_upload(request))
        form = _form(request, upload.fields)
        if "translate" in form:
            raise bad_option("this route gives the words as spoken; use /v1/audio/translations", "translate")
        streams, options = form.get("stream", "").lower() in ("true", "1"), _options(form, service.models)
        _check_format(form, streams=streams)
        recording = Recording(request, upload.path, options, (_silence_ms(form) or _SEGMENT_PAUSE_MS) / 1000)
        if streams:
            finals = await stack.enter_async_context(aclosing(recording.provisional_finals()))
            # The first final is awaited here, so that a file that is not audio still gets its status.
            events = _deltas(await anext(finals, None), finals, recording, form)
            lines = (f"data: {json.dumps(event)}\n\n" async for event in events)
            return StreamedAnswer(lines, "text/event-stream", stack.pop_all())
        whole = await recording.finals()
    return await asyncio.to_thread(_answer, whole, recording, form, options)


def _model(model: ModelInfo) -> Message:
    return {"id": model.name, "object": "model", "created": 0, "owned_by": "tutti"}


def _form(request: Request, fields: Iterable[tuple[str, str]]) -> Form:
    query = [pair for pair in request.query_params.multi_items() if pair[0] in (*_TUTTI_OPTIONS, "language")]
    return Form([(name.removesuffix("[]"), value) for name, value in (*query, *fields) if value])


def _silence_ms(form: Form) -> float | None:
    value = form.get("chunking_strategy[silence_duration_ms]", "")
    return float(value) if value.isdecimal() else None


def _options(form: Form, models: Sequence[ModelInfo]) -> Options:
    refuse_redact((pair for pair in form.multi_items() if pair[0] != "redact"), "name the field `redact`")
    ours: dict[str, Any] = {name: form.getlist(name) for name in form if name in _TUTTI_OPTIONS}
    if form.get("response_format") == "diarized_json":
        ours["speakers"] = True
    stated = form.getlist("language")
    return options_for(
        models,
        model=form.get("model"),
        language=stated[0] if len(stated) == 1 else None,
        languages=stated or form.getlist("languages"),
        hints=shapes.hints_of(form.getlist("keywords"), form.get("prompt", "")),
        endpoint_ms=None if "endpoint_ms" in ours else _silence_ms(form) or FILE_ENDPOINT_MS,
        exact=ours,
    )


def _check_format(form: Form, *, streams: bool) -> None:
    format = form.get("response_format", "json")
    if "known_speaker_names" in form or "known_speaker_references" in form:
        way_out = "leave out known_speaker_names and known_speaker_references, and they are A, B and so on"
        raise bad_option(f"this server cannot name speakers; {way_out}", "known_speaker_names")
    if format not in _FORMATS:
        raise bad_option(
            f"response_format {shown(format)} is not one of {', '.join(_FORMATS)}", "response_format"
        )
    if streams and format not in ("json", "text", "diarized_json"):
        raise bad_option(f"stream=true gives plain text; leave it out to get {format}", "stream")
    if "word" in form.getlist("timestamp_granularities") and format != "verbose_json":
        raise bad_option("word timestamps need response_format=verbose_json", "timestamp_granularities")


def _check_translation(form: Form) -> None:
    _check_format(form, streams=False)
    if form.get("response_format") == "diarized_json" or "word" in form.getlist("timestamp_granularities"):
        raise bad_option("a translation has no speakers or word times; leave them out", "response_format")
    if form.get("stream", "").lower() in ("true", "1"):
        raise bad_option("a translation comes whole; leave stream out", "stream")


async def _deltas(
    final: Final | None, rest: AsyncIterator[Final], recording: Recording, form: Form
) -> AsyncIterator[Message]:
    finals: list[Final] = []
    try:
        while final:
            gap = gap_between(finals[-1].text, final.text) if finals else ""
            delta = {"type": "transcript.text.delta", "delta": gap + final.text}
            if final.speaker is None:
                yield delta | _logprobs([final], form)
            else:
                segment = _diarized_segment(len(finals), final)
                yield delta | {"segment_id": segment["id"]}
                yield segment
            finals.append(final)
            final = await anext(rest, None)
    except Refusal as refusal:
        yield {
            "type": "error",
            "error": openai_error(refusal.code, refusal.message, ours=refusal.status >= 500),
        }
    else:
        yield (
            {"type": "transcript.text.done", "text": text_of(finals)}
            | shapes.detected(finals)
            | _logprobs(finals, form)
            | _warning(recording)
        )


def _answer(finals: list[Final], recording: Recording, form: Form, options: Options) -> Response:
    format, headers = form.get("response_format", "json"), recording.headers
    if format == "text":
        return PlainTextResponse(text_of(finals) + "\n", headers=headers)
    if format in ("srt", "vtt"):
        return PlainTextResponse("".join(render(finals, format)), headers=headers)
    body = {"text": text_of(finals), "usage": shapes.usage(recording.duration_s)} | _logprobs(finals, form)
    body |= _warning(recording) | ({} if options.translate else shapes.detected(finals))
    if format == "diarized_json":
        segments = [_diarized_segment(number, final) for number, final in enumerate(finals)]
        body |= {"task": "transcribe", "duration": recording.duration_s, "segments": segments}
    if format == "verbose_json":
        # Clients take any text here for a code, so it is empty where no words tell the language.
        spoken = (*languages_in(finals), plain_code(options.language or ""))[0]
        body |= {
            "task": "translate" if options.translate else "transcribe",
            "language": "english" if options.translate else spoken,
            "duration": recording.duration_s,
        }
        body["segments"] = [_segment(number, final) for number, final in enumerate(finals)]
        if "word" in form.getlist("timestamp_granularities"):
            words = (word for final in finals for word in final.words)
            body["words"] = [{"word": word.word, "start": word.start, "end": word.end} for word in words]
    return JSONResponse(body, headers=headers)


def _warning(recording: Recording) -> Message:
    return {"warning": recording.warning} if recording.warnings else {}


def _diarized_segment(number: int, final: Final) -> Message:
    return {
        "type": "transcript.text.segment",
        "id": f"seg_{number}",
        "start": final.start,
        "end": final.end,
        "speaker": ascii_uppercase[final.speaker or 0],
        "text": final.text,
    }


def _logprobs(finals: list[Final], form: Form) -> Message:
    words = (word for final in finals for word in final.words)
    return {"logprobs": shapes.logprobs(words)} if "logprobs" in form.getlist("include") else {}


def _segment(number: int, final: Final) -> Message:
    text = final.text.encode()
    return {
        "id": number,
        "seek": 0,
        "start": final.start,
        "end": final.end,
        # Whisper's segments begin with their space, and clients join them with none.
        "text": f" {final.text}",
        "tokens": [],
        "temperature": 0.0,
        "avg_logprob": round(fmean(map(shapes.logprob, final.words)), 4) if final.words else 0.0,
        "compression_ratio": round(len(text) / len(zlib.compress(text)), 3),
        "no_speech_prob": 0.0,
    }
