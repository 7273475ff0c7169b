"""Decides who may use a route. A route is guarded unless it is named here."""

import ipaddress
import math
import time
from collections import Counter
from collections.abc import Callable, Iterator

from starlette.requests import HTTPConnection
from starlette.responses import Response
from starlette.types import ASGIApp, Receive, Scope, Send

from tutti.errors import OptionError
from tutti_server.gateway.access.accounts import OPERATOR
from tutti_server.gateway.access.keys import Caller, Keys
from tutti_server.gateway.access.refusal import Refusal, log_refusal

#: No one on the internet can own a name that ends in one of these.
_PRIVATE_SUFFIXES = (".localhost", ".local", ".internal", ".svc")
#: OpenAI's browser clients offer their key as a subprotocol that begins with this.
_OPENAI_KEY = "openai-insecure-api-key."


class Guard:
    """Puts the `Caller` in the connection's state, and answers when a route raises Refusal or OptionError."""

    def __init__(
        self,
        app: ASGIApp,
        keys: Keys,
        origins: tuple[str, ...],
        refusals: Counter[str],
        respond: Callable[[str, Refusal], Response],
    ) -> None:
        """`respond` gives a refusal the shape that a path's clients read."""
        self._app, self._keys, self._refusals, self._respond = app, keys, refusals, respond
        self._origins = {origin.lower().rstrip("/") for origin in origins}
        self._hosts = {_host_name(origin.partition("://")[2]) for origin in self._origins}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            await self._app(scope, receive, send)
            return
        connection = HTTPConnection(scope)
        try:
            if not _is_public(connection):
                connection.state.caller = (
                    self._identify(connection) if self._keys else self._trust(connection)
                )
                note_authorized(connection)
            await self._app(scope, receive, send)
        except (Refusal, OptionError) as error:
            refusal = (
                error if isinstance(error, Refusal) else Refusal(400, "bad_option", str(error), error.option)
            )
            self._refusals[refusal.code] += 1
            log_refusal(connection, refusal.code, refusal.message, refusal.option)
            await self._respond(_path_of(connection), refusal)(scope, receive, send)

    def _identify(self, connection: HTTPConnection) -> Caller:
        secret = next(_secrets(connection), None)
        if secret is None:
            raise Refusal(
                401, "unauthorized", "this server needs an API key; send `Authorization: Bearer KEY`"
            )
        caller = self._keys.identify(secret, time.time())
        if not caller:
            raise Refusal(401, "unauthorized", "the API key is wrong, or the token has expired")
        if caller.streams_only and connection.scope["type"] != "websocket":
            raise Refusal(
                403, "forbidden", "this token can only open streams; use the key, or a token with no scope"
            )
        if caller.owner == OPERATOR and _path_of(connection) not in ("/metrics", "/v1/status"):
            raise Refusal(
                403, "forbidden", "this key can only read /metrics and /v1/status; use an account's"
            )
        return caller

    def _trust(self, connection: HTTPConnection) -> Caller:
        """With no keys, only a foreign web page can be told apart: by its Origin, or its rebound name."""
        host = connection.headers.get("host", "").lower()
        origin = connection.headers.get("origin", "").lower()
        if not _is_private(_host_name(host)) and _host_name(host) not in self._hosts:
            way_out = "start it with --api-key, or with --allow-origin for that name"
            raise Refusal(
                403, "forbidden", f"a server without keys does not answer to a public name; {way_out}"
            )
        if origin and origin.partition("://")[2] != host and origin not in self._origins:
            way_out = "start it with --api-key, or with --allow-origin for that page"
            raise Refusal(
                403, "forbidden", f"a server without keys does not serve other sites' pages; {way_out}"
            )
        return Caller("")


def note_authorized(connection: HTTPConnection) -> None:
    """From here on the caller's limits bound the connection, and `connections_pending` does not."""
    connection.state.on_authorized()


def subprotocol_of(connection: HTTPConnection) -> str | None:
    """The subprotocol to accept: a browser that offers some drops the connection unless one is."""
    offered = connection.scope.get("subprotocols", ())
    return next((name for name in offered if name in ("bearer", "token", "realtime")), None)


def grant_token(request: HTTPConnection, ttl_s: int, *, streams_only: bool = False) -> str:
    """A short-lived token that stands in for the caller's key. Raises Refusal."""
    caller: Caller = request.state.caller
    if not caller.key:
        raise Refusal(
            400, "no_keys", "this server has no keys, so it needs no token; start it with --api-key"
        )
    if caller.by_token:
        raise Refusal(403, "forbidden", "a token cannot make tokens; use the key")
    return caller.token(math.ceil(time.time()) + ttl_s, streams_only)


def _secrets(connection: HTTPConnection) -> Iterator[str]:
    scheme, _, secret = connection.headers.get("authorization", "").partition(" ")
    if scheme.lower() in ("bearer", "token"):
        yield secret.strip()
    offered = connection.scope.get("subprotocols", ())
    yield from (name.removeprefix(_OPENAI_KEY) for name in offered if name.startswith(_OPENAI_KEY))
    if (name := subprotocol_of(connection)) in ("bearer", "token"):
        yield from offered[offered.index(name) + 1 :]


def _path_of(connection: HTTPConnection) -> str:
    return str(connection.scope["path"]).removeprefix(connection.scope.get("root_path", ""))


def _is_public(connection: HTTPConnection) -> bool:
    path = _path_of(connection)
    if connection.scope["type"] == "websocket":
        # A resume token is its own proof, and outlives the short-lived token that opened the session.
        return path == "/v1/stream" and "resume" in connection.query_params
    return path in ("/", "/healthz", "/readyz") or path.startswith("/static/")


def _host_name(host: str) -> str:
    return host[1:].partition("]")[0] if host.startswith("[") else host.partition(":")[0]


def _is_private(name: str) -> bool:
    try:
        ipaddress.ip_address(name)
    except ValueError:
        return "." not in name or name.endswith(_PRIVATE_SUFFIXES)
    return True
