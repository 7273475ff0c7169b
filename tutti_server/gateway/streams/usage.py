"""How many slots a source takes, by the models that it needs."""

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


class Usage:
    """What a source's last finals asked of each model."""

    def __init__(self) -> None:
        #: By segment, and then by model and task: the longest row's seconds, and its work.
        self._segments: dict[int, dict[tuple[int, str], tuple[float, float]]] = {}

    def add(self, request: Request) -> None:
        row = request.row
        if request.kind is not Kind.PARTIAL and row.task != "embed":
            rows, key = self._segments.setdefault(request.segment, {}), (row.model, row.task)
            rows[key] = max(rows.get(key, (0.0, 0.0)), (row.seconds, work_seconds(row)))
            if len(self._segments) > _SEGMENTS:
                del self._segments[min(self._segments)]

    def slots(self, weight: Weight) -> int | None:
        """None before the first final."""
        segments = self._segments.values()
        audio_s = sum(max(rows.values())[0] for rows in segments)
        work_s = sum(weight(model) * own[1] for rows in segments for (model, _), own in rows.items())
        return slots_of(work_s / audio_s) if audio_s else None
