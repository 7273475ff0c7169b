"""Reads the file of `--config`: any flag of `tutti serve`, and accounts. No message quotes a key."""

import difflib
import os
import re
import stat
import tomllib
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple, get_args, get_type_hints

import typer

from tutti_server.gateway.access.accounts import digest_of, is_hashed, is_reserved, sha256
from tutti_server.gateway.settings import Account, Settings, StartError

_MOST_BYTES = 2**20


class Config(NamedTuple):
    #: By the flag's name in Python, as text that could have been typed after it.
    flags: dict[str, str | list[str]]
    accounts: tuple[Account, ...]


def read_config(path: Path, context: typer.Context) -> Config:
    """Each value is checked by the flag of that name in the context's command. Raises StartError."""
    try:
        table = _read_table(path)
        accounts = _accounts(table.pop("accounts", {}))
        known = {each.name: each for each in context.command.params if each.name and each.name != "config"}
        flags = {
            name: _flag_value(value, known[name], path.parent, context)
            for name, value in _by_name(table, known, "is not a flag of `tutti serve`").items()
        }
    except StartError as error:
        raise StartError(f"in {path}: {error}") from None
    return Config(flags, accounts)


def check_key(key: str, what: str, *, may_be_hashed: bool = True) -> str:
    """Raises StartError. `what` names the key."""
    if not key:
        raise StartError(f"{what} is empty; give a key, or leave it out")
    if not (key.isascii() and key.isprintable()):
        raise StartError(f"{what} holds a character that a header cannot carry; use ASCII")
    if not is_hashed(key):
        if re.search("[ ,]", key):
            raise StartError(f'{what} holds a space or a comma; write several keys as ["one", "two"]')
        return key
    if not may_be_hashed:
        raise StartError(f"{what} is a hash, which only an account can have; put it under [accounts.NAME]")
    if not re.fullmatch("sha256:[0-9a-f]{64}", key.lower()):
        raise StartError(f"{what} is not a valid hash; write sha256: and then only 64 hex digits")
    if digest_of(key) in (sha256(""), sha256("\n")):
        raise StartError(f"{what} is the hash of an empty key; hash the key itself")
    return key


def bare_keys(keys: Iterable[str], accounts: Iterable[Account]) -> tuple[str, ...]:
    """Those that no account has. A shell may export an account's key for its clients, and start a server."""
    taken = {digest_of(key) for account in accounts for key in account.keys}
    return tuple(key for key in keys if digest_of(key) not in taken)


def check_keys_differ(settings: Settings) -> None:
    """Raises StartError."""
    holders = dict.fromkeys(map(digest_of, settings.api_key), "")
    for account in settings.accounts:
        for key in account.keys:
            if (other := holders.setdefault(digest_of(key), account.name)) != account.name:
                raise StartError(f"the accounts {other} and {account.name} share a key; give each its own")
    if any(digest_of(key) in holders for key in settings.metrics_key):
        raise StartError("the metrics-key is also a caller's key; give it one of its own")


def _read_table(path: Path) -> dict[str, Any]:
    try:
        if not stat.S_ISREG(path.stat().st_mode):
            raise StartError("it is not a plain file, which the server needs so that it can read it again")
        with path.open("rb") as file:
            data = file.read(_MOST_BYTES + 1)
        if len(data) > _MOST_BYTES:
            raise StartError("the file is larger than 1 MiB; check the path")
        # A failed copy must not quietly start a server with no keys.
        if not (text := data.decode("utf-8-sig")).strip():
            raise StartError("the file is empty; fill it, or leave --config out")
        return tomllib.loads(text)
    except OSError as error:
        raise StartError(f"the file cannot be read: {error.strerror}") from None
    except UnicodeDecodeError:
        raise StartError("the file is not in UTF-8, as TOML must be; save it as UTF-8") from None
    except (ValueError, RecursionError) as error:
        way_out = "use plain spaces and straight quotes, and single ones around backslashes"
        raise StartError(f"the file is not valid TOML: {error}; {way_out}") from None


def _by_name(table: dict[str, Any], known: Iterable[str], fault: str) -> dict[str, Any]:
    """A name may have hyphens or underscores."""
    values = {}
    for written, value in table.items():
        name = written.replace("-", "_")
        if name not in known:
            close = difflib.get_close_matches(name.lower(), [*known, "accounts"], 1)
            hint = "".join(f"; did you mean {each}?" for each in close)
            raise StartError(f"{_quoted(written)} {fault}{hint}")
        if name in values:
            raise StartError(f"{name} is set twice; remove one")
        values[name] = value
    return values


def _quoted(name: str) -> str:
    """A key may have been put where a name belongs."""
    return "(hidden, as it may be a key)" if len(name) >= 16 and re.search("[0-9]", name) else repr(name)


def _flag_value(value: object, flag: Any, folder: Path, context: typer.Context) -> str | list[str]:
    if isinstance(value, list) and not flag.multiple:
        raise StartError(f"{flag.name} takes one value, and not a list")
    kind = get_type_hints(context.command.callback)[flag.name]
    texts = [_text(each, flag.name, kind, folder) for each in (value if isinstance(value, list) else [value])]
    result = texts if flag.multiple else texts[0]
    try:
        flag.process_value(context, result)
    except typer.BadParameter as error:
        raise StartError(f"{flag.name} is not valid: {error.message}") from None
    return result


def _text(value: object, name: str, kind: object, folder: Path) -> str:
    if not isinstance(value, str | int | float) or (isinstance(value, bool) and kind is not bool):
        raise StartError(f"{name} takes {'true or false' if kind is bool else 'a number or quoted text'}")
    if not (text := str(value).strip()):
        raise StartError(f"{name} is empty; give a value, or leave it out")
    if "\0" in text:
        raise StartError(f"{name} holds a NUL character; remove it")
    # The file means the same wherever the server is started.
    if Path in (kind, *get_args(kind)) or text.startswith(("./", "../")):
        if "\n" in text or "-----BEGIN" in text:
            raise StartError(f"{name} takes the path of a file, and not its contents")
        return str(folder / os.path.expanduser(text))
    return text


def _accounts(tables: object) -> tuple[Account, ...]:
    if not isinstance(tables, dict) or not all(isinstance(each, dict) for each in tables.values()):
        raise StartError("begin each account with a line such as [accounts.sales]")
    return tuple(_account(name, table) for name, table in tables.items())


def _account(name: str, table: dict[str, Any]) -> Account:
    if not re.fullmatch(r"\w([\w .@-]{0,62}\w)?", name) or is_reserved(name):
        fault = (
            "is reserved" if is_reserved(name) else "must be 1 to 64 letters and digits, or _ - . @ within"
        )
        raise StartError(f"the account's name {_quoted(name)} {fault}")
    fault = f"is not a setting of the account {name}, which takes keys and max_sessions (flags go above it)"
    values = _by_name(table, ("keys", "max_sessions"), fault)
    keys, most = values.get("keys"), values.get("max_sessions")
    keys = [keys] if isinstance(keys, str) else keys
    if not isinstance(keys, Sequence) or not all(isinstance(key, str) for key in keys):
        raise StartError(f'the account {name} needs keys = ["...", "..."]')
    if most is not None and not re.fullmatch("[1-9][0-9]{0,8}", str(most).strip()):
        raise StartError(f"max_sessions of the account {name} must be a whole number, 1 or more")
    checked = (check_key(key.strip(), f"key {at} of the account {name}") for at, key in enumerate(keys, 1))
    return Account(name, tuple(checked), most and int(most))
