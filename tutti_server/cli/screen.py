"""What the client commands show: results on stdout, and notices and live text on stderr."""

import asyncio
import logging
import os
import sys
import time
from collections.abc import Coroutine
from itertools import islice
from typing import Any

import typer
from rich.cells import cell_len
from rich.console import Console
from rich.live import Live
from rich.text import Text

from tutti.errors import TuttiError
from tutti.formats import plain

_REDRAW_S = 0.1
_MOST_LINES = 16
# A shell reports a command that a signal ended as 128 plus the signal's number.
_INTERRUPTED = 130
_PIPE_CLOSED = 141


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
        try:
            while data:
                data = data[os.write(1, data) :]
        except BrokenPipeError:
            raise
        except OSError as error:
            raise TuttiError(f"cannot write to stdout: {error.strerror}") from None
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


def clock(seconds: float) -> str:
    minutes, rest = divmod(int(seconds), 60)
    return f"{minutes // 60}:{minutes % 60:02}:{rest:02}" if minutes >= 60 else f"{minutes}:{rest:02}"
