"""A refusal in the shape that each protocol's clients read."""

import uuid

from starlette.requests import HTTPConnection
from starlette.responses import JSONResponse

from tutti.events import Error
from tutti_server.gateway.access.refusal import Refusal, log_refusal

_DEEPGRAM_PATHS = ("/v1/listen", "/v2/listen", "/v1/auth/")
_OPENAI_PATHS = ("/v1/audio/", "/v1/models", "/v1/realtime")
#: What the client can mend. Any other code is the server's own trouble.
_CLIENT_FAULTS = (
    "bad_option",
    "bad_message",
    "bad_audio",
    "after_end",
    "limit",
    "idle",
    "unsupported_language",
)
_HEADER_CHARS = 1000


def refusal_response(path: str, refusal: Refusal) -> JSONResponse:
    if path.startswith(_DEEPGRAM_PATHS):
        request_id = str(uuid.uuid4())
        body = {"err_code": refusal.code.upper(), "err_msg": refusal.message, "request_id": request_id}
        # Most WebSocket libraries show a refused handshake's headers, and not its body.
        headers = refusal.headers | {"dg-error": header_text(refusal.message), "dg-request-id": request_id}
        return JSONResponse(body, refusal.status, headers)
    if path.startswith(_OPENAI_PATHS):
        code = "invalid_api_key" if refusal.status == 401 else refusal.code
        error = openai_error(code, refusal.message, ours=refusal.status >= 500)
        return JSONResponse({"error": error}, refusal.status, refusal.headers)
    return refusal.response()


def header_text(message: str) -> str:
    """A message may quote a client or a file, and a header holds one short line of ASCII."""
    return message.encode("unicode_escape").decode()[:_HEADER_CHARS].strip()


def note_refusal(connection: HTTPConnection, refusal: Refusal) -> None:
    """Count and log a refusal that is answered on an open WebSocket, where the guard does not see it."""
    connection.app.state.service.stats.count_error(refusal.code)
    log_refusal(connection, refusal.code, refusal.message, refusal.option)


def asks_for_reconnect(error: Error) -> bool:
    """Such an error is told by the close alone: frameworks retry a close, and give up on an error event."""
    return error.fatal and (error.code == "idle" or error.code not in _CLIENT_FAULTS)


def openai_error(code: str, message: str, *, ours: bool | None = None) -> dict[str, str | None]:
    """`ours` says that the server is at fault; by default the code of an error event tells."""
    if ours is None:
        ours = code not in _CLIENT_FAULTS
    kind = "server_error" if ours else "invalid_request_error"
    return {"type": kind, "code": code, "message": message, "param": None}
