"""Removes the word with which Parakeet guesses how a sentence goes on after the row's last pause.

After "he said," and silence, it may write an unsure "and". That was never said, or the next row has it too.
"""

from tutti_server.batcher.records import Row, Transcript
from tutti_server.recognition.records import Steps, own_words
from tutti_server.recognition.repairs.framing import step_power
from tutti_server.recognition.splice import spelling

#: Only these, bare and in lower case, so that no answer or name can be lost.
CONNECTIVES = frozenset({"a", "and", "but", "in", "of", "or", "that", "the", "to", "was", "which"})
#: With no language set, one of these must show that the row is English: German has a "was" too.
ENGLISH = frozenset(
    {"and", "but", "had", "his", "it", "not", "she", "that", "the", "they", "this", "with", "you"}
)
UNSURE = 0.6
#: A row ends in a pause if this many steps lie 15 dB under its mean.
QUIET_STEPS, QUIET_DEPTH = 4, 30


def drop_guessed_ending(row: Row, transcript: Transcript) -> Steps[Transcript]:
    yield from ()
    words = transcript.words
    if not words or words[-1].word not in CONNECTIVES or words[-1].confidence >= UNSURE or row.expect:
        return transcript
    before = {spelling(word) for word in own_words(row, transcript)[:-1]}
    if not before or not (row.language == "en" if row.language else before & ENGLISH):
        return transcript
    power = step_power(row.audio)
    if power[-QUIET_STEPS:].mean() * QUIET_DEPTH > power.mean():
        return transcript
    return Transcript.of(words[:-1])
