"""Checks a short row that context may have misled, by decoding it without.

After "three, four," Parakeet hears "five" well, but now and then it goes on to a "six" that no one said,
or stops at the context's end.
"""

from dataclasses import replace

from tutti_server.batcher.models.parakeet.repairs.framing import Decoding, decode_framed, moved, retry_empty
from tutti_server.batcher.records import SAMPLE_RATE, Row, Transcript

#: Less context than this cannot set a pattern, and a longer row holds its own.
LEAST_CONTEXT_S, LONGEST_S = 0.7, 3.0
UNSURE = 0.5


def check_context(row: Row, heard: Transcript) -> Decoding:
    if row.draft or row.context_s < LEAST_CONTEXT_S or row.seconds - row.context_s > LONGEST_S:
        return heard
    words, own = list(heard.words), len(row.own_words(heard))
    if own == 1 or (own and words[-1].confidence >= UNSURE):
        return heard
    start = round(row.context_s * SAMPLE_RATE)
    bare = replace(row, audio=row.audio[start:], context_s=0.0)
    alone = yield from retry_empty(bare, (yield from decode_framed(bare)))
    if not own:
        words += moved(alone, start, row.seconds).words
    while own > max(1, len(alone.words)) and words[-1].confidence < UNSURE:
        words.pop()
        own -= 1
    return Transcript.of(words)
