"""What the client commands show: results on stdout or in files, and live text on stderr."""

import asyncio
import logging
import os
import sys
import time
from collections import Counter
from collections.abc import Coroutine, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any, Self

import typer
from rich.cells import cell_len
from rich.console import Console
from rich.live import Live
from rich.text import Text

from tutti.errors import OptionError, TuttiError
from tutti.events import Ack, Error, Event, Final, Partial, to_wire
from tutti.formats import Format, Formatter, json_line, plain

STDIN = "-"

_SUFFIXES = {Format.TEXT: ".txt", Format.JSONL: ".jsonl", Format.SRT: ".srt", Format.VTT: ".vtt"}
_REDRAW_S = 0.1
_MOST_LINES = 16
# A shell reports a command that a signal ended as 128 plus the signal's number.
_INTERRUPTED = 130
_PIPE_CLOSED = 141


@dataclass(frozen=True)
class Target:
    """Where one source's results go: to `path`, or else to stdout, under `label` if it is shared."""

    source: str
    format: Format
    label: str | None = None
    path: Path | None = None


def plan(sources: Sequence[str], format: Format, folder: Path | None) -> list[Target]:
    """Raises OptionError where results would be mixed up or overwritten."""
    if sources.count(STDIN) > 1:
        raise OptionError("stdin can be read only once; give - once")
    if folder:
        _check_folder(folder)
        sources = list({os.path.abspath(source): source for source in sources}.values())
        paths = _paths(sources, _SUFFIXES[format], folder)
        return [Target(source, format, path=path) for source, path in zip(sources, paths, strict=True)]
    if len(sources) == 1:
        return [Target(sources[0], format)]
    if format in (Format.SRT, Format.VTT):
        raise OptionError("subtitles of several files cannot share stdout; add --output FOLDER")
    seen: Counter[str] = Counter()
    targets = []
    for source in sources:
        seen[source] += 1
        targets.append(Target(source, format, source if seen[source] == 1 else f"{source} ({seen[source]})"))
    return targets


def _check_folder(folder: Path) -> None:
    """The folder is made with the first result, but a wrong one is named before any work is done."""
    name = plain(str(folder))
    if not os.path.isdir(folder) and (os.path.exists(folder) or folder.suffix in _SUFFIXES.values()):
        raise OptionError(f"--output takes a folder; for one file, redirect stdout: > {name}")
    nearest = next(each for each in (folder, *folder.absolute().parents) if os.path.exists(each))
    if not (nearest.is_dir() and os.access(nearest, os.W_OK)):
        raise OptionError(f"cannot write to {name}; give --output a folder that you may write in")


def _paths(sources: Sequence[str], suffix: str, folder: Path) -> list[Path]:
    """Results keep the layout of their sources, and a source's own suffix where names would clash."""
    whole = {source: Path(os.path.abspath(source)) for source in sources if source != STDIN}
    root = os.path.commonpath([path.parent for path in whole.values()]) if whole else ""
    names = [str(whole[source].relative_to(root)) if source in whole else "stdin" for source in sources]
    stems = [os.path.splitext(name)[0] for name in names]
    counts = Counter(stem.casefold() for stem in stems + names)
    clashes = [counts[stem.casefold()] > 1 for stem in stems]
    return [
        folder / ((name if clash else stem) + suffix)
        for name, stem, clash in zip(names, stems, clashes, strict=True)
    ]


class Screen(logging.Handler):
    """Notices on stderr and, on a terminal, a passing line for each source below them."""

    def __init__(self) -> None:
        super().__init__()
        self.failed = False
        self.lines: dict[object, tuple[str, str]] = {}
        self._console = Console(stderr=True, force_terminal=sys.stderr.isatty())
        self._live = Live(
            console=self._console,
            auto_refresh=False,
            transient=True,
            redirect_stdout=False,
            redirect_stderr=False,
        )
        self._drawn_at = 0.0

    def run(self, work: Coroutine[Any, Any, None]) -> None:
        """Run a command's work, and end the command with its exit status."""
        log = logging.getLogger("tutti")
        log.setLevel(logging.INFO)
        log.addHandler(self)
        if self._console.is_interactive:
            self._live.start()
        try:
            asyncio.run(work)
        except KeyboardInterrupt:
            raise typer.Exit(_INTERRUPTED) from None
        except BrokenPipeError:
            raise typer.Exit(_PIPE_CLOSED) from None
        finally:
            self._live.stop()
            log.removeHandler(self)
        if self.failed:
            raise typer.Exit(1)

    def emit(self, record: logging.LogRecord) -> None:
        self.note(record.getMessage())

    def note(self, message: str) -> None:
        self._show(Text())
        print(f"tutti: {plain(message)}", file=sys.stderr, flush=True)
        self.draw()

    def fail(self, message: str) -> None:
        self.failed = True
        self.note(message)

    def print(self, text: str) -> None:
        """Results are UTF-8 whatever the locale, and unbuffered, so a closed pipe fails only here."""
        self._show(Text())
        data = text.encode()
        while data:
            data = data[os.write(1, data) :]
        self.draw()

    def draw(self, *, at_once: bool = True) -> None:
        if not self._live.is_started or (not at_once and time.monotonic() - self._drawn_at < _REDRAW_S):
            return
        self._drawn_at = time.monotonic()
        lines = []
        for status, heard in islice(self.lines.values(), _MOST_LINES):
            # The newest words matter, so a long line loses its start.
            room = self._console.width - cell_len(status) - 3
            while heard and cell_len(heard) > room:
                heard = heard[1:]
            lines.append(Text.assemble((status, "dim"), "  ", (heard, "italic")))
        self._show(Text("\n", no_wrap=True, overflow="ellipsis").join(lines))

    def _show(self, text: Text) -> None:
        if self._live.is_started:
            self._live.update(text, refresh=True)


class Transcript:
    """One source's events, as results and as a line on the screen."""

    def __init__(
        self, target: Target, screen: Screen, duration_s: float | None, bytes_per_second: int
    ) -> None:
        self._target, self._screen = target, screen
        self._name = "stdin" if target.source == STDIN else plain(target.label or target.source)
        self._formatter = Formatter(target.format)
        self._length = f" of {_clock(duration_s)}" if duration_s else ""
        self._bytes_per_second = bytes_per_second
        self._taken_s = 0.0
        self._partials: dict[tuple[int | None, int | None], str] = {}

    def __enter__(self) -> Self:
        self._write(self._formatter.header, mode="w")
        self._update(at_once=True)
        return self

    def __exit__(self, *exception: object) -> None:
        del self._screen.lines[self]
        if rest := self._formatter.flush():
            self._write(rest)
        self._screen.draw()

    def take(self, event: Event) -> None:
        results = ""
        match event:
            case Ack():
                self._taken_s = event.bytes / self._bytes_per_second
                results = self._formatter.flush(event.settled)
            case Partial():
                self._partials[event.channel, event.segment] = plain(event.text)
            case Final() | Error():
                self._partials.pop((event.channel, event.segment), None)
                if isinstance(event, Error):
                    self._screen.fail(f"{self._name}: {event.message}")
                if self._target.format is Format.JSONL:
                    label = {"file": self._target.label} if self._target.label else {}
                    results = json_line(label | to_wire(event))
                elif isinstance(event, Final):
                    results = self._formatter.add(event)
        self._update(at_once=not isinstance(event, Ack))
        if results:
            self._write(results)

    def _update(self, *, at_once: bool) -> None:
        status = f"{os.path.basename(self._name)} {_clock(self._taken_s)}{self._length}"
        self._screen.lines[self] = status, " ".join(self._partials.values())
        self._screen.draw(at_once=at_once)

    def _write(self, text: str, mode: str = "a") -> None:
        path = self._target.path
        if self._target.label and self._target.format is Format.TEXT:
            text = "".join(f"{self._name}: {line}\n" for line in text.splitlines())
        try:
            if path:
                path.parent.mkdir(parents=True, exist_ok=True)
                with path.open(mode, encoding="utf-8") as file:
                    file.write(text)
            else:
                self._screen.print(text)
        except BrokenPipeError:
            raise
        except OSError as error:
            raise TuttiError(f"cannot write to {path or 'stdout'}: {error.strerror}") from None


def _clock(seconds: float) -> str:
    return "{}:{:02}".format(*divmod(int(seconds), 60))
