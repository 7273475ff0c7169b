"""Checks a short row that context may have misled, by hearing it without.

After "three, four," Parakeet hears "five" well, but now and then it goes on to a "six" that no one said,
or stops at the context's end.
"""

from collections.abc import Sequence
from dataclasses import replace

from tutti_server.batcher.models.parakeet.repairs.framing import Recognise, moved
from tutti_server.batcher.records import EARLY_S, SAMPLE_RATE, Row, TimedWord, Transcript

#: Less context than this cannot set a pattern, and a longer row holds its own.
LEAST_CONTEXT_S, LONGEST_S = 0.7, 3.0
UNSURE = 0.5


def check_context(
    rows: Sequence[Row], transcripts: list[Transcript], recognise: Recognise
) -> list[Transcript]:
    suspects = [index for index, row in enumerate(rows) if _is_suspect(row, transcripts[index])]
    starts = [round(rows[index].context_s * SAMPLE_RATE) for index in suspects]
    bare = [
        replace(rows[index], audio=rows[index].audio[start:], context_s=0.0)
        for index, start in zip(suspects, starts, strict=True)
    ]
    transcripts = list(transcripts)
    for index, start, alone in zip(suspects, starts, recognise(bare), strict=True):
        words, own = list(transcripts[index].words), len(_own(rows[index], transcripts[index]))
        if not own:
            words += moved(alone, start, rows[index].seconds).words
        while own > max(1, len(alone.words)) and words[-1].confidence < UNSURE:
            words.pop()
            own -= 1
        transcripts[index] = Transcript.of(words)
    return transcripts


def _is_suspect(row: Row, transcript: Transcript) -> bool:
    if row.draft or row.context_s < LEAST_CONTEXT_S or row.seconds - row.context_s > LONGEST_S:
        return False
    own = _own(row, transcript)
    return not own or (len(own) > 1 and own[-1].confidence < UNSURE)


def _own(row: Row, transcript: Transcript) -> list[TimedWord]:
    return [word for word in transcript.words if word.start >= row.context_s - EARLY_S]
