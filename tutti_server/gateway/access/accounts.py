"""Accounts, and the owner under which each one's sessions, jobs and usage are kept.

An account's owner is its name. A bare key's is 32 hex digits made from the key, and without keys it is empty.
"""

import hashlib
import hmac
import re
from dataclasses import dataclass

#: The caller with a metrics key. No account can have this name.
OPERATOR = "(operator)"
HASH_PREFIX = "sha256:"
_ANONYMOUS = "anonymous"
_BARE_OWNER = re.compile("[0-9a-f]{32}")


@dataclass(frozen=True)
class Ownership:
    """What the data folder must know of a server's keys. It holds no key."""

    #: Each owner, and whether it has a key.
    owners: dict[str, bool]
    #: The owner of each key, by the key's fingerprint.
    keys: dict[str, str]
    #: For a key of an account, the owner that it would have as a bare key, and that account.
    heirs: dict[str, str]


def bare_owner(key: str) -> str:
    """Names a key without giving it away, and is the same on every server."""
    return hmac.new(key.encode(), b"owner", "sha256").hexdigest()[:32]


def name_of(owner: str) -> str:
    """As people and metrics see it."""
    return f"key-{owner[:8]}" if _BARE_OWNER.fullmatch(owner) else owner or _ANONYMOUS


def is_reserved(name: str) -> bool:
    return name == _ANONYMOUS or bool(_BARE_OWNER.fullmatch(name) or re.fullmatch("key-[0-9a-f]{8}", name))


def is_hashed(key: str) -> bool:
    return key.lower().startswith(HASH_PREFIX)


def sha256(text: str) -> bytes:
    return hashlib.sha256(text.encode(errors="replace")).digest()


def digest_of(key: str) -> bytes:
    """The SHA-256 of a key that the operator gave, either whole or as that hash."""
    return bytes.fromhex(key[len(HASH_PREFIX) :]) if is_hashed(key) else sha256(key)
