"""Decodes a row again, by search, where its language or its hints may change what greedy decoding heard."""

from collections.abc import Sequence
from functools import cache, lru_cache, partial
from itertools import accumulate

from tutti_server.batcher.models.parakeet.backends.network import Network
from tutti_server.batcher.models.parakeet.greedy import Decoding
from tutti_server.batcher.models.parakeet.shape import FRAME_S
from tutti_server.batcher.models.parakeet.steering.branches import Branches, run_together
from tutti_server.batcher.models.parakeet.steering.hints import Hints
from tutti_server.batcher.models.parakeet.steering.language import (
    OTHER_SCRIPT_COST,
    Language,
    common_words,
    languages_of,
)
from tutti_server.batcher.models.parakeet.steering.search import Search, word_cost
from tutti_server.batcher.models.parakeet.words import Token, Vocabulary
from tutti_server.batcher.records import Floats, Row, TimedWord

#: The mean cost of a row's words past which its language is in doubt. One name in a sentence stays under it.
DOUBT = 0.6
#: So many words, each this sure and this costly, are a sentence in another language.
SENTENCE_WORDS, SURE, FOREIGN = 4, 0.9, 2.0
#: These bound a search's work. Past them it follows the branches that it has.
FRAMES_PER_BRANCH = 2
SPARE_BRANCHES = 64
CACHED_HINT_SETS = 256


class Steering:
    def __init__(self, vocabulary: Vocabulary, decoding: Decoding) -> None:
        self._vocabulary, self._decoding = vocabulary, decoding
        pieces = vocabulary.pieces[: decoding.blank]
        self.languages = languages_of(pieces)
        self.expect_languages: frozenset[str] = frozenset()
        self.alphabet = frozenset(piece for piece in pieces if len(piece) == 1)
        token_ids = {piece: token for token, piece in enumerate(pieces) if piece}
        self._hints = lru_cache(CACHED_HINT_SETS)(partial(Hints, token_ids=token_ids))
        self._language = cache(partial(Language, pieces=pieces))
        common_words()  # Now, so that no caller waits for it.

    def check(self, row: Row) -> None:
        if row.language and row.language not in self.languages:
            known = ", ".join(sorted(self.languages))
            raise ValueError(f"the model lacks the language {row.language!r}; use one of {known}")

    def revise(
        self,
        network: Network,
        encoded: Floats,
        lengths: Sequence[int],
        rows: Sequence[Row],
        first_pass: list[list[Token]],
    ) -> list[list[Token]]:
        """Each row's tokens. `lengths` are the rows' frames in `encoded`."""
        work, slots = {}, 0
        for index, first_frame in enumerate(accumulate(lengths[:-1], initial=0)):
            if search := self._search(rows[index], lengths[index], first_pass[index]):
                own = range(slots, slots + lengths[index] // FRAMES_PER_BRANCH + SPARE_BRANCHES)
                work[index], slots = search.run(Branches(own, first_frame, self._decoding.blank)), own.stop
        if not work:
            return first_pass
        found = dict(
            zip(work, run_together(network.stepper(encoded, slots), list(work.values())), strict=True)
        )
        return [self._keep(found.get(index, []), tokens) for index, tokens in enumerate(first_pass)]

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
