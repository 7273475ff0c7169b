"""The service, its streams and the batcher on a clock of their own: a seed decides what happens."""

import asyncio
import selectors
from random import Random
from unittest.mock import patch

from tests.fakes import pcm, random_script, say
from tests.simulation import TONES, Alone
from tutti.events import Ack, Configured, Final, Finalized
from tutti_server.batcher.cost import Cost
from tutti_server.gateway.engine import Engine
from tutti_server.gateway.service import Service
from tutti_server.gateway.settings import Limits, Settings
from tutti_server.gateway.streams import spool
from tutti_server.gateway.streams.inbox import Control
from tutti_server.gateway.streams.outbox import is_last
from tutti_server.session.options import Options

LIMITS = Limits(
    message_bytes=100_000,
    audio_waiting_bytes=300_000,
    audio_waiting_total_bytes=400_000,
    audio_queued_s=3,
    events_unread=12,
    resume_events=16,
)
SPOOLED_FROM_BYTES = 20_000
MAX_SEGMENT_S = 4
ANSWERS = Final | Finalized | Configured


class VirtualLoop(asyncio.SelectorEventLoop):
    """Jumps to its next timer instead of waiting. A thread's work is done after a random delay."""

    def __init__(self, random):
        self.now, self.random, self.disk_calls = 0.0, random, 0
        selector = selectors.SelectSelector()
        selector.select = self._jump
        super().__init__(selector)

    def time(self):
        return self.now

    def run_in_executor(self, executor, work):
        future, self.disk_calls = self.create_future(), self.disk_calls + 1
        self.call_later(self.random.expovariate(20), lambda: future.set_result(work()))
        return future

    def _jump(self, timeout):
        self.now += timeout
        return []


class SlowWorker:
    def __init__(self, random):
        self.random, self.mean_s = random, random.choice([0.01, 0.3, 2])

    async def run(self, rows):
        await asyncio.sleep(self.random.expovariate(1 / self.mean_s))
        return TONES.transcribe(rows)

    def close(self):
        pass


class Client:
    """Sends audio and controls, reads at its own pace, and loses messages both ways when it is cut off."""

    def __init__(self, service, random):
        self.service, self.random = service, random
        self.heeds_acks = random.random() < 0.7
        self.options = {"partial_ms": random.choice([0, 300]), "max_segment_s": MAX_SEGMENT_S}
        data, self.messages = pcm(say(random_script(random, random.randint(2, 8)))), []
        while data:
            size = random.choice([333, 3200, 9999, 70_001])
            self.messages.append(data[:size])
            data = data[size:]
            if random.random() < 0.1:
                self.messages.append(
                    random.choice([Control.FINALIZE, {"endpoint_ms": random.choice([200, 900])}])
                )
        self.messages.append(Control.END)
        self.events, self.seqs = [], []
        self.acked_bytes = self.resumes = 0

    async def call(self):
        self.stream = stream = self.service.open(Options(**self.options, resumable=True), "")
        while True:
            # Its microphone is never muted, so no gap in its audio is a stall.
            stream.attach(lambda: None, is_present_since=lambda time: False)
            tasks = [asyncio.create_task(self._read()), asyncio.create_task(self._send())]
            over, _ = await asyncio.wait(tasks[:1], timeout=self.random.expovariate(1 / 3))
            for task in tasks:
                task.cancel()
            self.service.leave(stream, for_good=bool(over))
            if over:
                return over.pop().result()
            await asyncio.sleep(self.random.uniform(0, 5))
            assert self.service.resume(stream.resume_token, len(self.seqs)) is stream
            self.resumes += 1

    def answers(self):
        return [event for event in self.events if isinstance(event, ANSWERS)]

    def answers_alone(self):
        """What a bare session makes of the messages, as far as their audio was acknowledged."""
        alone, left = Alone(**self.options), self.acked_bytes
        for message in self.messages[:-1]:
            if isinstance(message, bytes):
                if left:
                    alone.route(alone.session.feed(message[:left], 0, waiting_bytes=1))
                if (left := left - len(message)) < 0:
                    break
            elif len(alone.of(Finalized | Configured)) < self._controls_answered():
                session = alone.session
                alone.route(session.configure(message) if isinstance(message, dict) else session.finalize())
        return alone.end().of(ANSWERS)

    def _controls_answered(self):
        return sum(isinstance(event, Finalized | Configured) for event in self.events)

    async def _send(self):
        stream, sent_bytes, sent_controls = self.stream, 0, 0
        known_bytes, known_controls = stream.received_bytes, stream.received_controls
        for message in self.messages:
            if isinstance(message, bytes):
                if (sent_bytes := sent_bytes + len(message)) <= known_bytes:
                    continue
                while self.heeds_acks and sent_bytes - self.acked_bytes > stream.pump.window_bytes:
                    await asyncio.sleep(0.05)
                stream.write(message)
            elif (sent_controls := sent_controls + 1) > known_controls:
                (stream.configure if isinstance(message, dict) else stream.control)(message)
            await asyncio.sleep(self.random.expovariate(50))

    async def _read(self):
        mean_s = self.random.choice([0.001, 0.3])
        while not (self.events and is_last(self.events[-1])):
            event, seq = await self.stream.read()
            await asyncio.sleep(self.random.expovariate(1 / mean_s))
            self.events.append(event)
            self.seqs += [seq] if seq else []
            if isinstance(event, Ack):
                self.acked_bytes = event.bytes


class Gateway:
    """`most` has the highest that each bounded figure has been."""

    def __init__(self, seed):
        self.random = Random(seed)
        self.most = dict.fromkeys(("waiting_bytes", "total_bytes", "queued_s", "unread", "history"), 0)
        self.loop = VirtualLoop(self.random)
        with (
            patch.object(spool, "WRITE_BYTES", SPOOLED_FROM_BYTES),
            asyncio.Runner(loop_factory=lambda: self.loop) as runner,
        ):
            runner.run(asyncio.wait_for(self._run(), 3600))

    async def _run(self):
        async def start(settings):
            workers = [SlowWorker(self.random) for _ in range(self.random.randint(1, 3))]
            return Engine([TONES.info], workers, [Cost(0.02, 0.001, 0.02)])

        self.service = Service(Settings(vad="loudness", max_sessions=9, limits=LIMITS), start)
        await self.service.start()
        self.clients = [Client(self.service, self.random) for _ in range(self.random.randint(2, 5))]
        calls = asyncio.gather(*(client.call() for client in self.clients))
        while not calls.done():
            await asyncio.sleep(0.02)
            self._note("total_bytes", self.service.admission.waiting_audio.total)
            for stream in self.service.holding_slots():
                self._note("waiting_bytes", stream.pump.inbox.waiting_bytes)
                self._note("queued_s", stream.pump.session.awaited_s)
                self._note("unread", len(stream.outbox))
                self._note("history", len(stream.outbox._history))
        calls.result()
        self.left_open = self.service.holding_slots()
        self.service.close()

    def _note(self, name, figure):
        self.most[name] = max(self.most[name], figure)
