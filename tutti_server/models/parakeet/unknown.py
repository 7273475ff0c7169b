"""Chooses a letter for the unknown token, which the model emits for characters that its vocabulary lacks."""

import re

from tutti_server.models.parakeet.scripts import scripts_of

UNKNOWN = "\N{REPLACEMENT CHARACTER}"
#: By script: letters that the vocabulary lacks, or lacks as capitals, and whose word list can place them.
_LACKING = {
    "CYRILLIC": {"ru": "ё"},
    "GREEK": {"el": "ΐϋίύώ"},
    "LATIN": {"cs": "ďťň", "sk": "ďťň", "sh": "đ", "es": "ñ", "ro": "șț"},
}
#: For a word that no list holds.
_LIKELIEST = {"CYRILLIC": "ё", "GREEK": "ί", "LATIN": ""}
_UKRAINIAN_APOSTROPHE = re.compile(f"(?<=[бвпмфр]){UNKNOWN}(?=[яюєї])", re.IGNORECASE)
_FINAL_SIGMA = re.compile(rf"(?<=[\u0386-\u03ce]){UNKNOWN}(?!\w)")


def fill_unknown(word: str, *, starts_sentence: bool) -> str:
    """`word` with a letter for each `UNKNOWN`, but for those that were signs, as in "C++" or a quotation."""
    script = min(scripts_of(word) & _LACKING.keys(), default=None)
    if not script:
        return word.replace(UNKNOWN, "")
    word = _FINAL_SIGMA.sub("ς", _UKRAINIAN_APOSTROPHE.sub("'", word))
    if word.lstrip(UNKNOWN)[:2].istitle():
        word = word.lstrip(UNKNOWN)
    filled = word.replace(UNKNOWN, letter := _letter_for(word, script))
    if word.isupper() and sum(map(str.isalpha, word)) > 1:
        return filled.upper()
    # Of the other scripts' letters that can begin a word, only the capitals are lacking.
    is_capital = letter and word.startswith(UNKNOWN) and (starts_sentence or script != "CYRILLIC")
    return filled[0].upper() + filled[1:] if is_capital else filled


def _letter_for(word: str, script: str) -> str:
    """The one that makes the commonest word, or none if the word is commoner as it is."""
    import wordfreq  # Here, so that the check of a GPU needs only torch and NumPy.

    frequency, letter = max(
        (wordfreq.word_frequency(word.replace(UNKNOWN, letter), code, "small"), letter)
        for code, letters in _LACKING[script].items()
        for letter in ("", *letters)
    )
    return letter if frequency else _LIKELIEST[script]
