"""Chooses a letter for the unknown token, which the model emits for characters that its vocabulary lacks."""

import re

import wordfreq

from tutti_server.batcher.models.parakeet.steering.language import scripts_of

UNKNOWN = "\N{REPLACEMENT CHARACTER}"
#: Letters that the vocabulary lacks, or lacks as capitals, by a language whose word list can place them.
_LACKING = {
    "GREEK": {"el": "ΐϋίύώ"},
    "LATIN": {"cs": "ďťň", "sk": "ďťň", "sh": "đ", "es": "ñ", "ro": "șț"},
}
#: Before these it is the apostrophe of Ukrainian.
_APOSTROPHE = re.compile(f"(?<=[бвпмфр]){UNKNOWN}(?=[яюєї])", re.IGNORECASE)
_FINAL = re.compile(rf"(?<=\w){UNKNOWN}(?!\w)")


def fill_unknown(word: str, *, starts_sentence: bool) -> str:
    """`word` with a letter for each `UNKNOWN`. Where none fits it was a sign, as in "C++", and is dropped."""
    scripts = scripts_of(word)
    if "CYRILLIC" in scripts:
        filled = _APOSTROPHE.sub("'", word).replace(UNKNOWN, "ё")
    elif "GREEK" in scripts:
        filled = _likeliest(_FINAL.sub("ς", word), "GREEK", otherwise="ί")
    else:
        filled = _likeliest(word, "LATIN", otherwise="")
    if word.isupper() and sum(map(str.isalpha, word)) > 1:
        return filled.upper()
    # Of the other scripts' letters that can begin a word, it is the capitals that are lacking.
    is_capital = starts_sentence or "CYRILLIC" not in scripts
    is_first = word.startswith(UNKNOWN) and len(filled) == len(word)
    return filled[0].upper() + filled[1:] if is_first and is_capital else filled


def _likeliest(word: str, script: str, otherwise: str) -> str:
    if UNKNOWN not in word:
        return word
    # The lists hold stray fragments, and a sign is likelier than those.
    if sum(map(str.isalpha, word)) < 2:
        return word.replace(UNKNOWN, "")
    spellings = {
        (wordfreq.word_frequency(spelling := word.replace(UNKNOWN, letter), code, "small"), spelling)
        for code, letters in _LACKING[script].items()
        for letter in letters
    }
    frequency, spelling = max(spellings)
    return spelling if frequency else word.replace(UNKNOWN, otherwise)
