"""A client's side of a session: its limits, its reader and its slot. It can outlive a connection."""

import asyncio
import json
import logging
import secrets
from collections.abc import Callable, Mapping
from dataclasses import replace

from tutti.errors import AudioError
from tutti.events import Draining, Error, Event, Final, Partial
from tutti_server.batcher.bucket import TokenBucket
from tutti_server.gateway.inputs.decoder import ContainerInput
from tutti_server.gateway.inputs.input import Input
from tutti_server.gateway.streams.inbox import Control, ControlMessage
from tutti_server.gateway.streams.meter import Meter
from tutti_server.gateway.streams.outbox import Outbox, Outgoing, is_last
from tutti_server.gateway.streams.pump import Ending, Phase, Pump, Resources
from tutti_server.gateway.streams.usage import share_of_a_slot
from tutti_server.session.options import Options

log = logging.getLogger(__name__)

#: With this many events unread, a partial would be stale before it is seen.
_BACKED_UP = 32
#: A `configure` checks every hint again, so it counts as one more message for each this many characters.
_CHARS_PER_CONTROL = 1000
#: A session with less than this has sent no audio to speak of.
_SOME_AUDIO_S = 0.1
#: While audio flows and nothing waits, a tick has only to count it.
_FLOWING_TICK_S = 1.0
_MOVE = "the server is shutting down; open a new session from the end of the last final"
_AFTER_END = "a message came after `end` and was not used; open a new session for it"
_EVICTED = "the server is full, and no audio arrived; open a new session when there is some"
_EVICTION = Ending(Error(code="idle", message=_EVICTED, fatal=True))


class Stream:
    """Lives on the event loop, and knows no protocol."""

    def __init__(
        self, options: Options, owner: str, input: Input, resources: Resources, meter: Meter
    ) -> None:
        self.name, self.owner = secrets.token_hex(8), owner
        self._meter = meter
        self.limits, self._stats = resources.admission.limits, resources.stats
        self.resume_token = f"{self.name}.{secrets.token_urlsafe(24)}" if options.resumable else None
        self.received_bytes = self.received_controls = 0
        self._unpacked_bytes = 0
        #: What each source is taken to need, until its finals show otherwise.
        self.foreseen_slots = 1
        self.outbox = Outbox(self.limits.resume_events if options.resumable else 0)
        self._loop = asyncio.get_running_loop()
        #: The answer to the first message that follows `end`.
        self._complaint: str | None = None
        self._hang_up: Callable[[], object] | None = None
        self._is_present_since: Callable[[float], bool] | None = None
        self._opened_at = self._heard_at = self._read_at = self.detached_at = self._loop.time()
        self._flowing_until = self._opened_at
        self._controls = TokenBucket(self.limits.control_burst)
        self._move = Ending(
            Error(code="draining", message=_MOVE, fatal=True), resent=options.resumable and input.resendable
        )
        self.pump = Pump(self.name, options, owner, input, resources, self.outbox, self._emit)
        self.wait_for_disk = self.pump.inbox.spool.wait_for_disk

    @property
    def options(self) -> Options:
        return self.pump.options

    @property
    def over(self) -> bool:
        return self.pump.phase is Phase.OVER

    @property
    def taken_s(self) -> float:
        return self.pump.session.taken_bytes / self.pump.session.options.bytes_per_second

    @property
    def received_s(self) -> float:
        """0 for a container, whose waiting bytes do not tell."""
        raw = self.options.encoding != "container"
        return self._unpacked_bytes / self.pump.session.options.bytes_per_second if raw else 0.0

    # From the client

    def write(self, data: bytes) -> None:
        """Then await `wait_for_disk`, which waits only if the disk is behind the client."""
        if self._accepts() and data:
            self.received_bytes += len(data)
            try:
                data = self.pump.input.unpack(data)
            except AudioError as error:
                self.pump.fail_in_order("bad_audio", str(error))
            else:
                self._unpacked_bytes += len(data)
                self.pump.put(data)

    def expect_container(self) -> None:
        """Whatever the encoding was said to be. Only before any audio."""
        if self.pump.phase is Phase.OPEN:
            options = replace(self.options, encoding="container")
            self.pump.change_input(options, ContainerInput(options))

    def control(self, control: Control) -> bool:
        """Whether it was taken, and so will be answered. The same goes for `configure`."""
        return self._queue(ControlMessage(control))

    def configure(self, changes: Mapping[str, object]) -> bool:
        """Change options after the audio so far. The answer is `Configured`, or a `bad_option`."""
        text = json.dumps(dict(changes), ensure_ascii=False)
        chars = len(text) + sum(map(len, self.options.hint))
        return self._queue(ControlMessage(Control.CONFIGURE, text), 1 + chars // _CHARS_PER_CONTROL)

    def reject(self, code: str, message: str) -> None:
        """Answer a message that cannot be used. The session goes on."""
        if len(self.outbox) >= (most := self.limits.events_unread):
            self.pump.fail("limit", f"more than {most} events are unread; read them as they come")
        elif self.allow_message():
            self._emit(Error(code=code, message=message, fatal=False))

    def allow_message(self, weight: int = 1) -> bool:
        """Count a message that is not audio against the limit on their rate."""
        per_s, self._heard_at = self.limits.controls_per_s, self._loop.time()
        if not (allowed := self._controls.spend(weight, per_s, self._heard_at, most_debt=weight)):
            self.pump.fail("limit", f"more than {per_s} control messages a second; send fewer")
        return allowed

    def _accepts(self) -> bool:
        self._heard_at = self._loop.time()
        if complaint := self._complaint:
            self._complaint = None
            self.reject("after_end", complaint)
        return self.pump.phase is Phase.OPEN

    def _queue(self, message: ControlMessage, weight: int = 1) -> bool:
        if taken := self.allow_message(weight) and self._accepts():
            self.received_controls += 1
            self._complaint = _AFTER_END if message.control is Control.END else None
            self.pump.put(message)
        return taken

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
        self.pump.session.postpone_stall(self._heard_at)

    def detach(self) -> None:
        hang_up, self._hang_up, self._is_present_since = self._hang_up, None, None
        if hang_up:
            self.detached_at = self._loop.time()
            hang_up()

    async def read(self) -> Outgoing:
        outgoing = await self.outbox.take()
        self._read_at = self._loop.time()
        self.pump.wake()
        return outgoing

    # From admission

    @property
    def slots(self) -> int:
        return 0 if self.pump.ending is _EVICTION else self.pump.work.slots(self.foreseen_slots)

    @property
    def spare_slots(self) -> float:
        """What it leaves unused of its slots. One that needs more than a reader has less than none."""
        needed = self.pump.work.load(self.foreseen_slots) * share_of_a_slot(self.options)
        return self.slots and self.slots - needed

    @property
    def idle(self) -> bool:
        """It has no use for its slot, should someone else need one."""
        now, limits = self._loop.time(), self.limits
        if not self._waits_for_client():
            return False
        if self.taken_s < _SOME_AUDIO_S:
            return now - self._opened_at > limits.no_audio_when_full_s
        return self.attached and now - self._heard_at > limits.idle_when_full_s

    def evict(self) -> None:
        self.pump.stop(_EVICTION)

    # From the service

    def tick(self, now: float) -> None:
        pump = self.pump
        if now < self._flowing_until and not (pump.session.is_quiet(now) or self.outbox or pump.inbox):
            self._read_at = now
            return
        self._flowing_until = now + _FLOWING_TICK_S
        self._meter.tick(self.owner, self.options, self.taken_s, now)
        if not self.attached:
            return
        self.pump.acknowledge()
        if self.options.relabel and self.taken_s > self.limits.file_s:
            hours = self.limits.file_s / 3600
            self.pump.fail("limit", f"relabel takes at most {hours:g} hours of audio; open a new session")
        if not self.outbox:
            self._read_at = now
        elif now - self._read_at > self.limits.unread_s:
            self._stats.count_error("limit")
            log.warning("client does not read", extra={"session": self.name})
            self.detach()
        if not self._waits_for_client():
            self._heard_at = now
        elif now - self._heard_at > (idle_s := self.limits.idle_s):
            self.pump.fail(
                "idle", f"nothing arrived for {idle_s:g} s; open a new session when there is audio"
            )
        elif self.pump.session.is_quiet(now):
            self.pump.step(lambda: self.pump.session.tick(now, self._is_present_since))

    def drain(self) -> None:
        """Tell the client to move, and end at the next pause."""
        self.pump.ending_at_pause = self._move
        self.pump.step(lambda: [Draining()])

    def move_now(self) -> None:
        self.pump.stop(self._move)

    def close(self) -> None:
        """Drop all work. Events already in the outbox stay."""
        if not self.over:
            self.pump.close()
            audio_s = round(self.taken_s, 3)
            self._stats.count_audio(audio_s)
            self._meter.count(self.owner, self.options, audio_s)
            log.info("session closed", extra={"session": self.name, "audio_s": audio_s})

    def _waits_for_client(self) -> bool:
        return self.pump.phase is Phase.OPEN and not self.pump.has_backlog

    def _emit(self, event: Event | None) -> None:
        if self.over or not event:
            return
        if isinstance(event, Partial):
            sent = self.attached and len(self.outbox) < _BACKED_UP
            self._stats.count_partial(sent=sent)
            if not sent:
                return
        elif isinstance(event, Final):
            self._meter.count(self.owner, self.options, min(event.end, self.taken_s), event)
        elif isinstance(event, Error):
            self._stats.count_error(event.code)
            log.warning(
                "session error", extra={"session": self.name, "code": event.code, "segment": event.segment}
            )
        self.outbox.put(event)
        if is_last(event):
            self.close()
