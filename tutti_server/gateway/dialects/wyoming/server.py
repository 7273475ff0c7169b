"""Wyoming's port: describe, and one transcript for each run of audio."""

import asyncio
import logging
import socket
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress
from importlib.metadata import version
from typing import Any

from tutti.events import Done, Error, Final
from tutti.formats import joined
from tutti_server.batcher.records import ModelInfo
from tutti_server.gateway.access.refusal import Refusal, refuse_redact
from tutti_server.gateway.dialects.reading import bad_option, languages_in, options_for, write_audio
from tutti_server.gateway.dialects.wyoming.frames import Frame, read_frame
from tutti_server.gateway.service import Service
from tutti_server.gateway.settings import TURN_CHARS, WYOMING_CONNECTIONS, WYOMING_JSON_BYTES
from tutti_server.gateway.streams.inbox import Control
from tutti_server.recognition.candidates import languages_of, plain_code

log = logging.getLogger(__name__)

_VERSION = version("tutti-asr")
_FRAMES_PER_YIELD = 16


@asynccontextmanager
async def listen_wyoming(service: Service, sock: socket.socket) -> AsyncIterator[None]:
    """Serve on a bound socket while the block runs."""
    tasks: set[asyncio.Task[None]] = set()

    def accept(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        if len(tasks) >= WYOMING_CONNECTIONS:
            service.stats.refusals["overloaded"] += 1
            writer.write(_error("overloaded", f"{len(tasks)} connections are open; try again").encode())
            writer.close()
            return
        task = asyncio.create_task(_Connection(service, reader, writer).run())
        tasks.add(task)
        task.add_done_callback(tasks.discard)

    port = sock.getsockname()[1]
    server = await asyncio.start_server(accept, sock=sock, limit=WYOMING_JSON_BYTES)
    log.warning("Wyoming has no keys or TLS: anyone who reaches its port can use it", extra={"port": port})
    try:
        yield
    finally:
        server.close()
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)


class _Utterance:
    """A stream whose finals are joined, since Home Assistant reads one transcript and hangs up."""

    def __init__(self, service: Service, request: dict[str, Any], audio: dict[str, Any]) -> None:
        """Raises Refusal."""
        service.check_ready()
        self.format = rate, width, channels = _format_of(audio)
        if width != 2 or not isinstance(rate, int) or not isinstance(channels, int):
            raise bad_option(
                "audio needs a rate, a number of channels, and a width of 2 (16-bit PCM)", "width"
            )
        options = options_for(
            service.models,
            model="".join(_strings([request.get("name")])),
            language="".join(_strings([request.get("language")])),
            hints=_strings(request.get("transcript_names")) + _strings(request.get("transcript_terms")),
            partial_ms=0,
            sample_rate=rate,
            channels=channels,
        )
        self.stream = service.open(options, "")
        self.answer = asyncio.create_task(self._gather())
        self.stream.attach(self.answer.cancel)

    async def _gather(self) -> Frame:
        finals: list[Final] = []
        chars = 0
        while chars <= TURN_CHARS:
            match event := (await self.stream.read()).event:
                case Final() if event.text:
                    finals.append(event)
                    chars += len(event.text) + 1
                case Error():
                    # Part of a command could mean something else, so a lost segment fails the whole.
                    return _error(event.code, event.message)
                case Done():
                    text = joined(final.text for final in finals)
                    language = (*languages_in(finals), plain_code(self.stream.options.language or ""))[0]
                    return Frame("transcript", {"text": text} | ({"language": language} if language else {}))
        return _error(
            "limit", f"the transcript is longer than {TURN_CHARS} characters; send less audio at once"
        )


class _Connection:
    def __init__(self, service: Service, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._service, self._reader, self._writer = service, reader, writer
        self._limits = service.settings.limits
        self._request: dict[str, Any] = {}
        self._utterance: _Utterance | None = None

    async def run(self) -> None:
        try:
            with suppress(OSError, EOFError):
                await self._part(await self._serve())
            self._leave()
            self._writer.close()
            with suppress(OSError):
                await asyncio.wait_for(self._writer.wait_closed(), self._limits.unread_s)
        except Exception:
            log.exception("Wyoming connection failed")
        finally:
            self._leave()
            self._writer.transport.abort()

    async def _serve(self) -> Frame:
        """Returns the error that ends the connection."""
        stats = self._service.stats
        try:
            while True:
                for _ in range(_FRAMES_PER_YIELD):
                    async with asyncio.timeout(self._limits.idle_s):
                        frame = await read_frame(self._reader, self._limits.message_bytes)
                    if answer := await self._take(frame):
                        if answer.type == "error":
                            return answer
                        await self._send(answer)
                await asyncio.sleep(0)
        except Refusal as refusal:
            stats.refusals[refusal.code] += 1
            log.info("refused", extra={"code": refusal.code, "route": "wyoming", "option": refusal.option})
            return _error(refusal.code, refusal.message)
        except ValueError as error:
            stats.count_error("bad_message")
            return _error("bad_message", f"{error}; this port speaks Wyoming")
        except TimeoutError:
            return _error("idle", f"nothing arrived for {self._limits.idle_s:g} s; connect again")

    async def _take(self, frame: Frame) -> Frame | None:
        """Wyoming's rule for any other event is to drop it."""
        refuse_redact(frame.data.items(), "use /v1/stream")
        match frame.type:
            case "describe":
                # Home Assistant keeps the languages that it is told, and a warming server knows none.
                self._service.check_ready()
                return Frame("info", _info(self._service.models))
            case "ping":
                return Frame("pong", {"text": frame.data.get("text")})
            case "transcribe":
                self._request = frame.data
            case "audio-start" | "audio-chunk":
                return await self._hear(frame)
            case "audio-stop":
                return await self._finish()
        return None

    async def _hear(self, frame: Frame) -> Frame | None:
        self._utterance = utterance = self._utterance or _Utterance(self._service, self._request, frame.data)
        if utterance.answer.done():
            return utterance.answer.result()
        if _format_of(frame.data) != utterance.format:
            raise bad_option("the audio's format changed; send audio-stop first")
        write_audio(utterance.stream, frame.payload)
        await utterance.stream.wait_for_disk()
        return None

    async def _finish(self) -> Frame:
        answer = Frame("transcript", {"text": ""})
        if self._utterance:
            self._utterance.stream.control(Control.END)
            answer = await self._utterance.answer
        self._leave()
        return answer

    def _leave(self) -> None:
        if self._utterance:
            self._service.leave(self._utterance.stream)
        self._utterance, self._request = None, {}

    async def _send(self, frame: Frame) -> None:
        if self._writer.is_closing():
            raise ConnectionResetError
        self._writer.write(frame.encode())
        async with asyncio.timeout(self._limits.unread_s):
            await self._writer.drain()

    async def _part(self, error: Frame) -> None:
        """Clients read only after their last audio, and closing on unread audio would lose them the error."""
        self._leave()
        await self._send(error)
        self._writer.write_eof()
        async with asyncio.timeout(self._limits.unread_s):
            while await self._reader.read(WYOMING_JSON_BYTES):
                pass


def _info(models: Sequence[ModelInfo]) -> dict[str, Any]:
    def artifact(name: str, description: str) -> dict[str, Any]:
        about = {"name": name, "description": description, "version": _VERSION}
        return about | {"installed": True, "attribution": {"name": name, "url": ""}}

    listed = [
        artifact(each.name, each.name) | {"languages": languages_of([each]) or ["en"]} for each in models
    ]
    return {"asr": [artifact("Tutti", "Streaming speech recognition") | {"models": listed}]}


def _error(code: str, message: str) -> Frame:
    return Frame("error", {"text": message, "code": code})


def _format_of(audio: dict[str, Any]) -> tuple[object, object, object]:
    return audio.get("rate"), audio.get("width"), audio.get("channels")


def _strings(values: object) -> list[str]:
    return [value for value in values if isinstance(value, str)] if isinstance(values, list) else []
