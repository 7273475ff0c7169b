"""Requests to one of a server's HTTP routes, with each way that they can fail as a typed error."""

import json
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import TYPE_CHECKING, Any

from tutti.connection import Server
from tutti.errors import AudioError, AuthError, BusyError, OptionError, TuttiError, UnreachableError
from tutti.formats import plain

if TYPE_CHECKING:
    import httpx

_TIMEOUT_S = 60
_ERRORS: dict[str, type[TuttiError]] = {
    "bad_option": OptionError,
    "bad_audio": AudioError,
    "fetch_failed": AudioError,
    "too_long": AudioError,
    "too_large": AudioError,
}


class HttpRoute(Server):
    def __init__(
        self, url: str, api_key: str | None, route: str, fault: type[TuttiError] = TuttiError
    ) -> None:
        """`fault` is raised for a refusal that has no error of its own."""
        super().__init__(url, api_key)
        self._route, self._fault = route, fault

    @property
    def http(self) -> str:
        return self.url.replace("ws", "http", 1)

    @asynccontextmanager
    async def request(
        self, method: str, path: str, params: dict[str, Any] | None = None, **more: Any
    ) -> AsyncIterator["httpx.Response"]:
        # It is slow to import, and a caller that only streams does not need it.
        import httpx

        query = {name: value for name, value in (params or {}).items() if value is not None}
        try:
            async with (
                httpx.AsyncClient(
                    headers={"Authorization": f"Bearer {self._key}"} if self._key else None,
                    # A transport of its own keeps it from the environment's proxies.
                    transport=httpx.AsyncHTTPTransport() if self._is_local else None,
                    timeout=_TIMEOUT_S,
                ) as client,
                client.stream(method, f"{self.http}{self._route}{path}", params=query, **more) as response,
            ):
                if not response.is_success:
                    await response.aread()
                    raise self._error(response)
                yield response
        except httpx.HTTPError as error:
            cause = plain(str(error)) or type(error).__name__
            raise UnreachableError(
                f"no Tutti server answers at {self.http}: {cause}; check the URL"
            ) from None

    async def events(self, response: "httpx.Response") -> AsyncIterator[tuple[str | None, dict[str, Any]]]:
        id, rest = None, b""
        async for data in response.aiter_bytes():
            # Not by aiter_lines, which would also give the half line that a dropped connection leaves.
            *lines, rest = (rest + data).split(b"\n")
            for line in lines:
                name, _, value = line.decode(errors="replace").partition(": ")
                if name == "id":
                    id = value
                elif name == "data":
                    yield id, self.json(value)

    def json(self, text: str) -> dict[str, Any]:
        try:
            return dict(json.loads(text))
        except (ValueError, TypeError):
            raise UnreachableError(f"{self.http} does not speak Tutti's protocol; check the URL") from None

    def _error(self, response: "httpx.Response") -> TuttiError:
        status = response.status_code
        try:
            body = response.json()
            code, message = str(body["code"]), plain(body["message"])
        except (ValueError, TypeError, KeyError):
            if status == 413:
                return AudioError(f"a proxy before {self.http} refuses a file this large; raise its limit")
            return UnreachableError(f"no Tutti server answers at {self.http}: HTTP {status}; check the URL")
        if status in (401, 403):
            return AuthError(f"{self.http}: {message}", code)
        if status == 503:
            wait = response.headers.get("Retry-After", "")
            return BusyError(message, code, float(wait) if wait.isdecimal() else None)
        is_edit = response.request.method == "PATCH" and code == "too_large"
        return (OptionError if is_edit else _ERRORS.get(code, self._fault))(message, code)
