"""How often words occur in each language, from the `wordfreq` package. docs/hints.md credits its sources."""

from functools import cache

import wordfreq

#: wordfreq files Croatian under Serbo-Croatian.
_LIST_NAMES = {"hr": "sh"}
COMMON_FREQUENCY = 1e-5


def list_name(code: str) -> str:
    return _LIST_NAMES.get(code, code)


def frequencies(code: str, wordlist: str, least: float) -> dict[str, float]:
    """Empty for a language that has no list."""
    path = wordfreq.available_languages(wordlist).get(list_name(code))
    # Not `get_frequency_dict`, which would keep every list in memory for ever.
    bands = enumerate(wordfreq.read_cBpack(path) if path else [])
    rated = ((wordfreq.cB_to_freq(-index), words) for index, words in bands)
    return {word: frequency for frequency, words in rated if frequency >= least for word in words}


@cache
def common_words_of(code: str) -> dict[str, float]:
    """About 8,000. The first call reads a file."""
    return frequencies(code, "small", COMMON_FREQUENCY)
