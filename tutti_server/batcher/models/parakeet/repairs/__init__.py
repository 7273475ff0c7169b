"""Every rule that edits the model's words, in the order in which they run.

A repair takes a row and its transcript so far. It yields any audio that it wants decoded, and returns the
transcript. It sees nothing else, so a final depends on its audio alone. docs/accuracy.md measures each.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace

from tutti_server.batcher.models.parakeet.repairs.context import check_context
from tutti_server.batcher.models.parakeet.repairs.ending import drop_guessed_ending
from tutti_server.batcher.models.parakeet.repairs.framing import Decoding, decode_framed, retry_empty
from tutti_server.batcher.models.parakeet.repairs.skips import recover_skips
from tutti_server.batcher.records import Row, Transcript

Repair = Callable[[Row, Transcript], Decoding]

REPAIRS: list[Repair] = [retry_empty, check_context, recover_skips, drop_guessed_ending]


def transcribe_and_repair(
    rows: Sequence[Row], recognise: Callable[[Sequence[Row]], list[Transcript]]
) -> list[Transcript]:
    """Whatever the rows want decoded next shares one call of `recognise`."""
    work = [_repaired(row) for row in rows]
    done: dict[int, Transcript] = {}
    answers: dict[int, Transcript | None] = dict.fromkeys(range(len(rows)))
    while answers:
        asked: dict[int, Row] = {}
        for index, answer in answers.items():
            try:
                asked[index] = next(work[index]) if answer is None else work[index].send(answer)
            except StopIteration as stop:
                done[index] = stop.value
        answers = dict(zip(asked, recognise(list(asked.values())), strict=True)) if asked else {}
    return [done[index] for index in range(len(rows))]


def _repaired(row: Row) -> Decoding:
    heard = yield from decode_framed(row)
    for repair in REPAIRS:
        if (repaired := (yield from repair(row, heard))).text != heard.text:
            heard = replace(repaired, repairs=(*heard.repairs, repair.__name__))
    return heard
