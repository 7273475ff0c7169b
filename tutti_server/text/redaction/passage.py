"""A segment's words behind the source's last ones, as redaction reads them."""

from collections.abc import Sequence

from tutti.events import Word
from tutti_server.models.common.word_lists import common_words_of
from tutti_server.text.rules.lexicon import words
from tutti_server.text.rules.reader import EDGE, Token

FILLERS = words("uh uhh uhm um umm er erm ah eh")
#: About 300 words are this frequent, which is above the most frequent first name.
_FREQUENT = 3e-4
#: More frequent in speech than in the written text that the frequencies come from.
_SPOKEN = FILLERS | words("""
    hi hello hey bye goodbye okay ok alright yeah yep yes nope sorry thanks thank please sure oh hmm mm mhm
    mm-hmm uh-huh wow actually maybe i'll i'd i've we're we'll we've you'll you've they're let's what's
    there's isn't wasn't haven't won't
    """)
_LEAD_IN = _SPOKEN | words("it's it is that's and the")


class Passage:
    def __init__(self, earlier: Sequence[Word], own: Sequence[Word]) -> None:
        self.words = [*earlier, *own]
        #: The indexes of the segment's own words.
        self.own = range(len(earlier), len(self.words))
        self._tokens = [Token.of(word.word) for word in self.words]
        #: Some models write no capitals, or nothing else, and the default one sometimes leaves them out.
        text = " ".join(word.word for word in own if not word.word.startswith(("I'", "I\u2019")))
        has_words = any(
            token.key[2:].isalpha() and is_common(token.key) for token in self._tokens[len(earlier) :]
        )
        self.is_cased = not (text.islower() or (text.isupper() and len(own) > 3 and has_words))

    def __getitem__(self, at: int) -> Token:
        return self._tokens[at] if 0 <= at < len(self._tokens) else EDGE

    def keys(self, start: int, end: int) -> list[str]:
        return [self[at].key for at in range(max(start, 0), min(end, len(self.words)))]

    def is_capitalized(self, at: int) -> bool:
        token = self[at]
        return self.is_cased and token.body[:1].isupper() and token.key.partition("'")[0] not in ("i", "ok")

    def opens_sentence(self, at: int) -> bool:
        return at == self.own.start or self[at - 1].ends_sentence

    def is_bare(self, start: int, end: int) -> bool:
        """Whether the segment has nothing else but a word such as "okay" or "it's"."""
        rest = (at for at in self.own if not start <= at < end)
        return all(self[at].key in _LEAD_IN for at in rest)

    def question_before(self, at: int) -> list[str]:
        """The last sentence before this word's, if the word's may be the answer to it.

        A source may be one side of a call, and then what follows "what is my balance?" is an account number.
        """
        while at > 0 and not self.opens_sentence(at):
            at -= 1
        while at > 0 and (self[at - 1].key in _LEAD_IN or self[at - 1].key == "i"):
            at -= 1
        start = at - 1
        while start > 0 and not self[start - 1].ends_sentence:
            start -= 1
        keys = self.keys(start, at)
        is_own = not {"i", "i'd", "my"}.isdisjoint(keys) and {"you", "your"}.isdisjoint(keys)
        return [] if is_own else keys


def is_function_word(key: str) -> bool:
    """Roughly: it is one of the hundred most frequent."""
    return key in _SPOKEN or common_words_of("en").get(key, 0) >= 3 * _FREQUENT


def is_frequent(key: str) -> bool:
    return key in _SPOKEN or common_words_of("en").get(key, 0) >= _FREQUENT


def is_common(key: str) -> bool:
    return key in _SPOKEN or key in common_words_of("en")
