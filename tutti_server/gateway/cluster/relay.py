"""Carries an HTTP request from a gateway to the jobs replica's app, and the answer back, a part at a time.

It needs only a function call between the two, so the replica opens no port of its own. Neither side holds
more than a part of a body, and a client that is slow to send or to read slows only its own request.
"""

import asyncio
import logging
import secrets
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass, field

from starlette.types import ASGIApp, Message, Receive, Scope, Send

from tutti_server.gateway.access.refusal import Refusal

log = logging.getLogger(__name__)

#: A call that has nothing to tell returns after this long, so that the gateway can say if its client is gone.
POLL_S = 2.0
_PART_BYTES = 2**20
#: A call costs more than its bytes, so a slow upload is gathered for this long.
_GATHER_S = 0.5
_REQUEST = ("type", "asgi", "http_version", "method", "scheme", "path", "root_path", "query_string")
_GONE: Message = {"type": "http.disconnect"}


@dataclass(frozen=True)
class Call:
    request: str
    #: Only in a request's first call.
    scope: Scope | None = field(default=None, repr=False)
    #: A part of the body, or the news that the client has gone.
    message: Message | None = field(default=None, repr=False)


@dataclass(frozen=True)
class Reply:
    messages: list[Message]
    wants_body: bool = False
    over: bool = False


#: Gives None if the replica does not answer.
Ask = Callable[[Call], Awaitable[Reply | None]]


async def relay(ask: Ask, scope: Scope, receive: Receive, send: Send) -> None:
    """The gateway's side. Raises Refusal if no answer has begun; one that is cut short stays unfinished."""
    # The gateway has checked the origin, and adds the headers that answer it.
    headers = [(name, value) for name, value in scope["headers"] if name != b"origin"]
    call = Call(secrets.token_hex(12), {name: scope[name] for name in _REQUEST} | {"headers": headers})
    has_begun = has_body = False
    while reply := await ask(call):
        for each in reply.messages:
            has_begun = True
            await send(each)
        if call.message == _GONE:
            return
        if reply.over:
            break
        message = None
        # Only a read shows that the client has gone. One that came too early would ask for the body.
        if reply.wants_body or has_body or has_begun:
            message = await _next_part(receive, _GATHER_S if reply.wants_body else 0)
            has_body = has_body or bool(message and not message.get("more_body"))
        call = Call(call.request, message=message)
    if not has_begun:
        raise replica_away()


def replica_away() -> Refusal:
    return Refusal(503, "warming", "the replica that keeps the jobs and usage is starting; try again shortly")


async def _next_part(receive: Receive, wait_s: float) -> Message | None:
    body, more = bytearray(), True
    with suppress(TimeoutError):
        async with asyncio.timeout(wait_s):
            while more and len(body) < _PART_BYTES:
                if (message := await receive()) == _GONE:
                    return _GONE
                body += message["body"]
                more = message["more_body"]
    return {"type": "http.request", "body": bytes(body), "more_body": more} if body or not more else None


class Relayed:
    """The replica's side. A request whose gateway is silent for `silent_s` has lost its client."""

    def __init__(self, app: ASGIApp, silent_s: float) -> None:
        self._app, self._silent_s = app, silent_s
        self._requests: dict[str, _Request] = {}
        self._timers: dict[str, asyncio.TimerHandle] = {}
        self._tasks: set[asyncio.Task[None]] = set()

    async def answer(self, call: Call) -> Reply:
        name = call.request
        if call.scope:
            self._requests[name] = _Request()
            self._tasks.add(task := asyncio.create_task(self._requests[name].run(self._app, call.scope)))
            task.add_done_callback(self._tasks.discard)
        if name not in self._requests or call.message == _GONE:
            self._drop(name)
            return Reply([], over=True)
        if timer := self._timers.get(name):
            timer.cancel()
        self._timers[name] = asyncio.get_running_loop().call_later(POLL_S + self._silent_s, self._drop, name)
        reply = await self._requests[name].step(call.message)
        if reply.over:
            self._drop(name)
        return reply

    def _drop(self, name: str) -> None:
        if request := self._requests.pop(name, None):
            request.lose_client()
        if timer := self._timers.pop(name, None):
            timer.cancel()


class _Request:
    def __init__(self) -> None:
        self._incoming: asyncio.Queue[Message] = asyncio.Queue()
        self._outgoing: list[Message] = []
        self._has_news, self._was_taken = asyncio.Event(), asyncio.Event()
        self._wants_body = self._has_body = self._over = self._gone = False

    async def run(self, app: ASGIApp, scope: Scope) -> None:
        try:
            await app({**scope, "state": {"on_authorized": lambda: None}}, self._receive, self._send)
        except Exception:
            log.exception("a relayed request failed")
        finally:
            self._over = True
            self._has_news.set()

    async def step(self, message: Message | None) -> Reply:
        if message:
            if self._wants_body:
                self._incoming.put_nowait(message)
            self._wants_body, self._has_body = False, not message["more_body"]
        if not self._wants_body:
            with suppress(TimeoutError):
                await asyncio.wait_for(self._has_news.wait(), POLL_S)
        messages, self._outgoing = self._outgoing, []
        self._has_news.clear()
        self._was_taken.set()
        return Reply(messages, self._wants_body, self._over)

    def lose_client(self) -> None:
        self._gone = True
        self._incoming.put_nowait(_GONE)
        self._was_taken.set()

    async def _receive(self) -> Message:
        if self._gone:
            return _GONE
        if not self._has_body and self._incoming.empty():
            self._wants_body = True
            self._has_news.set()
        return await self._incoming.get()

    async def _send(self, message: Message) -> None:
        while not self._gone and sum(len(each.get("body", b"")) for each in self._outgoing) >= _PART_BYTES:
            self._was_taken.clear()
            await self._was_taken.wait()
        if not self._gone:
            self._outgoing.append(message)
            self._over = message["type"] == "http.response.body" and not message.get("more_body")
            self._has_news.set()
