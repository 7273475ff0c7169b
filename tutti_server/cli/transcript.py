"""Turns one source's events into its result, and into its line on the screen."""

import os
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Self

from tutti.events import Ack, Error, Event, Final, Partial, Relabel, TurnEnd, to_wire
from tutti.formats import Formatter, joined, json_line, plain
from tutti.jobs import NO_SPEECH
from tutti_server.cli.flags import OutputFormat
from tutti_server.cli.result_file import ResultFile
from tutti_server.cli.result_names import claim
from tutti_server.cli.screen import Screen, clock
from tutti_server.cli.targets import Target


class Transcript:
    """The result is `whole` if the block ends well and no segment has failed. Raises TuttiError."""

    def __init__(
        self,
        target: Target,
        screen: Screen,
        bytes_per_second: int,
        *,
        duration_s: float | None = None,
        channel_names: Sequence[str] = (),
        turns: bool = False,
        relabel: bool = False,
    ) -> None:
        """With `relabel`, nothing is written before the end, when the speakers are known."""
        self.whole, self.has_text, self.taken_s = True, False, 0.0
        self._target, self._screen, self._turns = target, screen, turns
        self._file: ResultFile | None = None
        as_json = target.format in (OutputFormat.JSON, OutputFormat.JSONL)
        self._formatter = None if as_json else Formatter(target.format, channel_names, join=True)
        self._unwritten = self._formatter.header if self._formatter else ""
        self._length = f" of {clock(duration_s)}" if duration_s else ""
        self._bytes_per_second = bytes_per_second
        self._partials: dict[tuple[int | None, int | None], str] = {}
        #: For each channel, the finals of a turn that has not ended.
        self._open_turns: dict[int | None, list[Final]] = defaultdict(list)
        #: For the JSON document, which is written last.
        self._events: list[Final | Error | TurnEnd] = []
        self._warnings: list[str] = []
        self._held: list[Event] | None = [] if relabel else None

    def __enter__(self) -> Self:
        self._update(at_once=True)
        return self

    def __exit__(self, exception: type[BaseException] | None, *_: object) -> None:
        del self._screen.lines[self]
        self._screen.draw()
        self.whole = self.whole and not exception
        if self.whole and not self.has_text:
            self._warnings.append(NO_SPEECH)
            self._screen.note(f"{self._target.name}: {NO_SPEECH}")
        if self.whole or self.has_text:
            self._write("".join(map(self._text_of, self._held or ())))
            self._write(self._rest(), last=True)
        if self._file and self.whole:
            self._file.finish()
        elif self._file and self._file.begun:
            self._screen.note(
                f"{self._target.name} is not finished; what there is of it is in {self._file.partial}"
            )

    def warn(self, warning: str | None) -> None:
        if warning:
            self._warnings.append(warning)
            self._screen.note(warning)

    def take(self, event: Event) -> None:
        match event:
            case Ack():
                self.taken_s = event.bytes / self._bytes_per_second
            case Partial():
                self._partials[event.channel, event.segment] = event.text
            case Final():
                self._partials.pop((event.channel, event.segment), None)
                self.has_text = self.has_text or bool(event.text)
                if event.no_text == "unrecognized":
                    span = f"from {event.start:.1f} s to {event.end:.1f} s"
                    self.warn(f"{self._target.name}: no words were recognized in the speech {span}")
                if self._turns and event.text:
                    self._open_turns[event.channel].append(event)
            case Error():
                self._partials.pop((event.channel, event.segment), None)
                self.whole = False
                self._screen.fail(f"{self._target.name}: {event.message}")
            case TurnEnd():
                self._open_turns.pop(event.channel, None)
        self._update(at_once=not isinstance(event, Ack))
        if self._held is None:
            self._write(self._text_of(event))
        elif isinstance(event, Relabel):
            self._held = list(map(event.apply, self._held))
        elif isinstance(event, Final | Error | TurnEnd):
            self._held.append(event)

    def _text_of(self, event: Event) -> str:
        return self._formatted(self._formatter, event) if self._formatter else self._as_json(event)

    def _formatted(self, formatter: Formatter, event: Event) -> str:
        match event:
            case Ack():
                starts = (finals[0].start for finals in self._open_turns.values())
                return formatter.flush(min([event.settled, *starts]))
            case Final() if not self._turns:
                return formatter.add(event)
            case TurnEnd():
                same = ("text", "start", "end", "words", "channel", "translation")
                fields = {name: getattr(event, name) for name in same}
                return formatter.add(Final(segment=event.turn, reason="", **fields))
        return ""

    def _as_json(self, event: Event) -> str:
        if not isinstance(event, Final | Error | TurnEnd):
            return ""
        if self._target.format is OutputFormat.JSON:
            self._events.append(event)
            return ""
        return json_line(({"file": self._target.label} if self._target.label else {}) | to_wire(event))

    def _rest(self) -> str:
        if self._formatter:
            finals = (final for finals in self._open_turns.values() for final in finals)
            return "".join(map(self._formatter.add, finals)) + self._formatter.flush()
        if self._target.format is OutputFormat.JSONL:
            return ""
        events = sorted(self._events, key=lambda event: event.start or 0)
        spoken = [event for event in events if isinstance(event, Final)]
        document = {
            "file": self._target.label or self._target.source,
            "complete": self.whole,
            "duration_s": round(self.taken_s, 3),
            "warnings": self._warnings,
            "text": joined(final.text for final in spoken),
            "segments": [to_wire(event) for event in events if not isinstance(event, TurnEnd)],
        }
        if translation := joined(final.translation or "" for final in spoken):
            document["translation"] = translation
        if self._turns:
            document["turns"] = [to_wire(event) for event in events if isinstance(event, TurnEnd)]
        return json_line(document)

    def _update(self, *, at_once: bool) -> None:
        status = f"{os.path.basename(self._target.name)} {clock(self.taken_s)}{self._length}"
        settled = [final.text for finals in self._open_turns.values() for final in finals]
        self._screen.lines[self] = status, plain(" ".join([*settled, *self._partials.values()]))
        self._screen.draw(at_once=at_once)

    def _write(self, text: str, *, last: bool = False) -> None:
        if not text and not last:
            return
        if self._target.label and self._formatter:
            text = "".join(f"{self._target.name}: {line}\n" for line in text.splitlines() if line)
        text, self._unwritten = self._unwritten + text, ""
        if self._target.path:
            self._file = self._file or self._open(self._target.path)
            self._file.write(text)
        else:
            self._screen.print(text)

    def _open(self, wanted: Path) -> ResultFile:
        """The name is chosen at the first write, since another command may have taken it by then."""
        path = claim(self._target.source, wanted)
        if path != wanted:
            self._screen.note(
                f"{self._target.name}: its result is {plain(str(path))}, as another file had its name"
            )
        return ResultFile(path)
