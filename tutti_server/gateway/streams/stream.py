"""A session at work: paced into the batcher, bounded, able to outlive a connection. Knows no protocol."""

import asyncio
import json
import logging
import secrets
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from tutti.errors import AudioError, OptionError
from tutti.events import Ack, Configured, Done, Draining, Error, Event, Finalized, Partial
from tutti_server.batcher.batcher import Batcher
from tutti_server.batcher.records import ModelInfo, Request, Result
from tutti_server.gateway.access.admission import Admission
from tutti_server.gateway.access.shares import TokenBucket
from tutti_server.gateway.inputs.input import Input, Piece
from tutti_server.gateway.metrics.stats import Stats
from tutti_server.gateway.streams.inbox import Control, ControlMessage, Inbox, InboxFull
from tutti_server.gateway.streams.outbox import Outbox, Outgoing, is_last
from tutti_server.gateway.streams.work import Work
from tutti_server.session.options import CONFIGURABLE, Options
from tutti_server.session.parsing import reconfigured
from tutti_server.session.session import Session
from tutti_server.session.source import Output

log = logging.getLogger(__name__)

_WINDOW_S = 30
#: With this many events unread, a partial would be stale before it is seen.
_BACKED_UP = 32
#: A `configure` checks every hint again, so it counts as one more message for each this many characters.
_CHARS_PER_CONTROL = 1000
#: A session with less than this has sent no audio to speak of.
_SOME_AUDIO_S = 0.1
_MOVE = "the server is shutting down; open a new session from the end of the last final"


@dataclass(frozen=True)
class Resources:
    """What a server's streams have in common."""

    model: ModelInfo
    batcher: Batcher
    stats: Stats
    admission: Admission


class Stream:
    """Lives on the event loop, and never holds it for more than a second of audio at a time.

    `make_session` gets a name and the options, once the input knows the audio's format.
    """

    def __init__(
        self,
        options: Options,
        owner: str,
        input: Input,
        make_session: Callable[[str, Options], Session],
        resources: Resources,
    ) -> None:
        self.name, self.options, self.owner = secrets.token_hex(8), options, owner
        self.limits = limits = resources.admission.limits
        self.resume_token = f"{self.name}.{secrets.token_urlsafe(24)}" if options.resumable else None
        self.window_bytes = min(_WINDOW_S * options.bytes_per_second, limits.message_bytes)
        self.received_bytes = self.received_controls = 0
        self.outbox = Outbox(limits.resume_events if options.resumable else 0)
        self.work = Work(resources.batcher, resources.stats, self._take_result)
        #: The last event is in the outbox, or no one will ever read it.
        self.over = False
        self._input, self._make_session = input, make_session
        self._model, self._stats = resources.model, resources.stats
        self._loop = asyncio.get_running_loop()
        self._inbox = Inbox(resources.admission, owner, self.window_bytes, self._on_disk)
        self._session: Session | None = None
        self._piece: Piece | None = None
        self._takes_input = self._takes_audio = True
        self._owes_after_end = self._draining = self._pump_due = self._evicted = self._resent = False
        self._last: Event = Done()
        self._hang_up: Callable[[], object] | None = None
        self._is_present_since: Callable[[float], bool] | None = None
        self._opened_at = self._heard_at = self._read_at = self.detached_at = self._loop.time()
        self._controls = TokenBucket(limits.control_burst, self._opened_at)
        self._open_session()
        input.start(self._on_piece)

    @property
    def taken_s(self) -> float:
        session = self._session
        return session.taken_bytes / session.options.bytes_per_second if session else 0.0

    # From the client

    def write(self, data: bytes) -> None:
        if not self._hear() or not data:
            return
        self.received_bytes += len(data)
        fits = self._input.wants_bytes and len(data) <= self._input.slice_bytes
        if fits and not self._inbox and self._has_room():
            self._step(lambda: self._use(self._input.give(data)))
        else:
            self._keep(lambda: self._inbox.put_audio(data))

    @property
    def congested(self) -> bool:
        """The disk is behind the client. Write no more until `wait_for_disk` returns."""
        return self._inbox.spool.congested

    async def wait_for_disk(self) -> None:
        await self._inbox.spool.wait_for_disk()

    def control(self, control: Control) -> None:
        self._queue(ControlMessage(control))

    def configure(self, changes: Mapping[str, object]) -> None:
        """Change options after the audio so far. The answer is `Configured`, or a `bad_option`."""
        text = json.dumps(dict(changes), ensure_ascii=False)
        chars = len(text) + sum(map(len, self.options.hint))
        self._queue(ControlMessage(Control.CONFIGURE, text), 1 + chars // _CHARS_PER_CONTROL)

    def reject(self, code: str, message: str) -> None:
        """Answer a message that cannot be used. The session goes on."""
        if len(self.outbox) >= self.limits.events_unread:
            self.stop(
                "limit", f"more than {self.limits.events_unread} events are unread; read them as they come"
            )
        elif self.allow_message():
            self._emit(Error(code=code, message=message, fatal=False))

    def allow_message(self, weight: int = 1) -> bool:
        """Count a message that is not audio against the limit on their rate."""
        per_s, self._heard_at = self.limits.controls_per_s, self._loop.time()
        if not (allowed := self._controls.spend(weight, per_s, self._heard_at)):
            self.stop("limit", f"more than {per_s} control messages a second; send fewer")
        return allowed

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
        if self._session:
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

    # From admission

    @property
    def slots(self) -> int:
        return 0 if self._evicted else max(1, len(self.work.sources))

    @property
    def idle(self) -> bool:
        """It has no use for its slot, should someone else need one."""
        now, limits = self._loop.time(), self.limits
        if not self._takes_input or self._has_backlog():
            return False
        if self.taken_s < _SOME_AUDIO_S:
            return now - self._opened_at > limits.no_audio_when_full_s
        return self.attached and now - self._heard_at > limits.idle_when_full_s

    def evict(self) -> None:
        self._evicted = True
        self.stop("idle", "the server is full, and no audio arrived; open a new session when there is some")

    # From the service

    def tick(self, now: float) -> None:
        if not self.attached:
            return
        self._acknowledge()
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
        elif session := self._session:
            self._step(lambda: session.tick(now, self._is_present_since))

    def drain(self) -> None:
        """Tell the client to move, and end at the next pause."""
        self._draining = True
        self._step(lambda: [Draining()])

    def move_now(self) -> None:
        self.stop("draining", _MOVE, resent=self.options.resumable and self._input.resendable)

    def stop(self, code: str, message: str, *, resent: bool = False) -> None:
        """Take no more. Acknowledged audio gets its finals, and then the client gets this error.

        With `resent`, the client will send what follows the last final elsewhere, so no word need be cut.
        """
        if self._takes_audio:
            self._close_inbox()
            self._last, self._resent = Error(code=code, message=message, fatal=True), resent
            if self._input.wants_bytes:
                self._step(lambda: self._use(self._input.end()))

    def close(self) -> None:
        """Drop all work. Events already in the outbox stay."""
        if not self.over:
            self.over = True
            self._close_inbox()
            self._input.close()
            self.work.close()
            audio_s = round(self.taken_s, 3)
            self._stats.count_audio(audio_s)
            log.info("session closed", extra={"session": self.name, "audio_s": audio_s})

    # Into the inbox

    def _hear(self) -> bool:
        self._heard_at = self._loop.time()
        if self._owes_after_end:
            self._owes_after_end = False
            self.reject("after_end", "a message came after `end` and was not used; open a new session for it")
        return self._takes_input

    def _queue(self, message: ControlMessage, weight: int = 1) -> None:
        if self.allow_message(weight) and self._hear():
            self.received_controls += 1
            if message.control is Control.END:
                self._takes_input, self._owes_after_end = False, True
            self._keep(lambda: self._inbox.put_control(message))

    def _keep(self, put: Callable[[], None]) -> None:
        try:
            put()
        except InboxFull as full:
            self.stop("limit", str(full))
        self._wake_pump()

    def _on_disk(self, error: OSError | None) -> None:
        if error:
            self.stop("limit", f"the server cannot store waiting audio ({error.strerror}); send it later")
        self._wake_pump()

    def _close_inbox(self) -> None:
        self._takes_input = self._takes_audio = False
        self._inbox.clear()

    # From the inbox, through the input, into the session

    def _on_piece(self, piece: Piece) -> None:
        self._piece = piece
        self._wake_pump()

    def _has_backlog(self) -> bool:
        return bool(self._inbox) or not self._input.wants_bytes

    def _can_advance(self) -> bool:
        has_next = self._input.wants_bytes and (self._inbox.readable or not self._takes_audio)
        return (has_next or self._piece is not None) and not self.over

    def _has_room(self) -> bool:
        awaited_s = self._session.awaited_s if self._session else 0
        return len(self.outbox) < self.limits.events_unread and awaited_s < self.limits.audio_queued_s

    def _wake_pump(self) -> None:
        if not self._pump_due and self._can_advance():
            self._pump_due = True
            self._loop.call_soon(self._pump)

    def _pump(self) -> None:
        self._pump_due = False
        if self._can_advance() and self._has_room():
            self._step(self._advance)
            self._wake_pump()

    def _advance(self) -> Sequence[Output]:
        if piece := self._piece:
            self._piece = None
            self._input.go_on()
            return self._use(piece)
        item = self._inbox.take(self._input.slice_bytes) if self._inbox else ControlMessage(Control.END)
        if isinstance(item, bytes):
            return self._use(self._input.give(item))
        self._acknowledge()
        if item.control is Control.FINALIZE:
            return self._session.finalize() if self._session else [Finalized()]
        if item.control is Control.CONFIGURE:
            return self._configure(json.loads(item.changes or "{}"))
        self._close_inbox()
        return self._use(self._input.end())

    def _use(self, piece: Piece | None) -> Sequence[Output]:
        if not piece:
            return ()
        for event in piece.events:
            self._route(event)
        if piece.last:
            return self._finish(piece.fault)
        session = self._session or (self._open_session() if piece.pcm else None)
        # How much audio a container's waiting bytes hold is not known: at least as much as PCM of their size.
        waiting_bytes = self._inbox.waiting_bytes + piece.more
        return session.feed(piece.pcm, self._loop.time(), waiting_bytes) if session else ()

    def _open_session(self) -> Session | None:
        if format := self._input.format:
            self._session = self._make_session(self.name, self.options.model_copy(update=format._asdict()))
            self.work.open(self._session.sources)
        return self._session

    def _configure(self, changes: Mapping[str, object]) -> Sequence[Output]:
        if self._session:
            outputs = self._session.configure(changes)
            in_force = {name: getattr(self._session.options, name) for name in CONFIGURABLE}
            self.options = self.options.model_copy(update=in_force)
            return outputs
        try:
            self.options = reconfigured(self.options, changes, self._model)
        except OptionError as error:
            return [Error(code="bad_option", message=str(error), fatal=False)]
        return [Configured(**self.options.model_dump(include=set(CONFIGURABLE)))]

    def _finish(self, fault: Exception | None) -> Sequence[Output]:
        if fault and not isinstance(fault, AudioError):
            raise fault
        self._close_inbox()
        self._acknowledge()
        if fault and isinstance(self._last, Done):
            self._last = Error(code="bad_audio", message=str(fault), fatal=True)
        if not self._session:
            return [self._last]
        return self._session.hand_over(self._last) if self._resent else self._session.end(self._last)

    # Out of the session

    def _take_result(self, result: Result) -> None:
        if session := self._session:
            self._step(lambda: session.take(result))
            self._wake_pump()

    def _step(self, step: Callable[[], Sequence[Output]]) -> None:
        """Run one step of the session and route what comes of it. A fault ends this stream alone."""
        if self.over:
            return
        try:
            session = self._session
            was_bulk, outputs = session and session.bulk, step()
            if was_bulk and session and not session.bulk:
                # A caller has caught up after an outage, and hears nothing new until the backlog is out.
                self.work.hurry()
            for output in outputs:
                self._route(output)
        except AudioError as error:
            self.stop("bad_audio", str(error))
        except Exception:
            log.exception("session failed", extra={"session": self.name})
            self._emit(
                Error(code="internal", message="a fault in the server; its log has details", fatal=True)
            )
        if self._draining and self._takes_input and not (self._session and self._session.speaking):
            self.move_now()

    def _route(self, output: Output) -> None:
        if isinstance(output, Request):
            self.work.submit(output)
        else:
            self._emit(self._input.acknowledge(output) if isinstance(output, Ack) else output)

    def _acknowledge(self) -> None:
        self._emit(self._input.acknowledge(None))

    def _emit(self, event: Event | None) -> None:
        if self.over or not event:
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
