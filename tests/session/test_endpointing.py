"""How long a turn waits after a full stop, which the model also puts at a pause inside a sentence."""

import pytest

import tutti
from tutti.events import TurnEnd, Word
from tutti_server.session.endpointing import wait_ms
from tutti_server.session.options import Options


@pytest.mark.parametrize(
    ("language", "text", "confidence", "expected_ms"),
    [
        ("de", "Die beiden stellten.", 0.84, 1500),
        (None, "Die beiden stellten.", 0.84, 1500),
        ("de", "Das gehört nicht mir.", 0.999, 1100),
        (None, "Das gehört nicht mir.", 0.999, 1100),
        ("de", "Gehört das dir?", 0.84, 500),
        ("es", "Claro.", 0.84, 900),
        ("es", "Tratamiento.", 0.4, 1500),
        ("en", "I need a new checkbook.", 0.7, 900),
        (None, "I need a new checkbook.", 0.7, 900),
        ("en", "I need a new check.", 0.4, 1500),
    ],
)
def test_a_stop_after_an_unsure_word_is_doubted(language, text, confidence, expected_ms):
    words = [Word(word, at, at + 1, confidence) for at, word in enumerate(text.split())]
    assert wait_ms(words, Options(language=language)) == expected_ms


@pytest.mark.parametrize("options", [{"language": "de"}, {}])
async def test_a_german_sentence_with_a_pause_in_it_is_one_turn(server, speech, options):
    path = next(clip.path for clip in speech("reported") if clip.path.name == "turn-pause-de.flac")
    events = tutti.stream(path, server.url, turns=True, partial_ms=0, **options)
    [turn] = [event async for event in events if isinstance(event, TurnEnd)]
    assert turn.text.startswith("Die beiden") and turn.text.endswith("Gebiete dar.")
