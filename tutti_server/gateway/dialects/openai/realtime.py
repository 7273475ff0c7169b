"""OpenAI's Realtime protocol, for transcription."""

import asyncio
import binascii
import itertools
import json
import time
from contextlib import suppress

from fastapi import APIRouter, WebSocket

from tutti.events import Done, Error
from tutti_server.gateway.access.guard import subprotocol_of
from tutti_server.gateway.access.refusal import Refusal
from tutti_server.gateway.dialects.errors import openai_error
from tutti_server.gateway.dialects.openai.config import Config
from tutti_server.gateway.dialects.openai.turns import Cut, Turns
from tutti_server.gateway.dialects.reading import parse_object, shown, write_audio
from tutti_server.gateway.service import Service
from tutti_server.gateway.streams.inbox import Control
from tutti_server.gateway.streams.websocket import GONE, Message, close_after

router = APIRouter()

_WANTED = "this server takes session.update and input_audio_buffer.append, .commit and .clear, as JSON text"


@router.websocket("/v1/realtime")
async def realtime(socket: WebSocket) -> None:
    await Realtime(socket, socket.app.state.service).run()


class Realtime:
    """A stream's options are fixed, so an update that changes them ends it, and another takes its slot."""

    def __init__(self, socket: WebSocket, service: Service) -> None:
        """Raises Refusal."""
        self._socket, self._service = socket, service
        offered = socket.scope.get("subprotocols", ())
        self._beta = "openai-beta.realtime-v1" in offered or "realtime=v1" in socket.headers.get(
            "openai-beta", ""
        )
        self._config = Config()
        self._turns = Turns(self._config, beta=self._beta)
        self._stream = service.open(self._config.options(service.model), socket.state.caller.owner)
        self._id = f"sess_{self._stream.name}"
        self._origin_s = self._cut_s = 0.0
        self._opened_at, self._restarts = time.monotonic(), 0
        self._event_numbers = itertools.count()
        self._sending, self._restarted = asyncio.Lock(), asyncio.Event()
        self._tasks: list[asyncio.Task[None]] = []

    async def run(self) -> None:
        self._stream.attach(self._hang_up)
        try:
            with suppress(*GONE):
                await self._socket.accept(subprotocol_of(self._socket))
                old_name = self._beta and self._socket.query_params.get("intent") == "transcription"
                await self._send(
                    [self._session("transcription_session.created" if old_name else "session.created")]
                )
                self._tasks = [asyncio.create_task(self._speak()), asyncio.create_task(self._listen())]
                done, _ = await asyncio.wait(self._tasks, return_when=asyncio.FIRST_COMPLETED)
                for task in done:
                    if not task.cancelled():
                        task.result()
        finally:
            self._hang_up()
            self._service.leave(self._stream)

    def _hang_up(self) -> None:
        for task in self._tasks:
            task.cancel()

    # To the client

    async def _speak(self) -> None:
        while True:
            event = (await self._stream.read()).event
            messages = self._turns.take(event)
            if isinstance(event, Done):
                try:
                    messages += self._restart()
                except Refusal as refusal:
                    self._service.stats.refusals[refusal.code] += 1
                    event = Error(code=refusal.code, message=refusal.message, fatal=True)
            if isinstance(event, Error) and event.fatal:
                error = {"type": "error", "error": openai_error(event.code, event.message)}
                await self._send([*messages, *self._turns.flush(), error])
                await close_after(self._socket, event)
                return
            if not self._stream.outbox:
                messages += self._turns.announce()
            await self._send(messages)

    def _restart(self) -> list[Message]:
        service, old = self._service, self._stream
        self._origin_s = self._written_s
        tasks, self._tasks = self._tasks, []
        # Leaving hangs up on the tasks, which must outlive this stream.
        service.leave(old)
        self._tasks = tasks
        self._stream = service.succeed(old, self._config.options(service.model))
        self._stream.attach(self._hang_up)
        self._restarted.set()
        return self._turns.restart(self._config, self._origin_s)

    async def _send(self, messages: list[Message]) -> None:
        if messages:
            async with self._sending:
                for message in messages:
                    event_id = f"event_{self._id[5:]}_{next(self._event_numbers)}"
                    await self._socket.send_text(json.dumps(message | {"event_id": event_id}))

    def _session(self, kind: str) -> Message:
        flat = self._beta or kind.startswith("transcription_")
        return {
            "type": kind,
            "session": {"id": self._id} | self._config.describe(self._stream.options, beta=flat),
        }

    # From the client

    async def _listen(self) -> None:
        while (message := await self._socket.receive())["type"] != "websocket.disconnect":
            event: Message = {}
            try:
                event = parse_object(message.get("text") or "", self._stream.limits.message_bytes)
                await self._take(event)
            except ValueError as error:
                await self._refuse(Refusal(400, "bad_message", f"{error}; {_WANTED}"), event)
            except Refusal as refusal:
                await self._refuse(refusal, event)
            # Reading what is already buffered never yields to the loop by itself.
            await asyncio.sleep(0)

    async def _take(self, event: Message) -> None:
        """Raises ValueError or Refusal."""
        match event.get("type"):
            case "input_audio_buffer.append":
                self._append(event.get("audio"))
            case "input_audio_buffer.commit":
                self._cut(commits=True)
            case "input_audio_buffer.clear":
                self._cut(commits=False)
            case "session.update" | "transcription_session.update" as kind:
                if self._stream.allow_message():
                    await self._update(self._config.updated(event.get("session")))
                    await self._send([self._session(f"{kind}d")])
            case kind:
                raise ValueError(f"event type {shown(kind)} is not supported")

    def _append(self, audio: object) -> None:
        if not isinstance(audio, str):
            raise Refusal(400, "bad_message", "the event needs `audio`, as base64 text")
        try:
            data = binascii.a2b_base64(audio, strict_mode=True)
        except ValueError:
            raise Refusal(400, "bad_message", "`audio` is not base64, so it was not used") from None
        write_audio(self._stream, data)

    def _cut(self, *, commits: bool) -> None:
        if commits and self._written_s == self._cut_s:
            raise Refusal(400, "input_audio_buffer_commit_empty", "the buffer is empty; append audio first")
        self._cut_s, taken = self._written_s, self._stream.received_controls
        self._stream.control(Control.FINALIZE)
        if self._stream.received_controls > taken:
            self._turns.cuts.append(Cut(commits, self._cut_s))

    async def _update(self, config: Config) -> None:
        same_options = config.options(self._service.model) == self._stream.options
        same_turns = bool(config.turn_detection) == bool(self._config.turn_detection)
        self._config = config
        if same_options and same_turns:
            self._turns.config = config
            return
        self._restarted.clear()
        self._restarts += 1
        limits = self._stream.limits
        # Each new stream counts messages afresh, so the limit on their rate is kept here.
        if self._restarts > limits.control_burst + limits.controls_per_s * (
            time.monotonic() - self._opened_at
        ):
            self._stream.stop("limit", f"more than {limits.controls_per_s} updates a second; send fewer")
        self._stream.control(Control.END)
        # What the client sends next is for the new stream, so it stays unread until then.
        await self._restarted.wait()

    async def _refuse(self, refusal: Refusal, event: Message) -> None:
        if self._stream.allow_message():
            self._service.stats.count_error(refusal.code)
            event_id = event.get("event_id")
            cause = {"event_id": event_id[:512] if isinstance(event_id, str) else None}
            error = openai_error(refusal.code, refusal.message, ours=False) | cause
            await self._send([{"type": "error", "error": error}])

    @property
    def _written_s(self) -> float:
        return self._origin_s + self._stream.received_bytes / self._stream.options.bytes_per_second
