"""Every rule that edits the model's words, in the order in which they run.

A repair takes a row and its transcript so far. It yields any audio that it wants decoded, and returns the
transcript. It sees nothing else, so a final depends on its audio alone. docs/accuracy.md measures each.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace

from tutti_server.batcher.records import Row, Transcript, Unfinished
from tutti_server.models.parakeet.repairs.ending import drop_guessed_ending
from tutti_server.models.parakeet.repairs.framing import Decoding, decode_framed, retry_empty
from tutti_server.models.parakeet.repairs.skips import recover_skips

Repair = Callable[[Row, Transcript], Decoding]

REPAIRS: list[Repair] = [retry_empty, recover_skips, drop_guessed_ending]


def transcribe_and_repair(
    rows: Sequence[Row], recognise: Callable[[Sequence[Row]], list[Transcript]]
) -> list[Transcript]:
    """Whatever the rows want decoded next shares one call of `recognise`."""
    work = [_repaired(row) for row in rows]
    decoded = [list(row.decoded or ()) for row in rows]
    steps = [_advance(each, [None, *known]) for each, known in zip(work, decoded, strict=True)]
    while asked := {index: step for index, step in enumerate(steps) if isinstance(step, Row)}:
        for index, answer in zip(asked, recognise(list(asked.values())), strict=True):
            decoded[index].append(answer)
            step = steps[index] = _advance(work[index], [answer])
            if isinstance(step, Row) and rows[index].decoded is not None:
                steps[index] = Transcript("", unfinished=Unfinished(tuple(decoded[index]), step.seconds))
    return [step for step in steps if isinstance(step, Transcript)]


def _advance(work: Decoding, answers: Sequence[Transcript | None]) -> Row | Transcript:
    """What `work` asks for after these answers, or else its result. None starts it."""
    try:
        for answer in answers:
            asked = next(work) if answer is None else work.send(answer)
    except StopIteration as stop:
        result: Transcript = stop.value
        return result
    return asked


def _repaired(row: Row) -> Decoding:
    heard = yield from decode_framed(row)
    for repair in REPAIRS:
        if (repaired := (yield from repair(row, heard))).text != heard.text:
            heard = replace(repaired, repairs=(*heard.repairs, repair.__name__))
    return heard
