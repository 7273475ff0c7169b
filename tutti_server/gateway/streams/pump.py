"""Moves a stream's audio and controls from its inbox into its session, as fast as the model takes them."""

import asyncio
import json
import logging
from collections.abc import Callable, Mapping, Sequence, Sized
from dataclasses import dataclass, replace
from enum import IntEnum, auto

from tutti.errors import AudioError
from tutti.events import Ack, Done, Error, Event
from tutti_server.batcher.batcher import Batcher
from tutti_server.batcher.records import Request, Result
from tutti_server.gateway.access.admission import Admission
from tutti_server.gateway.inputs.input import WINDOW_S, Input, Piece
from tutti_server.gateway.metrics.stats import Stats
from tutti_server.gateway.streams.inbox import Control, ControlMessage, Inbox, InboxFull
from tutti_server.gateway.streams.vad_batch import VadBatch
from tutti_server.gateway.streams.work import Work
from tutti_server.session.options import CONFIGURABLE, Options
from tutti_server.session.session import Session
from tutti_server.session.source import Output

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Resources:
    """What a stream needs of its server."""

    batcher: Batcher
    stats: Stats
    admission: Admission
    vad_batch: VadBatch
    make_session: Callable[[str, Options], Session]


class Phase(IntEnum):
    """A stream only goes forward, and may skip a phase."""

    OPEN = auto()
    #: The client's `end` waits in the inbox, and nothing more is taken.
    ENDED = auto()
    #: The inbox is closed. What was acknowledged is getting its finals.
    FINISHING = auto()
    #: The last event is in the outbox, or no one will ever read it.
    OVER = auto()


@dataclass(frozen=True)
class Ending:
    event: Done | Error
    #: The client will send what follows the last final elsewhere, so no word need be cut.
    resent: bool = False


class Pump:
    """Never holds the event loop for more than a second of audio. Its events go to `emit`."""

    def __init__(
        self,
        name: str,
        options: Options,
        owner: str,
        input: Input,
        resources: Resources,
        outbox: Sized,
        emit: Callable[[Event | None], None],
    ) -> None:
        self.options, self.input, self.phase = options, input, Phase.OPEN
        self.ending = Ending(Done())
        #: Takes the place of `ending` as soon as no one speaks.
        self.ending_at_pause: Ending | None = None
        self._name, self._outbox, self._emit = name, outbox, emit
        self._make_session, self._limits = resources.make_session, resources.admission.limits
        self.window_bytes = min(input.window_bytes, self._limits.message_bytes)
        own_bytes = min(WINDOW_S * options.bytes_per_second, self._limits.message_bytes)
        self.inbox = Inbox(resources.admission, owner, own_bytes, self._on_disk)
        self.work = Work(resources.batcher, resources.stats, self._on_result)
        self._loop = asyncio.get_running_loop()
        self._vad_batch = resources.vad_batch
        #: The session has received audio, and has not advanced over it.
        self._awaits_vad = False
        self._piece: Piece | None = None
        self._next_run: asyncio.Handle | None = None
        self._relabelling: asyncio.Future[list[Event]] | None = None
        self.session = self._open_session()
        input.start(self._on_piece)

    @property
    def has_backlog(self) -> bool:
        return bool(self.inbox) or not self.input.wants_bytes

    def put(self, item: bytes | ControlMessage) -> None:
        """Only while open."""
        if self._awaits_vad:
            self._follow_audio()
            if self.phase is not Phase.OPEN:
                return
        try:
            if isinstance(item, ControlMessage):
                self.phase = Phase.ENDED if item.control is Control.END else self.phase
                self.inbox.put_control(item)
            elif self.has_backlog or len(item) > self.input.slice_bytes or not self._has_room():
                self.inbox.put_audio(item)
            else:
                self._step(lambda: self._use(self.input.give(item)))
                return
        except InboxFull as full:
            self.fail("limit", str(full))
        self.wake()

    def fail(self, code: str, message: str) -> None:
        """Take no more. Acknowledged audio gets its finals, and then the client gets this error."""
        self.stop(Ending(Error(code=code, message=message, fatal=True)))

    def fail_in_order(self, code: str, message: str) -> None:
        """As `fail`, but the audio that waits gets its finals too. Only while open."""
        self.ending = Ending(Error(code=code, message=message, fatal=True))
        self.put(ControlMessage(Control.END))

    def change_input(self, options: Options, input: Input) -> None:
        """Only before any audio."""
        self.input.close()
        self.work.close()
        self.options, self.input = options, input
        self.session = self._open_session()
        input.start(self._on_piece)

    def stop(self, ending: Ending) -> None:
        self._follow_audio()
        if self.phase < Phase.FINISHING:
            self._close_inbox()
            self.ending = ending
            if self.input.wants_bytes:
                self.step(lambda: self._use(self.input.end()))

    def close(self) -> None:
        self.phase = Phase.OVER
        self.inbox.clear()
        self.input.close()
        self.work.close()

    def wake(self) -> None:
        if not self._next_run and self._can_advance():
            self._next_run = self._loop.call_soon(self._run)

    def step(self, step: Callable[[], Sequence[Output]]) -> None:
        """Run a step that comes after all the audio so far."""
        self._follow_audio()
        self._step(step)

    def _step(self, step: Callable[[], Sequence[Output]]) -> None:
        """Run one step of the session, and route its requests and events. A fault ends this stream alone."""
        if self.phase is Phase.OVER:
            return
        try:
            was_bulk, outputs = self.session.bulk, step()
            if was_bulk and not self.session.bulk:
                # A caller has caught up after an outage, and gets nothing new until the backlog is out.
                self.work.hurry()
            for output in outputs:
                self._route(output)
        except AudioError as error:
            self.fail("bad_audio", str(error))
        except Exception:
            log.exception("session failed", extra={"session": self._name})
            self._emit(
                Error(code="internal", message="a fault in the server; its log has details", fatal=True)
            )
        if (
            self.ending_at_pause
            and self.phase is Phase.OPEN
            and not (self._awaits_vad or self.session.speaking)
        ):
            self.stop(self.ending_at_pause)

    def acknowledge(self) -> None:
        self._emit(self.input.acknowledge(None))

    def _on_disk(self, error: OSError | None) -> None:
        if error:
            self.fail("limit", f"the server cannot store waiting audio ({error.strerror}); send it later")
        self.wake()

    def _on_piece(self, piece: Piece) -> None:
        self._piece = piece
        self.wake()

    def _on_result(self, result: Result) -> None:
        self._step(lambda: self.session.take(result))
        self.wake()

    def _follow_audio(self) -> None:
        """Called before the batch has run, this runs VAD for the one stream."""
        if self._awaits_vad:
            self._awaits_vad = False
            self._step(self.session.advance)
            self.wake()

    def _after_vad(self) -> None:
        self._follow_audio()
        if self._next_run:
            # A backlog would otherwise take two turns of the loop for each second.
            self._next_run.cancel()
            self._run()

    def _can_advance(self) -> bool:
        if self._awaits_vad or not (self._piece or self.inbox or self.phase is Phase.FINISHING):
            return False
        has_next = self.input.wants_bytes and (self.inbox.readable or self.phase is Phase.FINISHING)
        return (has_next or self._piece is not None) and self.phase is not Phase.OVER

    def _has_room(self) -> bool:
        limits = self._limits
        return len(self._outbox) < limits.events_unread and self.session.awaited_s < limits.audio_queued_s

    def _run(self) -> None:
        self._next_run = None
        if self._can_advance() and self._has_room():
            self.step(self._advance)
            self.wake()

    def _advance(self) -> Sequence[Output]:
        if piece := self._piece:
            self._piece = None
            self.input.go_on()
            return self._use(piece)
        item = self.inbox.take(self.input.slice_bytes) if self.inbox else ControlMessage(Control.END)
        if isinstance(item, bytes):
            return self._use(self.input.give(item))
        self.acknowledge()
        if item.control is Control.FINALIZE:
            return self.session.finalize()
        if item.control is Control.CONFIGURE:
            return self._configure(json.loads(item.changes or "{}"))
        self._close_inbox()
        return self._use(self.input.end())

    def _use(self, piece: Piece | None) -> Sequence[Output]:
        if not piece:
            return ()
        for event in piece.events:
            self._route(event)
        if piece.last:
            return self._finish(piece.fault)
        if not self.work.sources:
            if not piece.pcm:
                return ()
            self.session = self._open_session()
        # How much audio a container's waiting bytes hold is not known: at least as much as PCM of their size.
        if self.session.receive(piece.pcm, self._loop.time(), self.inbox.waiting_bytes + piece.more):
            self._awaits_vad = True
            self._vad_batch.add(self.session, self._after_vad)
        return ()

    def _open_session(self) -> Session:
        """Until a container tells its format, a session with no audio answers the controls."""
        if not (format := self.input.format):
            return self._make_session(self._name, self.options)
        session = self._make_session(self._name, replace(self.options, **format._asdict()))
        self.work.open(session.sources)
        return session

    def _configure(self, changes: Mapping[str, object]) -> Sequence[Output]:
        if "open_turn" in changes and not self.work.sources:
            return [Error(code="bad_option", message="open_turn needs raw audio; leave it out", fatal=False)]
        outputs = self.session.configure(changes)
        in_force = {name: getattr(self.session.options, name) for name in CONFIGURABLE}
        self.options = replace(self.options, **in_force)
        return outputs

    def _finish(self, fault: Exception | None) -> Sequence[Output]:
        if fault and not isinstance(fault, AudioError):
            raise fault
        self._close_inbox()
        self.acknowledge()
        last = self.ending.event
        if fault and isinstance(last, Done):
            last = Error(code="bad_audio", message=str(fault), fatal=True)
        return self.session.hand_over(last) if self.ending.resent else self.session.end(last)

    def _close_inbox(self) -> None:
        self.phase = max(self.phase, Phase.FINISHING)
        self.inbox.clear()

    def _route(self, output: Output) -> None:
        if isinstance(output, Request):
            self.work.submit(output)
        elif isinstance(output, Done) and self.options.relabel and not self._relabelling:
            # For hours of speech it takes too long for the event loop. Nothing changes the session any more.
            self._relabelling = self._loop.run_in_executor(None, self.session.relabel)
            self._relabelling.add_done_callback(lambda done: self.step(lambda: [*done.result(), output]))
        else:
            self.work.measure(output, self.session)
            self._emit(self.input.acknowledge(output) if isinstance(output, Ack) else output)
