"""API keys, and short-lived tokens that any server with the same keys can check."""

import hashlib
import hmac
import re
from collections.abc import Sequence
from typing import NamedTuple

MAX_TOKEN_S = 3600
_TOKEN = re.compile(r"tutti\.(?P<expires_at>[0-9]{1,12})\.(?P<scope>stream\.)?[0-9a-f]{64}")


class Caller(NamedTuple):
    #: Names a key without giving it away, and is the same on every server. Empty where there are no keys.
    owner: str
    by_token: bool = False
    streams_only: bool = False


class Keys:
    def __init__(self, keys: Sequence[str]) -> None:
        self._keys = {_sign(key, "owner")[:32]: key for key in keys}

    def __bool__(self) -> bool:
        return bool(self._keys)

    def identify(self, secret: str, now: float) -> Caller | None:
        """Who holds this key or token. Every key is compared, each in constant time."""
        token = _TOKEN.fullmatch(secret)
        expires_at, streams_only = (int(token["expires_at"]), bool(token["scope"])) if token else (0, False)
        caller = None
        for owner, key in self._keys.items():
            if _same(secret, key):
                caller = Caller(owner)
            if token and _same(secret, self.token(owner, expires_at, streams_only)) and now < expires_at:
                caller = Caller(owner, by_token=True, streams_only=streams_only)
        return caller

    def token(self, owner: str, expires_at: int, streams_only: bool = False) -> str:
        scope = "stream." if streams_only else ""
        return f"tutti.{expires_at}.{scope}{_sign(self._keys[owner], f'{scope}token until {expires_at}')}"


def _sign(key: str, message: str) -> str:
    return hmac.new(key.encode(), message.encode(), "sha256").hexdigest()


def _same(given: str, known: str) -> bool:
    # Digests, so that not even a key's length shows in the time taken.
    digests = (hashlib.sha256(text.encode(errors="replace")).digest() for text in (given, known))
    return hmac.compare_digest(*digests)
