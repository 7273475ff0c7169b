"""Wyoming's framing: a line of JSON, then any more JSON and any payload whose lengths it gives."""

import asyncio
import json
from typing import Any, NamedTuple

from tutti_server.gateway.dialects.reading import parse_object
from tutti_server.gateway.settings import WYOMING_JSON_BYTES


class Frame(NamedTuple):
    type: str
    data: dict[str, Any]
    payload: bytes = b""

    def encode(self) -> bytes:
        data = json.dumps(self.data).encode()
        return json.dumps({"type": self.type, "data_length": len(data)}).encode() + b"\n" + data


async def read_frame(reader: asyncio.StreamReader, most_payload_bytes: int) -> Frame:
    """Raises ValueError, with words for the client, or EOFError."""
    try:
        header = parse_object(await reader.readuntil(), WYOMING_JSON_BYTES)
    except asyncio.LimitOverrunError:
        raise ValueError(f"an event's first line is longer than {WYOMING_JSON_BYTES} bytes") from None
    kind, data = header.get("type"), header.get("data") or {}
    if not isinstance(kind, str) or not isinstance(data, dict):
        raise ValueError("an event needs a `type`, and its `data` must be an object")
    data_bytes = _length(header, "data_length", WYOMING_JSON_BYTES)
    payload_bytes = _length(header, "payload_length", most_payload_bytes)
    if data_bytes:
        data |= parse_object(await reader.readexactly(data_bytes), WYOMING_JSON_BYTES)
    return Frame(kind, data, await reader.readexactly(payload_bytes))


def _length(header: dict[str, Any], name: str, most: int) -> int:
    length = header.get(name) or 0
    if not isinstance(length, int) or not 0 <= length <= most:
        raise ValueError(f"{name} must be a whole number from 0 to {most}")
    return length
