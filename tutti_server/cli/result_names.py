"""Records which file each result was made from, so that files of one name never share a result."""

import os
from itertools import count
from pathlib import Path

from tutti.errors import TuttiError
from tutti_server.cli.result_file import PARTIAL_SUFFIX

_RECORDS = ".tutti"


def result_of(source: str, wanted: Path) -> Path:
    """`wanted`, or a numbered name beside it if it holds another file's result."""
    identity, free = _identity(source, wanted.parent), []
    for number in count(1):
        path = wanted if number == 1 else wanted.with_stem(f"{wanted.stem} ({number})")
        recorded = _recorded(path)
        if recorded == identity:
            return path
        is_used = os.path.exists(path) or os.path.exists(f"{path}{PARTIAL_SUFFIX}")
        if not is_used or (recorded is None and number == 1):
            free.append(path)
            if recorded is None:
                break
    return free[0]


def claim(source: str, wanted: Path) -> Path:
    """The same, recorded as this file's. Raises TuttiError."""
    path = result_of(source, wanted)
    try:
        _record(path).parent.mkdir(parents=True, exist_ok=True)
        _record(path).write_bytes(_identity(source, path.parent))
    except OSError as error:
        raise TuttiError(f"cannot write to {path.parent}: {error.strerror}") from None
    return path


def _record(path: Path) -> Path:
    return path.parent / _RECORDS / f"{path.name}.source"


def _recorded(path: Path) -> bytes | None:
    try:
        return _record(path).read_bytes()
    except OSError:
        return None


def _identity(source: str, folder: Path) -> bytes:
    """A file's path from its result, which holds when both are moved together. A pipe has only its name."""
    if not os.path.isfile(source):
        return os.fsencode(source)
    path = os.path.realpath(source)
    try:
        return os.fsencode(os.path.relpath(path, os.path.realpath(folder)))
    except ValueError:
        # Windows has no path from one drive to another.
        return os.fsencode(path)
