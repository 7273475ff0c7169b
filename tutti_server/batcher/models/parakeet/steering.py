"""Decodes a row again, by search, where its language or its hints may change what greedy decoding heard."""

from collections.abc import Sequence
from functools import cache, lru_cache, partial
from itertools import accumulate

from tutti_server.batcher.models.parakeet.branches import Branches, run_together
from tutti_server.batcher.models.parakeet.features import Floats
from tutti_server.batcher.models.parakeet.greedy import Decoding
from tutti_server.batcher.models.parakeet.hints import Hints
from tutti_server.batcher.models.parakeet.language import (
    OTHER_SCRIPT_COST,
    Language,
    common_words,
    languages_of,
)
from tutti_server.batcher.models.parakeet.network import Network
from tutti_server.batcher.models.parakeet.search import Search, word_cost
from tutti_server.batcher.models.parakeet.words import Token
from tutti_server.batcher.records import Row

#: The mean cost of a row's words past which its language is in doubt. One name in a sentence stays under it.
DOUBT = 0.6
#: These bound a search's work. Past them it follows the branches that it has.
BRANCHES_PER_FRAME = 2
SPARE_BRANCHES = 200
CACHED_HINT_SETS = 256


class Steering:
    def __init__(self, pieces: Sequence[str], decoding: Decoding) -> None:
        self.languages = languages_of(pieces)
        self._pieces, self._decoding = pieces[: decoding.blank], decoding
        token_ids = {piece: token for token, piece in enumerate(self._pieces) if piece}
        self._hints = lru_cache(CACHED_HINT_SETS)(partial(Hints, token_ids=token_ids))
        self._language = cache(partial(Language, pieces=self._pieces))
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
                own = range(slots, slots + BRANCHES_PER_FRAME * lengths[index] + SPARE_BRANCHES)
                work[index], slots = search.run(Branches(own, first_frame, self._decoding.blank)), own.stop
        if not work:
            return first_pass
        found = dict(
            zip(work, run_together(network.stepper(encoded, slots), list(work.values())), strict=True)
        )
        return [found.get(index, tokens) for index, tokens in enumerate(first_pass)]

    def _search(self, row: Row, frames: int, tokens: list[Token]) -> Search | None:
        if not row.language and not row.hints:
            return None
        words = "".join(self._pieces[token.id] for token in tokens).split()
        # Steering chooses between words. It never makes one out of silence or noise.
        if not words:
            return None
        hints = self._hints(row.hints) if row.hints else None
        language = self._language(row.language) if row.language else None
        costs = [word_cost(word, language, hints, ended=True) for word in words]
        # Acronyms and spelt letters say nothing of the language.
        doubt = sum(cost for word, cost in zip(words, costs, strict=True) if not word.isupper()) / len(words)
        if max(costs) < OTHER_SCRIPT_COST and doubt < DOUBT:
            language = None
        return (
            Search(self._pieces, self._decoding, frames, tokens, language, hints)
            if language or hints
            else None
        )
