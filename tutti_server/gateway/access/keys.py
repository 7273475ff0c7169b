"""API keys, and short-lived tokens that any server with the same keys can check."""

import hashlib
import hmac
import re
from collections.abc import Callable
from dataclasses import dataclass, field, replace

from tutti_server.gateway.access.accounts import OPERATOR, Ownership, bare_owner, digest_of, is_hashed, sha256
from tutti_server.gateway.settings import Settings

MAX_TOKEN_S = 3600
_TOKEN = re.compile(
    r"(?P<signed>tutti\.(?P<expires_at>[0-9]{1,12})\.(?P<scope>stream\.)?[0-9a-f]{64})"
    r"(\.(?P<sealed>([0-9a-f]{128}){1,16}))?"
)
#: A sealed key is padded to a multiple of this, which hides its length.
_BLOCK_BYTES = 64


@dataclass(frozen=True)
class Caller:
    #: The account, as accounts.py describes it.
    owner: str
    by_token: bool = False
    streams_only: bool = False
    key: str = field(default="", repr=False)
    #: The server was given only the key's hash.
    hashed: bool = False

    def token(self, expires_at: int, streams_only: bool = False) -> str:
        """Signed with the key itself, so that it ends with the key, and a hash is not enough to make one.

        A server that has only the hash needs the key to check it, so it then carries the key, sealed.
        """
        token = _signed(self.key, expires_at, streams_only)
        if not self.hashed:
            return token
        padded = self.key.encode() + b" " * (-len(self.key) % _BLOCK_BYTES)
        return f"{token}.{_seal(padded, sha256(self.key), token).hex()}"


class Keys:
    """The keys in force. `on_heir` is called when `ownership` has grown."""

    def __init__(self, settings: Settings, on_heir: Callable[[], object] = lambda: None) -> None:
        self._on_heir = on_heir
        self._callers: dict[bytes, Caller] = {}
        self.replace(settings)

    def replace(self, settings: Settings) -> None:
        known = {digest: caller.key for digest, caller in self._callers.items()}
        given = [(key, bare_owner(key)) for key in settings.api_key]
        given += [(key, account.name) for account in settings.accounts for key in account.keys]
        given += [(key, OPERATOR) for key in settings.metrics_key]
        self._callers = {}
        for key, owner in given:
            digest, hashed = digest_of(key), is_hashed(key)
            self._callers[digest] = Caller(owner, key=known.get(digest, "") if hashed else key, hashed=hashed)
        self._accounts = {account.name: bool(account.keys) for account in settings.accounts}

    def __bool__(self) -> bool:
        """Whether callers need a key. They do even if every account's list is empty."""
        return bool(self._callers or self._accounts)

    @property
    def ownership(self) -> Ownership:
        callers = {digest: each for digest, each in self._callers.items() if each.owner != OPERATOR}
        owners = self._accounts | {each.owner: True for each in callers.values()}
        in_accounts = (each for each in callers.values() if each.key and each.owner in self._accounts)
        return Ownership(
            owners or {"": True},
            {hashlib.sha256(digest).hexdigest()[:32]: each.owner for digest, each in callers.items()},
            {bare_owner(each.key): each.owner for each in in_accounts},
        )

    def identify(self, secret: str, now: float) -> Caller | None:
        """Who holds this key or token. Every key is compared, each in constant time."""
        token, given, found = _TOKEN.fullmatch(secret), sha256(secret), None
        for digest, caller in self._callers.items():
            if hmac.compare_digest(given, digest):
                found = replace(caller, key=secret)
            elif token and (key := _signer(token, digest, caller.key)) and now < int(token["expires_at"]):
                found = replace(caller, key=key, by_token=True, streams_only=bool(token["scope"]))
        if found and not (known := self._callers[digest := sha256(found.key)]).key:
            # What a key stored as a bare key can be found only from the key itself.
            self._callers[digest] = replace(known, key=found.key)
            self._on_heir()
        return found


def _signed(key: str, expires_at: int, streams_only: bool) -> str:
    scope = "stream." if streams_only else ""
    signature = hmac.new(key.encode(), f"{scope}token until {expires_at}".encode(), "sha256").hexdigest()
    return f"tutti.{expires_at}.{scope}{signature}"


def _signer(token: re.Match[str], digest: bytes, key: str) -> str | None:
    """The key with this digest, if it signed the token. `key` is empty where it is not known."""
    if token["sealed"]:
        key = _seal(bytes.fromhex(token["sealed"]), digest, token["signed"]).decode("latin-1").rstrip(" ")
    expected = _signed(key, int(token["expires_at"]), bool(token["scope"]))
    is_signed = hmac.compare_digest(expected, token["signed"]) & hmac.compare_digest(sha256(key), digest)
    return key if is_signed else None


def _seal(data: bytes, digest: bytes, nonce: str) -> bytes:
    """Encrypts or decrypts, with SHAKE-256 as a stream cipher."""
    stream = hashlib.shake_256(digest + nonce.encode()).digest(len(data))
    return bytes(left ^ right for left, right in zip(data, stream, strict=True))
