"""Every limit, under the name that /v1/status and docs/operations.md give it."""

from dataclasses import asdict

from websockets.http11 import MAX_LINE_LENGTH

from tutti.audio.source import MOST_BLOCK_BYTES, MOST_PIPED_BYTES_WITHOUT_AUDIO, MOST_PIPED_PACKET_BYTES
from tutti_server.batcher.share import BURST, RATE
from tutti_server.gateway.access.live_files import most_live_files
from tutti_server.gateway.settings import (
    MOST_VALUES,
    TURN_CHARS,
    WEBHOOK_URL_CHARS,
    WYOMING_CONNECTIONS,
    WYOMING_JSON_BYTES,
    Settings,
)
from tutti_server.session.options import MAX_HINT_CHARS, MAX_HINTS, TABLE
from tutti_server.session.turns import LONGEST_TURN_S
from tutti_server.text.redaction.names import MOST_NAMES


def limits_of(settings: Settings, sessions: int, capacity: int) -> dict[str, float | None]:
    return asdict(settings.limits) | {
        "sessions": sessions,
        "sessions_per_key": settings.max_sessions_per_key,
        "live_rows_per_s": RATE,
        "live_rows_burst": BURST,
        "live_files": most_live_files(capacity),
        "hints": MAX_HINTS,
        "hint_chars": MAX_HINT_CHARS,
        "replacements": TABLE["replace"].most_values,
        "replacement_chars": TABLE["replace"].most_chars,
        "names_remembered": MOST_NAMES,
        "websocket_url_bytes": MAX_LINE_LENGTH,
        "json_values": MOST_VALUES,
        "turn_s": LONGEST_TURN_S,
        "turn_chars": TURN_CHARS,
        "container_block_bytes": MOST_BLOCK_BYTES,
        "container_packet_bytes": MOST_PIPED_PACKET_BYTES,
        "container_no_audio_bytes": MOST_PIPED_BYTES_WITHOUT_AUDIO,
        "webhook_url_chars": WEBHOOK_URL_CHARS,
        "wyoming_connections": WYOMING_CONNECTIONS,
        "wyoming_json_bytes": WYOMING_JSON_BYTES,
    }
