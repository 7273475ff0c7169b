"""How many slots a source takes, by the models that it needs, and how much of them it uses."""

import math
from collections.abc import Callable, Sequence

from tutti_server.batcher.queue import ENTITY_WORD_S, work_seconds
from tutti_server.batcher.records import Kind, ModelInfo, Request
from tutti_server.gateway.access.admission import slots_of
from tutti_server.recognition.candidates import candidates
from tutti_server.session.options import Options

#: A source is judged by this many of its last segments.
_SEGMENTS = 4
#: The entity model's work on a second of speech, which has about three words.
_NAMES_WEIGHT = 3 * ENTITY_WORD_S
#: A source's load follows its finals over about this long.
_LOAD_HORIZON_S = 60.0
#: A silent source may speak at any time, so it counts as this much of a reader.
_LEAST_LOAD = 1 / 3
#: What partials add to the cost of finals when a full server thins them out to this interval.
_PARTIALS_LOAD, _PARTIALS_MS = 0.8, 1000

#: What a stream of a model costs, in streams of the first.
Weight = Callable[[int], float]


def foreseen_slots(options: Options, models: Sequence[ModelInfo], weight: Weight) -> int:
    """Before any speech, for the model that is sure to be used, and for any that translates."""
    writer = candidates(models, options)[0]
    able = (
        index
        for index, model in enumerate(models)
        if model.translates and options.model in (None, model.name)
    )
    translating = weight(next(able)) if options.translate and options.language != options.translate else 0.0
    return slots_of(weight(writer) + translating + _NAMES_WEIGHT * ("names" in options.redact))


def share_of_a_slot(options: Options) -> float:
    """A slot is for a reader with partials. This is what one with these options needs of it."""
    partials = _PARTIALS_LOAD * min(1.0, _PARTIALS_MS / options.partial_ms) if options.partial_ms else 0.0
    return (1 + partials) / (1 + _PARTIALS_LOAD)


class Usage:
    """What a source's last finals asked of each model."""

    def __init__(self, now: float) -> None:
        self._opened_at = self._counted_at = now
        #: By model: a moving average of the seconds of live finals' rows for each second.
        self._rates: dict[int, float] = {}
        #: By segment, and then by model and task: the longest row's seconds, and its work.
        self._segments: dict[int, dict[tuple[int, str], tuple[float, float]]] = {}

    def add(self, request: Request, now: float) -> None:
        row = request.row
        if request.kind is not Kind.PARTIAL and row.task != "embed":
            rows, key = self._segments.setdefault(request.segment, {}), (row.model, row.task)
            before = rows.get(key, (0.0, 0.0))
            rows[key] = max(before, (row.seconds, work_seconds(row)))
            if not request.bulk:
                self._count(row.model, rows[key][1] - before[1], now)
            if len(self._segments) > _SEGMENTS:
                del self._segments[min(self._segments)]

    def slots(self, weight: Weight) -> int | None:
        """None before the first final."""
        segments = self._segments.values()
        audio_s = sum(max(rows.values())[0] for rows in segments)
        work_s = sum(weight(model) * own[1] for rows in segments for (model, _), own in rows.items())
        return slots_of(work_s / audio_s) if audio_s else None

    def load(self, weight: Weight, slots: int, now: float) -> float:
        """In readers, who bring a second of finals every second. A new source is taken to fill its slots."""
        measured = sum(weight(model) * rate for model, rate in self._rates.items())
        load = measured * _decay(now - self._counted_at) + slots * _decay(now - self._opened_at)
        return max(load, _LEAST_LOAD * slots)

    def _count(self, model: int, work_s: float, now: float) -> None:
        self._rates = {each: rate * _decay(now - self._counted_at) for each, rate in self._rates.items()}
        self._rates[model] = self._rates.get(model, 0.0) + work_s / _LOAD_HORIZON_S
        self._counted_at = now


def _decay(age_s: float) -> float:
    return math.exp(-age_s / _LOAD_HORIZON_S)
