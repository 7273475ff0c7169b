"""A session at work: paced into the batcher, bounded, able to outlive a connection. Knows no protocol."""

import asyncio
import json
import logging
import secrets
from collections.abc import Callable, Mapping, Sequence

from tutti.errors import AudioError
from tutti.events import Draining, Error, Event, Partial
from tutti_server.batcher.batcher import Batcher
from tutti_server.batcher.records import Kind, Request, Result
from tutti_server.gateway.metrics.stats import Stats
from tutti_server.gateway.settings import Limits
from tutti_server.gateway.streams.inbox import Control, ControlMessage, Inbox, InboxFull
from tutti_server.gateway.streams.outbox import Outbox, Outgoing, is_last
from tutti_server.session.session import Session
from tutti_server.session.source import Output

log = logging.getLogger(__name__)

_WINDOW_S = 30
#: With this many events unread, a partial would be stale before it is seen.
_BACKED_UP = 32
_MOVE = "the server is shutting down; open a new session from the end of the last final"


class Stream:
    """Lives on the event loop, and never holds it for more than a second of audio at a time."""

    def __init__(self, session: Session, owner: str, batcher: Batcher, stats: Stats, limits: Limits) -> None:
        self.name, self.options, self.owner, self.limits = session.name, session.options, owner, limits
        self.resume_token = f"{self.name}.{secrets.token_urlsafe(24)}" if self.options.resumable else None
        self.window_bytes = min(_WINDOW_S * self.options.bytes_per_second, limits.message_bytes)
        self.received_bytes = self.received_controls = 0
        self.outbox = Outbox(limits.resume_events if self.options.resumable else 0)
        #: The last event is in the outbox, or no one will ever read it.
        self.over = False
        self._session, self._batcher, self._stats = session, batcher, stats
        self._loop = asyncio.get_running_loop()
        self._inbox = Inbox(limits)
        self._slice_bytes = self.options.bytes_per_second
        self._takes_input = self._takes_audio = True
        self._owes_after_end = self._draining = self._pump_due = False
        self._hang_up: Callable[[], object] | None = None
        self._is_present_since: Callable[[float], bool] | None = None
        self._asked_at: dict[Request, float] = {}
        self._control_credit = float(limits.control_burst)
        self._heard_at = self._control_at = self._read_at = self.detached_at = self._loop.time()
        for source in session.sources:
            batcher.open(source, self._take)

    @property
    def taken_s(self) -> float:
        return self._session.taken_bytes / self._session.options.bytes_per_second

    # From the client

    def write(self, data: bytes) -> None:
        if not self._hear() or not data:
            return
        self.received_bytes += len(data)
        if len(data) <= self._slice_bytes and not self._inbox and self._has_room():
            self._step(lambda: self._session.feed(data, self._heard_at))
        else:
            self._keep(lambda: self._inbox.put_audio(data))

    def control(self, control: Control) -> None:
        self._queue_control(ControlMessage(control))

    def configure(self, changes: Mapping[str, object]) -> None:
        """Change options after the audio so far. The answer is `Configured`, or a `bad_option`."""
        self._queue_control(ControlMessage(Control.CONFIGURE, json.dumps(dict(changes), ensure_ascii=False)))

    def _queue_control(self, message: ControlMessage) -> None:
        if self.allow_message() and self._hear():
            self.received_controls += 1
            if message.control is Control.END:
                self._takes_input, self._owes_after_end = False, True
            self._keep(lambda: self._inbox.put_control(message))

    def reject(self, code: str, message: str) -> None:
        """Answer a message that cannot be used. The session goes on."""
        if len(self.outbox) >= self.limits.events_unread:
            self.stop(
                "limit", f"more than {self.limits.events_unread} events are unread; read them as they come"
            )
        elif self.allow_message():
            self._emit(Error(code=code, message=message, fatal=False))

    def allow_message(self) -> bool:
        """Count a message that is not audio against the limit on their rate."""
        limits, now = self.limits, self._loop.time()
        earned = (now - self._control_at) * limits.controls_per_s
        self._control_credit = max(-1, min(limits.control_burst, self._control_credit + earned) - 1)
        self._control_at = self._heard_at = now
        if self._control_credit < 0:
            self.stop("limit", f"more than {limits.controls_per_s} control messages a second; send fewer")
        return self._control_credit >= 0

    # To the client

    @property
    def attached(self) -> bool:
        return self._hang_up is not None

    def attach(
        self, hang_up: Callable[[], object], is_present_since: Callable[[float], bool] | None = None
    ) -> None:
        """Give the stream to one reader. `hang_up` must at once stop that reader from using it.

        With `is_present_since`, audio that a dead connection holds up is not taken for a stall.
        """
        self.detach()
        self._hang_up, self._is_present_since = hang_up, is_present_since
        self._heard_at = self._read_at = self._loop.time()
        self._session.postpone_stall(self._heard_at)

    def detach(self) -> None:
        hang_up, self._hang_up, self._is_present_since = self._hang_up, None, None
        if hang_up:
            self.detached_at = self._loop.time()
            hang_up()

    async def read(self) -> Outgoing:
        outgoing = await self.outbox.take()
        self._read_at = self._loop.time()
        self._wake_pump()
        return outgoing

    # From the service

    def tick(self, now: float) -> None:
        if not self.attached:
            return
        if not self.outbox:
            self._read_at = now
        elif now - self._read_at > self.limits.unread_s:
            self._stats.count_error("limit")
            log.warning("client does not read", extra={"session": self.name})
            self.detach()
        if self._has_backlog() or not self._takes_input:
            self._heard_at = now
        elif now - self._heard_at > self.limits.idle_s:
            self.stop(
                "idle",
                f"nothing arrived for {self.limits.idle_s:g} s; open a new session when there is audio",
            )
        else:
            self._step(lambda: self._session.tick(now, self._is_present_since))

    def drain(self) -> None:
        """Tell the client to move, and end at the next pause."""
        self._draining = True
        self._step(lambda: [Draining()])

    def move_now(self) -> None:
        # A container cannot be sent again from its middle.
        self.stop("draining", _MOVE, resent=self.options.resumable and self.options.encoding != "container")

    def stop(self, code: str, message: str, *, resent: bool = False) -> None:
        """Take no more. Acknowledged audio gets its finals, and then the client gets this error.

        With `resent`, the client will send what follows the last final elsewhere, so no word need be cut.
        """
        if self._takes_audio:
            self._close_input()
            last = Error(code=code, message=message, fatal=True)
            self._step(lambda: self._session.hand_over(last) if resent else self._session.end(last))

    def close(self) -> None:
        """Drop all work. Events already in the outbox stay."""
        if not self.over:
            self.over = True
            self._close_input()
            self._asked_at.clear()
            for source in self._session.sources:
                self._batcher.close(source)
            audio_s = round(self.taken_s, 3)
            self._stats.count_audio(audio_s)
            log.info("session closed", extra={"session": self.name, "audio_s": audio_s})

    # Inside

    def _hear(self) -> bool:
        self._heard_at = self._loop.time()
        if self._owes_after_end:
            self._owes_after_end = False
            self.reject("after_end", "a message came after `end` and was not used; open a new session for it")
        return self._takes_input

    def _close_input(self) -> None:
        self._takes_input = self._takes_audio = False
        self._inbox.clear()

    def _has_backlog(self) -> bool:
        return bool(self._inbox)

    def _can_take(self) -> bool:
        return bool(self._inbox)

    def _has_room(self) -> bool:
        return (
            len(self.outbox) < self.limits.events_unread
            and self._session.awaited_s < self.limits.audio_queued_s
        )

    def _keep(self, put: Callable[[], None]) -> None:
        try:
            put()
        except InboxFull as full:
            self.stop("limit", str(full))
        self._wake_pump()

    def _wake_pump(self) -> None:
        if self._can_take() and not self._pump_due:
            self._pump_due = True
            self._loop.call_soon(self._pump)

    def _pump(self) -> None:
        self._pump_due = False
        if self._can_take() and self._has_room():
            self._step(self._take_from_inbox)
            self._wake_pump()

    def _take_from_inbox(self) -> list[Output]:
        item = self._inbox.take(self._slice_bytes)
        if isinstance(item, bytes):
            return self._session.feed(item, self._loop.time(), self._inbox.waiting_bytes)
        if item.control is Control.FINALIZE:
            return self._session.finalize()
        if item.control is Control.CONFIGURE:
            return self._session.configure(json.loads(item.changes or "{}"))
        self._close_input()
        return self._session.end()

    def _take(self, result: Result) -> None:
        asked_at = self._asked_at.pop(result.request, None)
        if asked_at is not None:
            self._stats.count_final(self._loop.time() - asked_at, bulk=result.request.bulk)
        self._step(lambda: self._session.take(result))
        self._wake_pump()

    def _step(self, step: Callable[[], Sequence[Output]]) -> None:
        """Run one step of the session and route what comes of it. A fault ends this stream alone."""
        if self.over:
            return
        try:
            was_bulk, outputs = self._session.bulk, step()
            if was_bulk and not self._session.bulk:
                # A caller has caught up after an outage, and hears nothing new until the backlog is out.
                for source in self._session.sources:
                    self._batcher.scheduler.hurry(source)
            for output in outputs:
                if isinstance(output, Request):
                    self._submit(output)
                else:
                    self._emit(output)
        except AudioError as error:
            self.stop("bad_audio", str(error))
        except Exception:
            log.exception("session failed", extra={"session": self.name})
            self._emit(
                Error(code="internal", message="a fault in the server; its log has details", fatal=True)
            )
        if self._draining and self._takes_input and not self._session.speaking:
            self.move_now()

    def _submit(self, request: Request) -> None:
        if request.kind is Kind.FINAL:
            self._asked_at[request] = self._loop.time()
        self._batcher.submit(request)

    def _emit(self, event: Event) -> None:
        if self.over:
            return
        if isinstance(event, Partial):
            sent = self.attached and len(self.outbox) < _BACKED_UP
            self._stats.count_partial(sent=sent)
            if not sent:
                return
        elif isinstance(event, Error):
            self._stats.count_error(event.code)
            log.warning(
                "session error", extra={"session": self.name, "code": event.code, "segment": event.segment}
            )
        self.outbox.put(event)
        if is_last(event):
            self.close()
