import pytest

from tutti.events import Word
from tutti_server.recognition.splice import words_after


def words(text, start):
    return [Word(word, start + 0.3 * n, start + 0.3 * (n + 1), 1.0) for n, word in enumerate(text.split())]


@pytest.mark.parametrize(
    ("old", "kept", "new", "new_start", "after"),
    [
        ("however resulted in", 2, "However, resulted in no discovery", 0.5, "in no discovery"),
        ("the hut shadows", 2, "the hotel shadows of", 0.0, "shadows of"),
        ("a b c d", 1, "d e", 0.9, "b c d e"),
        ("no no no", 2, "no no no no", 0.0, "no no"),
        ("a b c", 2, "x y z", 0.4, "y z"),
        ("a b c", 2, "", 0.0, "c"),
    ],
    ids=["drifted", "misheard", "start skipped", "real repeats", "nothing shared", "nothing heard"],
)
def test_a_splice_neither_doubles_nor_loses_a_word(old, kept, new, new_start, after):
    assert " ".join(w.word for w in words_after(words(old, 0), kept, words(new, new_start))) == after
