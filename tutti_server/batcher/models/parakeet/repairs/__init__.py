"""Every rule that edits the model's words, in the order in which they run."""

from collections.abc import Sequence
from functools import partial

from tutti_server.batcher.models.parakeet.repairs.context import check_context
from tutti_server.batcher.models.parakeet.repairs.ending import without_guess
from tutti_server.batcher.models.parakeet.repairs.framing import Recognise, transcribe_framed
from tutti_server.batcher.models.parakeet.repairs.skips import recover_skips
from tutti_server.batcher.models.parakeet.shape import MAX_AUDIO_S
from tutti_server.batcher.records import Row, Transcript


def transcribe_and_repair(rows: Sequence[Row], recognise: Recognise) -> list[Transcript]:
    framed = partial(transcribe_framed, recognise=recognise)
    heard = recover_skips(rows, check_context(rows, framed(rows), framed), recognise, MAX_AUDIO_S)
    return list(map(without_guess, rows, heard))
