"""Writes "john dot smith at gmail dot com" as an address. Its numbers are in digits by now."""

import re

from tutti_server.text.rules.lexicon import words
from tutti_server.text.rules.reader import Reader, Rewrite

_MOST_WORDS = 40
SIGNS = {"dot": ".", "period": ".", "underscore": "_", "dash": "-", "hyphen": "-", "plus": "+"}
_ATOM = re.compile(r"[a-z0-9]+([-._+][a-z0-9]+)*")
_DOMAIN = re.compile(
    r"([a-z0-9-]+\.)+(com|org|net|edu|gov|mil|info|biz|io|ai|co|dev|app|me|us|uk|ca|au|nz|ie|in|de|fr|es|it|nl|eu)"
)
PROVIDERS = words("gmail googlemail yahoo hotmail outlook icloud aol protonmail proton")
_CUES = words("email e-mail mail address reach contact write send")
_MAILBOXES = words("info support sales help admin contact hello office billing")
#: "Find us at example.com" is no address.
_NOT_NAMES = words(
    "is was are be it it's that this me us you him her them we at to and or the my your our email e-mail mail"
    " address account look looking looked work works working online website site here there more out up in on"
    " available found now today of for with from sold bought buy shop shopping order ordered listed posted"
    " hosted located published live apply register visit free cheap cheaper sale all only also back over"
)


def email(reader: Reader, at: int) -> Rewrite | None:
    key = reader[at].key
    if "@" in key:
        name, _, host = key.partition("@")
        end = at + 1
        domain = _domain(reader, end, host) if _ATOM.fullmatch(name) else None
        return reader.merge(at, domain[0], f"{name}@{domain[1]}") if domain else None
    if key in _NOT_NAMES or key in SIGNS or not _ATOM.fullmatch(key):
        return None
    previous = reader.previous(at)
    end, name = _name(reader, at, is_announced=previous == "is" and _has_cue(reader, at))
    if reader[end - 1].closing not in ("", ",") or reader[end].key not in ("at", "@"):
        return None
    host = reader.joined(end + 1)
    domain = _domain(reader, end + 2, host) if host and host not in _NOT_NAMES else None
    if domain is None:
        return None
    is_likely = not name.isalpha() or end > at + 1 or name in _MAILBOXES or not reader[at - 1].key
    if (
        is_likely
        or previous in ("is", "it's")
        or domain[1].split(".")[0] in PROVIDERS
        or _has_cue(reader, at)
    ):
        return reader.merge(at, domain[0], f"{name}@{domain[1]}")
    return None


def _has_cue(reader: Reader, at: int) -> bool:
    return any(reader[near].key in _CUES for near in range(at - 5, at))


def _name(reader: Reader, at: int, is_announced: bool) -> tuple[int, str]:
    """What stands before the "at". Whole words run together only after "my address is"."""
    name, end = _spelled(reader[at].key), at + 1
    while end < at + _MOST_WORDS:
        last = reader[end - 1]
        if last.closing and not (len(last.key) == 1 and last.closing in (",", ".")):
            break
        key = reader[end].key
        if key in SIGNS and _ATOM.fullmatch(after := reader.joined(end + 1)):
            name, end = name + SIGNS[key] + _spelled(after), end + 2
            continue
        is_initial = len(last.key) == 1 and last.key not in "ai" and not last.closing
        runs_on = _spelled(key).isdigit() or is_initial or len(last.key) == len(key) == 1 or is_announced
        if key in _NOT_NAMES or not _ATOM.fullmatch(key) or not runs_on:
            break
        name, end = name + _spelled(key), end + 1
    return end, name


def _domain(reader: Reader, at: int, host: str) -> tuple[int, str] | None:
    """The longest domain that begins with `host` and goes on at `at`."""
    found = None
    for _ in range(_MOST_WORDS):
        if _DOMAIN.fullmatch(host):
            found = at, host
        key = reader.joined(at)
        if key in ("dot", "dash", "hyphen") and (after := reader.joined(at + 1)):
            host, at = host + SIGNS[key] + after, at + 2
        elif key and "." not in host and key not in _NOT_NAMES and len(reader[at - 1].key) == 1:
            host, at = host + key, at + 1
        else:
            break
    return found


def _spelled(key: str) -> str:
    """Models write spelled letters as "J-O-H-N". In an address, "one" is no pronoun."""
    if key == "one":
        return "1"
    return key.replace("-", "") if re.fullmatch(r"\w(-\w){2,}", key) else key
