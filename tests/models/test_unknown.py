"""Letters that the model's vocabulary lacks."""

import pytest

from tests.models.test_dictation import finals
from tutti_server.models.parakeet.words import Token


def written(model, text):
    """The transcript of a token for each character, with the unknown token for each "*"."""
    ids = {piece: token for token, piece in enumerate(model.vocabulary.pieces)} | {"*": 0}
    tokens = [Token(ids[character], frame, 1, 1.0) for frame, character in enumerate(f" {text}")]
    return model.vocabulary.transcript(tokens, 30.0).text


@pytest.mark.parametrize(
    ("emitted", "text"),
    [
        ("*жик ещ* ид*т, *лка. *мкость", "Ёжик ещё идёт, ёлка. Ёмкость"),
        ("*Вот поворот* вс*", "Вот поворот всё"),
        ("ЧЕРН*НЫЙ", "ЧЕРНЁНЫЙ"),
        ("п*ять", "п'ять"),
        ("καλό*, *σω* πρωτε*νη", "καλός, Ίσως πρωτεΐνη"),
        ("*ábel", "Ďábel"),
        ("Bucure*ti", "București"),
        ("C** * R*D", "C RD"),
    ],
)
def test_the_unknown_token_becomes_the_letter_that_fits_and_a_sign_becomes_none(model, emitted, text):
    assert written(model, emitted) == text


def test_a_recorded_russian_word_keeps_its_first_letter(model, speech):
    path = next(clip.path for clip in speech("hard-cases") if clip.path.name == "russian-yo.wav")
    words = finals(model, path, language="ru").lower().replace("ё", "\N{CYRILLIC SMALL LETTER IE}").split()
    assert "ежик" in words
