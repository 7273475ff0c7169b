"""Writes a result so that an unfinished one never replaces, or passes for, a finished one."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from tutti.errors import TuttiError

PARTIAL_SUFFIX = ".partial"


class ResultFile:
    """Text goes to `partial`, which takes the result's name only with `finish`. Raises TuttiError."""

    def __init__(self, path: Path) -> None:
        self._name = path
        # A device or a pipe holds no earlier result, and must not be replaced by a file.
        self._is_special = os.path.exists(path) and not os.path.isfile(path)
        self._path = Path(os.path.realpath(path)) if os.path.islink(path) and not self._is_special else path
        self.partial = self._path if self._is_special else Path(f"{self._path}{PARTIAL_SUFFIX}")
        self.begun = False

    def write(self, text: str) -> None:
        with self._errors():
            self._path.parent.mkdir(parents=True, exist_ok=True)
            with self.partial.open("a" if self.begun else "w", encoding="utf-8", errors="replace") as file:
                if not self.begun and self._path.is_file():
                    shutil.copymode(self._path, self.partial)
                self.begun = True
                file.write(text)

    def finish(self) -> None:
        if self._is_special:
            return
        self.write("")
        with self._errors():
            with self.partial.open("ab") as file:
                os.fsync(file.fileno())
            self.partial.replace(self._path)

    @contextmanager
    def _errors(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise TuttiError(f"cannot write to {self._name}: {error.strerror}") from None
