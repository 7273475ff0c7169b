"""Sessions and the scheduler with no socket, thread or clock: a seed decides everything that happens."""

from dataclasses import dataclass, field
from random import Random

from tests.fakes import LoudnessVad, ToneModel, pcm, random_script, say
from tutti.events import Done, Error, Final
from tutti_server.batcher.cost import Cost
from tutti_server.batcher.queue import Rank
from tutti_server.batcher.records import Failure, Request, Result
from tutti_server.batcher.scheduler import Policy, Scheduler
from tutti_server.recognition.repairs import decode_and_repair
from tutti_server.session.options import Options
from tutti_server.session.session import Session

TONES = ToneModel()


def repaired(model, row):
    """The row's words as a recognizer gets them, through the repairs."""
    steps, transcript = decode_and_repair(row), None
    try:
        while True:
            [transcript] = model.transcribe([steps.send(transcript)])
    except StopIteration as stop:
        return stop.value


class Alone:
    """A session whose every request is answered at once."""

    def __init__(self, model=TONES, vad=LoudnessVad, **options):
        self.model, self.session = model, Session("s", Options(**options), [model.info], vad)
        self.events, self.requests = [], []
        self.now = 0.0

    def route(self, outputs):
        """As a server does: all of a step's events go out before any of its requests is answered."""
        requests = [output for output in outputs if isinstance(output, Request)]
        self.events += [output for output in outputs if not isinstance(output, Request)]
        for request in requests:
            self.requests.append(request)
            self.route(self.session.take(Result(request, self.model.transcribe([request.row])[0])))
        return self

    def feed(self, data, size=None):
        """At real pace, in messages of `size` bytes."""
        for start in range(0, len(data), size or len(data)):
            message = data[start : start + (size or len(data))]
            self.now += len(message) / self.session.options.bytes_per_second
            self.route(self.session.feed(message, self.now))
        return self

    def end(self):
        return self.route(self.session.end())

    def of(self, kind):
        return [event for event in self.events if isinstance(event, kind)]

    @property
    def words(self):
        return [word for final in self.of(Final) for word in final.text.split()]


@dataclass
class Caller:
    script: list
    options: dict
    data: bytes
    session: Session
    events: list = field(default_factory=list)
    sent: int = 0
    ended: bool = False
    #: How many events it had when it disconnected.
    left_at: int | None = None

    @property
    def answers(self):
        return [event for event in self.events if isinstance(event, Final | Error)]

    @property
    def over(self):
        return self.left_at is not None or Done() in self.events[-1:]


class World:
    def __init__(self, seed, failure_rate=0.0):
        random = self.random = Random(seed)
        self.failure_rate = failure_rate
        self.policy = Policy(
            random.choice([None, 0.05, 1.0]), random.choice([1, 3, 256]), random.choice([0, 0, 0.05])
        )
        self.scheduler = Scheduler([Cost(0.02, 0.001, 0.02)], self.policy)
        self.workers = random.randint(1, 5)
        self.callers = {f"c{number}": self._caller(f"c{number}") for number in range(random.randint(2, 6))}
        self.running, self.batches = [], []
        self.most_partials_waiting = 0
        #: How many results came while an earlier segment of their source had no final.
        self.overtakes = 0
        self.now = 0.0
        # How eager each kind of step is makes one world idle and another overloaded.
        steps = [self._send, self._dispatch, self._finish, self._disconnect]
        weights = [10, random.choice([1, 10]), random.choice([1, 10]), 0.05]
        for _ in range(50_000):
            self.now += random.expovariate(20)
            random.choices(steps, weights)[0]()
            if all(caller.over for caller in self.callers.values()):
                break
        while self.running:
            self._finish()

    def _caller(self, name):
        random = self.random
        script = random_script(random, random.randint(1, 6))
        options = {
            "sample_rate": random.choice([8000, 16_000, 16_000, 44_100]),
            "partial_ms": random.choice([0, 200, 500]),
            "endpoint_ms": random.choice([300, 500]),
            "max_segment_s": random.choice([2, 4, 15]),
        }
        session = Session(name, Options(**options), [TONES.info], LoudnessVad)
        self.scheduler.open(f"{name}/0")
        return Caller(script, options, pcm(say(script, options["sample_rate"])), session)

    def _any_caller(self):
        return self.random.choice([caller for caller in self.callers.values() if not caller.over])

    def _send(self):
        caller = self._any_caller()
        if caller.sent < len(caller.data):
            size = self.random.choice([1, 333, 3200, 3200, 9999, 200_001])
            message, caller.sent = caller.data[caller.sent : caller.sent + size], caller.sent + size
            self._route(caller, caller.session.feed(message, self.now))
        elif not caller.ended:
            caller.ended = True
            self._route(caller, caller.session.end())

    def _route(self, caller, outputs):
        for output in outputs:
            if isinstance(output, Request):
                self.scheduler.submit(output, self.now)
            else:
                caller.events.append(output)
        waiting = [entry.request.source for entry in self.scheduler.queues[Rank.PARTIAL]]
        self.most_partials_waiting = max(self.most_partials_waiting, *map(waiting.count, waiting), 0)

    def _dispatch(self):
        if len(self.running) < self.workers and (batch := self.scheduler.next_batch(self.now)):
            self.running.append(batch)
            self.batches.append(batch)

    def _finish(self):
        if self.running:
            batch = self.running.pop(self.random.randrange(len(self.running)))
            if self.random.random() < self.failure_rate:
                self._deliver(self.scheduler.fail(batch, Failure("broken")))
            else:
                rows = [entry.request.row for entry in batch.entries]
                self._deliver(self.scheduler.finish(batch, TONES.transcribe(rows)))

    def _disconnect(self):
        caller = self._any_caller()
        caller.left_at = len(caller.events)
        self.scheduler.close(f"{caller.session.name}/0")

    def _deliver(self, results):
        for result in results:
            caller = self.callers[result.request.source.partition("/")[0]]
            self.overtakes += result.request.kind == "final" and result.request.segment > len(caller.answers)
            self._route(caller, caller.session.take(result))
