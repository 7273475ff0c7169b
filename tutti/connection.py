"""Opens one WebSocket to a server, and turns each way that this can fail into a typed error."""

import asyncio
import ipaddress
import json
import os
import ssl
from collections.abc import Iterable, Mapping
from typing import Any
from urllib.parse import parse_qsl, urlencode, urlsplit

from websockets.asyncio.client import ClientConnection, connect
from websockets.exceptions import InvalidStatus, WebSocketException
from websockets.http11 import Response

from tutti.errors import (
    AudioError,
    AuthError,
    BusyError,
    OptionError,
    SessionError,
    TuttiError,
    UnreachableError,
)
from tutti.events import Error, Event, Ready, from_wire
from tutti.formats import plain

DEFAULT_URL = "ws://127.0.0.1:8000"

_ROUTE = "/v1/stream"
_SCHEMES = {"ws": "ws", "http": "ws", "wss": "wss", "https": "wss"}
_OPEN_TIMEOUT_S = 20
_PING_S = 10
_FATAL_ERRORS = {"bad_option": OptionError, "bad_audio": AudioError}

Wire = dict[str, Any]


class Server:
    """A server's address as a user types it, and the key to it. Raises OptionError."""

    def __init__(self, url: str, api_key: str | None) -> None:
        url = url.strip()
        try:
            parts = urlsplit(url if "://" in url else f"ws://{url}")
            bare = parts.port is None and "://" not in url
            host = (parts.hostname or "").encode("idna").decode()
            if parts.scheme not in _SCHEMES or not host or " " in host:
                raise ValueError
        except ValueError:
            raise OptionError(f"the URL is not valid; write it as {DEFAULT_URL}") from None
        if parts.username is not None:
            raise OptionError("the URL holds a user name or a password; give the server's key as the API key")
        prefix = parts.path.rstrip("/").removesuffix(_ROUTE).removesuffix("/v1")
        #: Safe to show: it has no query.
        self.url = f"{_SCHEMES[parts.scheme]}://{parts.netloc}{':8000' if bare else ''}{prefix}"
        self._options = parse_qsl(parts.query)
        self._is_local = _is_local(host)
        self._key = (os.environ.get("TUTTI_API_KEY", "") if api_key is None else api_key).strip()
        if not (self._key.isascii() and self._key.isprintable()):
            raise OptionError("the API key holds a character that no key has; copy it again")

    async def open(self, options: Mapping[str, object]) -> tuple[ClientConnection, Ready, Wire]:
        """Start a session. Raises TuttiError."""
        pairs = list(self._options)
        for name, value in options.items():
            values = value if isinstance(value, Iterable) and not isinstance(value, str) else [value]
            pairs += [(name, _spelled(each)) for each in values if each is not None]
        return await self._connect(pairs)

    async def resume(self, token: str, seq: int) -> tuple[ClientConnection, Ready, Wire]:
        return await self._connect([("resume", token), ("seq", str(seq))])

    def parse(self, message: str | bytes) -> tuple[Event | None, Wire]:
        """An event and its JSON. Raises TuttiError for a fatal error, and for what is no event."""
        try:
            wire = json.loads(message)
            event = from_wire(wire)
        except (ValueError, TypeError, KeyError, RecursionError):
            raise SessionError(f"{self.url} does not speak Tutti's protocol; check the URL") from None
        if isinstance(event, Error) and event.fatal:
            raise _FATAL_ERRORS.get(event.code, SessionError)(plain(event.message), event.code)
        return event, wire

    async def _connect(self, query: list[tuple[str, str]]) -> tuple[ClientConnection, Ready, Wire]:
        try:
            async with asyncio.timeout(_OPEN_TIMEOUT_S):
                socket = await _Connect(
                    f"{self.url}{_ROUTE}?{urlencode(query, errors='replace')}",
                    additional_headers={"Authorization": f"Bearer {self._key}"} if self._key else None,
                    proxy=None if self._is_local else True,
                    compression=None,
                    open_timeout=None,
                    ping_interval=_PING_S,
                    ping_timeout=_PING_S,
                    close_timeout=2,
                )
                try:
                    ready, wire = self.parse(await socket.recv())
                    if not isinstance(ready, Ready):
                        raise SessionError(f"{self.url} did not begin with `ready`; check the URL")
                except BaseException:
                    socket.transport.abort()
                    raise
                return socket, ready, wire
        except InvalidStatus as error:
            raise self._refusal(error.response) from None
        except (OSError, WebSocketException, ImportError) as error:
            raise UnreachableError(f"no Tutti server answers at {self.url}: {_why(error)}") from None

    def _refusal(self, response: Response) -> TuttiError:
        status = response.status_code
        try:
            body = json.loads(response.body)
            code, cause = str(body["code"]), plain(body["message"]).rstrip(".")
        except (ValueError, TypeError, KeyError):
            code, cause = None, f"HTTP {status} {plain(response.reason_phrase)}"
        if status == 401:
            fault = "does not accept this API key" if self._key else "needs an API key"
            return AuthError(f"{self.url} {fault}; give one with --api-key, api_key= or TUTTI_API_KEY", code)
        if status == 403 and code:
            return AuthError(f"{self.url} refused the connection: {cause}", code)
        if status in (429, 503):
            wait = "".join(response.headers.get_all("Retry-After")[:1])
            wait_s = float(wait) if wait.isdecimal() else None
            advice = "" if wait_s is None else f" (retry after {wait_s:g} s)"
            return BusyError(f"{self.url} cannot take a session now: {cause}{advice}", code, wait_s)
        if status in (414, 431):
            return OptionError(f"the options are too long for {self.url}; send fewer hints", code)
        for location in response.headers.get_all("Location"):
            cause += f", to {plain(location.partition('?')[0])}"
        return UnreachableError(f"no Tutti server answers at {self.url}: {cause}; check the URL", code)


class _Connect(connect):
    def process_redirect(self, exc: Exception) -> Exception:
        """The key and the audio go only where the user sent them."""
        return exc


def _why(error: Exception) -> str:
    if isinstance(error, ssl.SSLCertVerificationError):
        return f"its certificate is not trusted ({error.verify_message}); name your CA's in SSL_CERT_FILE"
    if isinstance(error, ssl.SSLError):
        return "it does not speak TLS; try ws:// in place of wss://"
    if isinstance(error, TimeoutError):
        return f"no reply in {_OPEN_TIMEOUT_S} s; check the URL"
    if isinstance(error, ConnectionRefusedError):
        return "the connection was refused; start one with `tutti serve`, or check the URL"
    return f"{plain(str(error)) or 'the connection was closed'}; check the URL, and whether it is ws:// or wss://"


def _is_local(host: str) -> bool:
    try:
        address = ipaddress.ip_address(host)
    except ValueError:
        return host.rstrip(".").rpartition(".")[2] == "localhost"
    return address.is_loopback or address.is_unspecified


def _spelled(value: object) -> str:
    return str(value).lower() if isinstance(value, bool) else str(value)
