"""Limits that all accounts share, and the part of each that one may have."""

from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from tutti_server.gateway.access.refusal import Refusal


def is_fair(held: float, free: float) -> bool:
    """An account must leave as much free as it holds. So one gets half, and the next half of the rest."""
    return held <= free


class Quota:
    """`what` follows a number in a refusal: "3 uploads are arriving"."""

    def __init__(self, limit: float, what: str, way_out: str, *, several_keys: Callable[[], bool]) -> None:
        self.total = 0
        self.held: Counter[str] = Counter()
        self._limit, self._what, self._way_out, self._several_keys = limit, what, way_out, several_keys

    def refusal(self, owner: str, amount: int = 1) -> Refusal | None:
        held, free = self.held[owner], self._limit - self.total - amount
        if free < 0:
            return Refusal(503, "overloaded", f"{self.total} {self._what}; {self._way_out}")
        if self._several_keys() and held and not is_fair(held + amount, free):
            message = f"{held} {self._what} for this account, which is its share; {self._way_out}"
            return Refusal(503, "key_limit", message)
        return None

    def check(self, owner: str, amount: int = 1) -> None:
        """Raises Refusal."""
        if refusal := self.refusal(owner, amount):
            raise refusal

    def add(self, owner: str, amount: int) -> None:
        self.total += amount
        self.held[owner] += amount

    @contextmanager
    def hold(self, owner: str) -> Iterator[None]:
        """Raises Refusal."""
        self.check(owner)
        self.add(owner, 1)
        try:
            yield
        finally:
            self.add(owner, -1)
