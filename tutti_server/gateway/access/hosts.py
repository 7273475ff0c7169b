"""Requests that a caller has the server make: only to hosts that the operator lists."""

from collections.abc import Sequence

import httpx

from tutti_server.gateway.access.refusal import Refusal
from tutti_server.gateway.settings import WEBHOOK_URL_CHARS

_PORTS = {"http": 80, "https": 443}


def listed_host(url: str, hosts: Sequence[str], option: str) -> str:
    """The HOST:PORT of an option's URL. Raises Refusal, whose message never quotes the URL."""
    try:
        # The parser that sends it, so that the host checked is the host called.
        parsed = httpx.URL(url)
        name, port = parsed.raw_host.decode().lower(), parsed.port or _PORTS[parsed.scheme]
        if not name or parsed.scheme not in _PORTS or not 0 < port < 2**16 or len(url) > WEBHOOK_URL_CHARS:
            raise ValueError
        names = [f"[{name}]"] if ":" in name else [name, parsed.host]
    except (httpx.InvalidURL, KeyError, ValueError):
        way_out = f"write it as https://example.com/path, in at most {WEBHOOK_URL_CHARS} characters"
        raise Refusal(400, "bad_option", f"{option} is not a valid URL; {way_out}", option) from None
    if not any(each in hosts or f"{each}:{port}" in hosts for each in names):
        way_out = f"its operator must list it with --{option}-host"
        raise Refusal(400, "bad_option", f"this server may not call that {option}'s host; {way_out}", option)
    return f"{names[0]}:{port}"


def direct_transport() -> httpx.AsyncHTTPTransport:
    """Unlike a client, it follows no redirect, takes no proxy from the environment, and logs no URL."""
    return httpx.AsyncHTTPTransport(limits=httpx.Limits(max_keepalive_connections=0))


def request_to(method: str, url: str, headers: dict[str, str], body: bytes | None = None) -> httpx.Request:
    """A user and a password in the URL become Basic authentication."""
    parsed = httpx.URL(url)
    request = httpx.Request(method, parsed, headers={"User-Agent": "Tutti"} | headers, content=body)
    if parsed.userinfo:
        return next(httpx.BasicAuth(parsed.username, parsed.password).auth_flow(request))
    return request


def failure_of(outcome: int | Exception) -> str:
    """Describes a status or a fault. The fault's own text could quote the other side's bytes."""
    if not isinstance(outcome, int):
        return f"no answer ({type(outcome).__name__}); check the host, the port and the certificate"
    return f"HTTP {outcome}" + ("; redirects are not followed" if httpx.codes.is_redirect(outcome) else "")
