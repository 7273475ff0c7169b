"""Serves a user's own class, named as `package.module:Class`. docs/models.md states the public interface."""

import inspect
import math
import sys
import threading
import traceback
from collections.abc import Collection, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from importlib import import_module, invalidate_caches
from numbers import Real
from pathlib import Path
from types import ModuleType
from typing import Any

from tutti_server.batcher.records import Audio, ModelError, ModelInfo, Row, TimedWord, Transcript

_WORD_FIELDS = ("word", "start", "end", "confidence")


@dataclass(frozen=True, eq=False)
class OwnRow:
    """Public, unlike `Row`: a field can be added, but never changed."""

    audio: Audio
    language: str | None
    hints: tuple[str, ...]


class OwnModel:
    def __init__(self, name: str, device: str) -> None:
        self._instance = instance = _construct(name, _find_class(name), device)
        self._turn = nullcontext() if getattr(instance, "thread_safe", False) else threading.Lock()
        takes_hints = bool(getattr(instance, "takes_hints", False))
        self.info = ModelInfo(name, device, _languages(name, instance), takes_hints)

    def transcribe(self, rows: Sequence[Row]) -> list[Transcript]:
        # Copies, as a row's audio may be a view of what later segments will hear.
        given = [OwnRow(row.audio.copy(), row.language, row.hints) for row in rows]
        with self._turn:
            results = self._instance.transcribe(given)
        if not isinstance(results, list | tuple):
            raise TypeError(f"what transcribe returned is {_kind(results)}; return a list, a result per row")
        if len(results) != len(rows):
            raise ValueError(
                f"transcribe returned {len(results)} result(s) for {len(rows)} row(s); "
                "return one per row, in order, with '' for a row that holds no speech"
            )
        return [_transcript(result) for result in results]


def _find_class(name: str) -> type:
    module_name, _, class_name = name.partition(":")
    if module_name.endswith(".py") or not all(map(str.isidentifier, [*module_name.split("."), class_name])):
        raise ModelError(
            f"{name} is neither a folder nor a class; "
            "name the class MyModel in models/mine.py as models.mine:MyModel"
        )
    module = _import(module_name)
    found = getattr(module, class_name, None)
    if found is None:
        raise ModelError(f"{module!r} has no class {class_name}; {_way_out(module_name, module)}")
    if not isinstance(found, type):
        raise ModelError(f"{name} is {_kind(found)}; name the class itself")
    method = getattr(found, "transcribe", None)
    if not callable(method):
        raise ModelError(f"{name} has no method transcribe; add `def transcribe(self, rows)`")
    if inspect.iscoroutinefunction(method):
        raise ModelError(f"{name}.transcribe is async; make it a plain method, as it runs on its own thread")
    return found


def _import(module_name: str) -> ModuleType:
    folder = str(Path.cwd())
    if folder not in sys.path:
        # Last, so that a stray file there cannot stand in for Tutti's modules or its libraries.
        sys.path.append(folder)
    invalidate_caches()
    try:
        return import_module(module_name)
    except (Exception, SystemExit) as error:
        if isinstance(error, ModuleNotFoundError) and f"{module_name}.".startswith(f"{error.name}."):
            raise ModelError(
                f"there is no module {error.name} among the installed ones or in {folder}; "
                + (_name_clash(module_name) or "check the spelling, or start Tutti in the module's folder")
            ) from error
        raise ModelError(f"importing {module_name} raised {_described(error)}") from error


def _way_out(module_name: str, module: ModuleType) -> str:
    classes = [
        name for name, value in vars(module).items() if getattr(value, "__module__", "") == module_name
    ]
    known = f"it defines {', '.join(classes[:10])}" if classes else "check the spelling"
    return _name_clash(module_name) or known


def _name_clash(module_name: str) -> str | None:
    top = module_name.partition(".")[0]
    origin = getattr(sys.modules.get(top), "__file__", None)
    for local in (Path(f"{top}.py"), Path(top)):
        if origin and local.exists() and not Path(origin).resolve().is_relative_to(local.resolve()):
            return f"the installed module {top} comes before ./{local}, so rename yours"
    return None


def _construct(name: str, model_class: type, device: str) -> Any:
    try:
        wants_device = "device" in inspect.signature(model_class).parameters
        return model_class(device=device) if wants_device else model_class()
    except (Exception, SystemExit) as error:
        raise ModelError(f"the constructor of {name} raised {_described(error)}") from error


def _described(error: BaseException) -> str:
    frames = traceback.extract_tb(error.__traceback__)
    theirs = [frame for frame in frames if frame.filename != __file__ and "importlib" not in frame.filename]
    place = f" (line {theirs[0].lineno} of {theirs[0].filename})" if theirs else ""
    return f"{type(error).__name__}: {error}{place}"


def _languages(name: str, instance: object) -> frozenset[str]:
    codes = getattr(instance, "languages", ())
    is_list = isinstance(codes, Collection) and not isinstance(codes, str)
    # A session's `en-US` arrives as `en`, so any other form could never match.
    if not is_list or not all(isinstance(code, str) and code.isalpha() and code.islower() for code in codes):
        raise ModelError(f'{name}.languages is {codes!r}; list lower-case codes, such as ["en", "fr"]')
    return frozenset(codes)


def _transcript(result: object) -> Transcript:
    if isinstance(result, str):
        return Transcript(result.strip())
    if not isinstance(result, Mapping):
        raise TypeError(f"a result of transcribe is {_kind(result)}; return a str, or a dict with 'text'")
    text, words = result.get("text"), result.get("words", ())
    if not isinstance(text, str):
        raise TypeError(f"a result's 'text' is {_kind(text) if 'text' in result else 'missing'}; give a str")
    if not isinstance(words, list | tuple):
        raise TypeError(f"a result's 'words' is {_kind(words)}; give a list of dicts, or leave it out")
    return Transcript(text.strip(), tuple(map(_word, words)))


def _word(word: object) -> TimedWord:
    if not isinstance(word, Mapping):
        raise TypeError(f"a word is {_kind(word)}; give a dict with {', '.join(_WORD_FIELDS)}")
    for field in _WORD_FIELDS:
        wanted, named = (str, "a str") if field == "word" else (Real, "a number")
        if not isinstance(word.get(field), wanted):
            found = _kind(word[field]) if field in word else "missing"
            raise TypeError(f"a word's {field!r} is {found}; give {named}")
    start, end, confidence = (float(word[field]) for field in _WORD_FIELDS[1:])
    if not 0 <= start <= end < math.inf:
        raise ValueError(f"a word runs from {start:g} to {end:g}; give seconds from the start of its row")
    if not 0 <= confidence <= 1:
        raise ValueError(f"a word's 'confidence' is {confidence:g}; give a probability from 0 to 1")
    return TimedWord(word["word"].strip(), start, end, confidence)


def _kind(value: object) -> str:
    """Never the value itself, which may be a transcript, and would reach the log."""
    return "None" if value is None else f"of type {type(value).__name__}"
