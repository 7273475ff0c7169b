"""Reads a NeMo-style manifest: one JSON object a line."""

import json
import os
import random
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tutti.errors import OptionError

#: A longer manifest is checked whole, and sampled.
MOST_ROWS = 2000
LONGEST_LINE = 100_000
_LONGEST_TIME_S = 1e6
_EXAMPLE = '{"audio_filepath": "a.wav", "text": "what is said"}'


@dataclass(frozen=True)
class Row:
    #: The manifest and the line, for messages.
    place: str
    path: Path
    text: str
    speaker: str
    language: str
    offset_s: float | None
    duration_s: float | None


def read_manifest(path: Path, seed: int) -> list[Row]:
    """Every row, or a fair sample of MOST_ROWS. Raises OptionError, which names a bad row by its line."""
    rng = random.Random(seed)
    kept: list[Row] = []
    for index, row in enumerate(_rows(path)):
        if index < MOST_ROWS:
            kept.append(row)
        elif (slot := rng.randrange(index + 1)) < MOST_ROWS:
            kept[slot] = row
    if not any(row.text for row in kept):
        raise OptionError(f"{path} has no row with text; each line looks like {_EXAMPLE}")
    return kept


def _rows(path: Path) -> Iterator[Row]:
    try:
        with path.open(encoding="utf-8-sig") as file:
            for number, line in enumerate(iter(lambda: file.readline(LONGEST_LINE + 1), ""), 1):
                place = f"{path}, line {number}"
                if len(line) > LONGEST_LINE:
                    raise OptionError(f"{place}: over {LONGEST_LINE} characters; write one short row a line")
                if line.strip():
                    yield _row(_object(line, place), place, path.parent)
    except UnicodeDecodeError:
        raise OptionError(f"{path} is not UTF-8 text; give a manifest saved as UTF-8 JSON Lines") from None
    except OSError as error:
        raise OptionError(f"{path}: {error.strerror}; give the path of a manifest file") from None


def _object(line: str, place: str) -> dict[str, Any]:
    try:
        fields = json.loads(line.strip())
    except (ValueError, RecursionError) as error:
        why = f"{error.msg}, column {error.colno}" if isinstance(error, json.JSONDecodeError) else "too large"
        raise OptionError(f"{place}: not JSON ({why}); write one object a line, like {_EXAMPLE}") from None
    if not isinstance(fields, dict):
        raise OptionError(f"{place}: not an object; write one object a line, like {_EXAMPLE}")
    return fields


def _row(fields: dict[str, Any], place: str, folder: Path) -> Row:
    for name in ("audio_filepath", "text"):
        if not isinstance(fields.get(name), str):
            raise OptionError(f'{place}: "{name}" is missing or is not a string; a row looks like {_EXAMPLE}')
    path = folder / os.path.expanduser(fields["audio_filepath"])
    if not os.path.isfile(path):
        raise OptionError(f"{place}: no file {str(path)!r}; a relative path starts at the manifest's folder")
    speaker = fields.get("speaker")
    language = str(fields.get("language") or fields.get("lang") or "en")
    code = _prefix(language.strip().lower())
    if not re.fullmatch("[a-z]{2,3}", code):
        raise OptionError(f'{place}: "language" is {language!r:.40}; give a code, such as en or fr-CA')
    return Row(
        place,
        path,
        " ".join(fields["text"].split()),
        _prefix(path.stem) if speaker in (None, "") else str(speaker),
        "en" if code == "eng" else code,
        _seconds(fields, "offset", place),
        _seconds(fields, "duration", place) or None,
    )


def _prefix(name: str) -> str:
    return re.split("[-_]", name)[0]


def _seconds(fields: dict[str, Any], name: str, place: str) -> float | None:
    value = fields.get(name)
    if value in (None, ""):
        return None
    try:
        if 0 <= (seconds := float(str(value))) <= _LONGEST_TIME_S:
            return seconds
    except ValueError:
        pass
    raise OptionError(f'{place}: "{name}" is {value!r:.40}; give seconds, such as 1.5')
