"""A request that the server turns down before any work is done."""

import logging
import re
from collections.abc import Iterable

from starlette.requests import HTTPConnection
from starlette.responses import JSONResponse

from tutti_server.session.options import TABLE

log = logging.getLogger(__name__)

RETRY_AFTER_S = 2
#: How other protocols' clients turn an option off.
OFF = ("", "false", "0", "none")


class Refusal(Exception):
    def __init__(self, status: int, code: str, message: str, option: str | None = None) -> None:
        """`option` is the name of the option at fault. It is logged, and the message is not."""
        super().__init__(message)
        self.status, self.code, self.message, self.option = status, code, message, option

    @property
    def headers(self) -> dict[str, str]:
        extra = {401: {"WWW-Authenticate": "Bearer"}, 503: {"Retry-After": str(RETRY_AFTER_S)}}
        return extra.get(self.status, {})

    def response(self) -> JSONResponse:
        return JSONResponse({"code": self.code, "message": self.message}, self.status, self.headers)


def refuse_redact(pairs: Iterable[tuple[str, object]], way_out: str) -> None:
    """Raises Refusal if names that will be ignored ask for redaction, at any depth of JSON objects.

    Other protocols let a server ignore what it does not know, but that would show what was to be hidden.
    """
    waiting = list(pairs)
    while waiting:
        name, value = waiting.pop()
        is_off = value.lower() in OFF if isinstance(value, str) else not value
        if name.lower().startswith("redact") and not is_off:
            raise Refusal(400, "bad_option", f"redact cannot be honoured here; {way_out}", "redact")
        if isinstance(value, dict):
            waiting += value.items()


def log_refusal(connection: HTTPConnection, code: str, message: str, option: str | None = None) -> None:
    """Names the route and the option, and never a value. By default the option is the message's first."""
    if not option and code == "bad_option":
        names = {*connection.query_params, *TABLE}
        option = next((word for word in re.findall(r"\w+", message) if word in names), None)
    name = option if option and re.fullmatch(r"[a-z][a-z_.\[\]]{0,59}", option) else None
    log.info("refused", extra={"code": code, "route": _route_of(connection), "option": name})


def _route_of(connection: HTTPConnection) -> str | None:
    """As it is declared, since a path is the client's text. Before routing, only the path's first words."""
    if route := connection.scope.get("route"):
        return str(route.path)
    start = re.match(r"/(v[12]/[a-z]{1,12}|metrics)(?=/|$)", connection.scope["path"])
    return start[0] if start else None
