"""The rules that edit one row's words, in the order in which they run.

A repair takes a row and its transcript so far. It yields any audio that it wants decoded, and returns the
transcript. It sees nothing else, so a final depends on its audio alone. docs/accuracy.md measures each.
"""

from collections.abc import Callable
from dataclasses import replace

from tutti_server.batcher.records import Row, Transcript
from tutti_server.recognition.records import Steps
from tutti_server.recognition.repairs.ending import drop_guessed_ending
from tutti_server.recognition.repairs.framing import decode_framed, retry_empty
from tutti_server.recognition.repairs.skips import recover_skips

Repair = Callable[[Row, Transcript], Steps[Transcript]]

REPAIRS: list[Repair] = [retry_empty, recover_skips, drop_guessed_ending]


def decode_and_repair(row: Row) -> Steps[Transcript]:
    if not row.is_finite:
        return (yield row)  # It fails, with a message that names the cause.
    heard = yield from decode_framed(row)
    for repair in REPAIRS:
        if (repaired := (yield from repair(row, heard))).text != heard.text:
            heard = replace(repaired, repairs=(*heard.repairs, repair.__name__))
    return heard
