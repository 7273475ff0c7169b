"""Decodes a row again, by search, where language, hints or dictation may change the first pass's words."""

from collections.abc import Callable, Sequence
from functools import cache, lru_cache, partial
from itertools import accumulate
from typing import NamedTuple

from tutti_server.batcher.records import Floats, Row, TimedWord
from tutti_server.models.parakeet.greedy import Decoding
from tutti_server.models.parakeet.network import Network
from tutti_server.models.parakeet.shape import FRAME_S
from tutti_server.models.parakeet.steering.branches import Branches, Stepping, run_together
from tutti_server.models.parakeet.steering.bursts import find_bursts
from tutti_server.models.parakeet.steering.dictation import (
    EXPECTED,
    REPEATED,
    Dictation,
    may_be_dictated,
    repeated_word,
    unexpected_odds,
    words_of,
)
from tutti_server.models.parakeet.steering.hints import Hints
from tutti_server.models.parakeet.steering.language import (
    OTHER_SCRIPT_COST,
    Language,
    common_words,
    languages_of,
)
from tutti_server.models.parakeet.steering.lexicon import CHARACTERS, SPELLINGS, Lexicon
from tutti_server.models.parakeet.steering.search import Search, word_cost
from tutti_server.models.parakeet.steering.symbols import SymbolSearch
from tutti_server.models.parakeet.words import Token, Vocabulary

#: The mean cost of a row's words past which its language is in doubt. One name in a sentence stays under it.
DOUBT = 0.6
#: So many words, each this sure and this costly, are a sentence in another language.
SENTENCE_WORDS, SURE, FOREIGN = 4, 0.9, 2.0
#: These bound a search's work. Past them it follows the branches that it has.
FRAMES_PER_BRANCH = 2
SPARE_BRANCHES = 64
CACHED_HINT_SETS = CACHED_LEXICONS = 256


class _Pass(NamedTuple):
    """One more decoding of a row, and how many slots of a stepper it needs."""

    slots: int
    run: Callable[[Branches], Stepping[list[Token]]]


class Steering:
    def __init__(self, vocabulary: Vocabulary, decoding: Decoding) -> None:
        self._vocabulary, self._decoding = vocabulary, decoding
        pieces = vocabulary.pieces[: decoding.blank]
        self.languages = languages_of(pieces)
        self.alphabet = frozenset(piece for piece in pieces if len(piece) == 1)
        self.expect_languages = frozenset({"en"} if self.alphabet >= CHARACTERS else ())
        token_ids = {piece: token for token, piece in enumerate(pieces) if piece}
        self._hints = lru_cache(CACHED_HINT_SETS)(partial(Hints, token_ids=token_ids))
        self._language = cache(partial(Language, pieces=pieces))
        self._lexicon = lru_cache(CACHED_LEXICONS)(partial(Lexicon, token_ids=token_ids))
        common_words()  # Now, so that no caller waits for it.

    def check(self, row: Row) -> None:
        if row.language and row.language not in self.languages:
            known = ", ".join(sorted(self.languages))
            raise ValueError(f"the model lacks the language {row.language!r}; use one of {known}")
        if row.expect and (row.expect not in SPELLINGS or row.language not in self.expect_languages):
            raise ValueError(f"the model cannot expect {row.expect!r} in the language {row.language!r}")

    def revise(
        self,
        network: Network,
        encoded: Floats,
        lengths: Sequence[int],
        rows: Sequence[Row],
        first_pass: list[list[Token]],
    ) -> list[list[Token]]:
        """Each row's tokens. `lengths` are the rows' frames in `encoded`."""
        tokens = list(first_pass)
        for plan in (self._word_pass, self._symbol_pass):
            work, slots = {}, 0
            for index, first_frame in enumerate(accumulate(lengths[:-1], initial=0)):
                if found := plan(rows[index], lengths[index], tokens[index]):
                    branches = Branches(range(slots, slots + found.slots), first_frame, self._decoding.blank)
                    work[index], slots = found.run(branches), slots + found.slots
            if work:
                results = run_together(network.stepper(encoded, slots), list(work.values()))
                for index, result in zip(work, results, strict=True):
                    tokens[index] = result
        return tokens

    def _word_pass(self, row: Row, frames: int, tokens: list[Token]) -> _Pass | None:
        """Steers by the row's language and hints."""
        if not (search := self._search(row, frames, tokens)):
            return None

        def run(branches: Branches) -> Stepping[list[Token]]:
            return self._keep((yield from search.run(branches)), tokens)

        return _Pass(frames // FRAMES_PER_BRANCH + SPARE_BRANCHES, run)

    def _symbol_pass(self, row: Row, frames: int, tokens: list[Token]) -> _Pass | None:
        """Reads dictated digits or letters, and counts a repeated word."""
        text = self._vocabulary.text(tokens)
        repeated = repeated_word(text)
        if not self.expect_languages or not (row.expect or repeated or may_be_dictated(text)):
            return None
        words = words_of(tokens, self._vocabulary)
        if odds := EXPECTED if row.expect else unexpected_odds(words, row.language):
            lexicon = self._lexicon(row.expect or "digits")
        elif repeated and self.alphabet.issuperset(repeated):
            odds, lexicon = REPEATED, self._lexicon(repeated, is_word=True)
        else:
            return None
        bursts = find_bursts(row.audio)
        if not words and not bursts:
            return None
        dictation = Dictation(
            lexicon, words, odds, self._hints(row.hints).words if row.hints else frozenset()
        )
        search = SymbolSearch(lexicon, self._decoding, frames, bursts, dictation.rewards())

        def run(branches: Branches) -> Stepping[list[Token]]:
            return dictation.merge((yield from search.run(branches)))

        return _Pass(len(lexicon.histories), run)

    def _keep(self, found: list[Token], first_pass: list[Token]) -> list[Token]:
        """Speech that cannot be written in the language is better in another one than lost."""
        now, before = (
            "".join(self._vocabulary.pieces[t.id] for t in each).split() for each in (found, first_pass)
        )
        return found if len(now) > (len(before) / 2 if len(before) >= SENTENCE_WORDS else 0) else first_pass

    def _search(self, row: Row, frames: int, tokens: list[Token]) -> Search | None:
        if not row.language and not row.hints:
            return None
        words = self._vocabulary.transcript(tokens, frames * FRAME_S).words
        # Steering chooses between words. It never makes one out of silence or noise.
        if not words:
            return None
        hints = self._hints(row.hints) if row.hints else None
        language = self._language(row.language) if row.language else None
        if language and not _in_doubt(words, language, hints):
            language = None
        if not language and not hints:
            return None
        spans = [(round(word.start / FRAME_S), round(word.end / FRAME_S) - 1) for word in words]
        unsure = all(word.confidence < SURE for word in words)
        return Search(self._vocabulary.pieces, self._decoding, frames, spans, unsure, language, hints)


def _in_doubt(words: Sequence[TimedWord], language: Language, hints: Hints | None) -> bool:
    """Whether the model may have mistaken the language. Forcing what it clearly heard would lose words."""
    costs = [(word, word_cost(word.word, language, hints, ended=True)) for word in words]
    if sum(word.confidence >= SURE and cost >= FOREIGN for word, cost in costs) >= SENTENCE_WORDS:
        return False
    other_script = [word for word, cost in costs if cost >= OTHER_SCRIPT_COST]
    # A sentence may well hold a name in its own script.
    if any(word.confidence < SURE or len(words) < SENTENCE_WORDS for word in other_script):
        return True
    # Acronyms and spelt letters say nothing of the language.
    doubt = sum(cost for word, cost in costs if word not in other_script and not word.word.isupper())
    return doubt >= DOUBT * len(words)
