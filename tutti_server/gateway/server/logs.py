"""Logs on stderr: lines to read on a terminal, and otherwise one JSON object a line."""

import json
import logging
import traceback
from datetime import UTC, datetime
from typing import Any

_STANDARD = {*vars(logging.makeLogRecord({})), "message", "color_message"}


class JsonFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        line = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "event": record.getMessage().strip(),
        }
        return json.dumps(line | _fields(record), default=str)


class TerminalFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        fields = _fields(record)
        places = fields.pop("at", [])
        level = f"{record.levelname.lower()}: " if record.levelno > logging.INFO else ""
        head = f"{self.formatTime(record, '%H:%M:%S')} {level}{record.getMessage().strip()}"
        line = "  ".join([head, *(f"{name}={value}" for name, value in fields.items())])
        # Nothing that is logged may move the cursor, or pass for a line of its own.
        line = "".join(each if each.isprintable() else ascii(each)[1:-1] for each in line)
        return "\n    at ".join([line, *places])


def _fields(record: logging.LogRecord) -> dict[str, Any]:
    # Ray adds a private attribute to every record.
    extra = (name for name in vars(record) if name not in _STANDARD and not name.startswith("_"))
    fields = {name: each for name in extra if (each := getattr(record, name)) is not None}
    if record.exc_info and record.exc_info[0]:
        # An exception's own text can quote what a client sent, so only its type and place are kept.
        frames = traceback.extract_tb(record.exc_info[2])
        fields["exception"] = record.exc_info[0].__name__
        fields["at"] = [f"{frame.filename}:{frame.lineno} {frame.name}" for frame in frames]
    return fields


def configure_logs() -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(TerminalFormatter() if handler.stream.isatty() else JsonFormatter())
    # Libraries stay at WARNING: below it they log URLs, which hold hints and resume tokens.
    logging.basicConfig(level=logging.WARNING, handlers=[handler])
    logging.getLogger("tutti_server").setLevel(logging.INFO)
    logging.captureWarnings(True)
