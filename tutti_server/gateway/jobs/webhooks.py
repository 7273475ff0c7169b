"""Posts each finished job to its webhook, signed as Standard Webhooks prescribes."""

import asyncio
import base64
import hmac
import json
import logging
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict
from datetime import UTC, datetime
from functools import cached_property
from http import HTTPStatus
from typing import Any

import httpx

from tutti.events import Error, Final
from tutti.jobs import Job
from tutti_server.gateway.access.refusal import Refusal
from tutti_server.gateway.jobs.deliveries import SECRET_PREFIX, Attempt, Webhook
from tutti_server.gateway.jobs.store import Store
from tutti_server.gateway.jobs.store_thread import StoreThread, pages_by_time
from tutti_server.gateway.settings import WEBHOOK_URL_CHARS, Settings

log = logging.getLogger(__name__)

#: By dialect: its body, from the job, the job's events in the order of time, and the webhook's context.
Bodies = Mapping[str, Callable[[Job, list[Final | Error], dict[str, Any]], dict[str, Any]]]

_PORTS = {"http": 80, "https": 443}


def allowed_webhook(url: str, hosts: Sequence[str]) -> Webhook:
    """Raises Refusal, whose message never quotes the URL."""
    url = url.strip()
    try:
        # The parser that sends it, so that the host checked is the host called.
        parsed = httpx.URL(url)
        name, port = parsed.raw_host.decode().lower(), parsed.port or _PORTS[parsed.scheme]
        if not name or parsed.scheme not in _PORTS or not 0 < port < 2**16 or len(url) > WEBHOOK_URL_CHARS:
            raise ValueError
        names = [f"[{name}]"] if ":" in name else [name, parsed.host]
    except (httpx.InvalidURL, KeyError, ValueError):
        way_out = f"write it as https://example.com/path, in at most {WEBHOOK_URL_CHARS} characters"
        raise Refusal(400, "bad_option", f"webhook is not a valid URL; {way_out}") from None
    if not any(each in hosts or f"{each}:{port}" in hosts for each in names):
        way_out = "its operator must list it with --webhook-host"
        raise Refusal(400, "bad_option", f"this server may not call that webhook's host; {way_out}")
    return Webhook(url, f"{names[0]}:{port}")


class WebhookSender:
    def __init__(
        self,
        thread: StoreThread,
        store: Store,
        settings: Settings,
        bodies: Bodies,
        wake: Callable[[], None],
    ) -> None:
        self._thread, self._store, self._bodies, self._wake = thread, store, bodies, wake
        self._hosts, self._limits = settings.webhook_host, settings.limits
        self._under_way: dict[asyncio.Task[None], Attempt] = {}

    @cached_property
    def _transport(self) -> httpx.AsyncHTTPTransport:
        """Unlike a client, it follows no redirect, takes no proxy from the environment, and logs no URL."""
        return httpx.AsyncHTTPTransport(limits=httpx.Limits(max_keepalive_connections=0))

    async def send_due(self) -> None:
        """Starts the attempts that are due, and waits for none. Raises Refusal."""
        while len(self._under_way) < self._limits.webhooks_at_once:
            attempt = await self._thread.call(self._store.deliveries.take_due, [*self._under_way.values()])
            if not attempt:
                return
            task = asyncio.create_task(self._attempt(attempt))
            self._under_way[task] = attempt
            task.add_done_callback(self._forget)

    async def stop(self) -> None:
        under_way = dict(self._under_way)
        for task in under_way:
            task.cancel()
        await asyncio.gather(*under_way, return_exceptions=True)
        with suppress(Refusal):
            for task, attempt in under_way.items():
                if task.cancelled():
                    await self._thread.call(self._store.deliveries.put_back, attempt)

    def _forget(self, task: asyncio.Task[None]) -> None:
        del self._under_way[task]
        self._wake()

    async def _attempt(self, attempt: Attempt) -> None:
        status = error = None
        try:
            status = await self._post(attempt)
        except Refusal as refusal:
            error = refusal.message
        except TimeoutError:
            error = f"no answer within {self._limits.webhook_timeout_s:g} s"
        except httpx.TransportError as fault:
            # Its text could quote the receiver's bytes.
            error = f"no answer ({type(fault).__name__}); check the host, the port and the certificate"
        except Exception:
            log.exception("webhook failed", extra={"job": attempt.job})
            error = "a fault in the server; its log has details"
        if status and not httpx.codes.is_success(status):
            error = f"HTTP {status}" + (
                "; redirects are not followed" if httpx.codes.is_redirect(status) else ""
            )
        facts = {"job": attempt.job, "attempt": attempt.number, "status": status}
        log.info("webhook not delivered" if error else "webhook delivered", extra=facts)
        await self._thread.retry(
            self._store.deliveries.record, attempt, error, may_retry=status != HTTPStatus.GONE
        )

    async def _post(self, attempt: Attempt) -> int:
        """The answer's status. Its body is not read."""
        # The list may have changed since the job was taken.
        url = httpx.URL(allowed_webhook(attempt.webhook.url, self._hosts).url)
        body = await self._body(attempt)
        secret = await self._thread.call(self._store.deliveries.secret_for, attempt)
        headers = {"Content-Type": "application/json", "User-Agent": "Tutti"} | _signed(
            secret, attempt.job, body
        )
        request = httpx.Request("POST", url, headers=headers, content=body)
        if url.userinfo:
            request = next(httpx.BasicAuth(url.username, url.password).auth_flow(request))
        async with asyncio.timeout(self._limits.webhook_timeout_s):
            response = await self._transport.handle_async_request(request)
            await response.aclose()
        return response.status_code

    async def _body(self, attempt: Attempt) -> bytes:
        job = await self._thread.call(self._store.get, attempt.job, attempt.owner)
        if not attempt.webhook.dialect:
            ended = datetime.fromtimestamp(job.finished_at or 0, UTC).isoformat(timespec="milliseconds")
            # Without the delivery's state, every attempt has the same body.
            data = {name: value for name, value in asdict(job).items() if name != "webhook"}
            return json.dumps({"type": f"job.{job.state}", "timestamp": ended, "data": data}).encode()
        body_of = self._bodies[attempt.webhook.dialect]
        pages = pages_by_time(self._thread, self._store, job.id, attempt.owner)
        segments = [segment async for page in pages for segment in page]

        def render() -> bytes:
            events = [segment.parse() for segment in segments]
            return json.dumps(body_of(job, events, attempt.webhook.context)).encode()

        return await asyncio.to_thread(render)


def _signed(secret: str, id: str, body: bytes) -> dict[str, str]:
    key, now = base64.b64decode(secret.removeprefix(SECRET_PREFIX)), str(int(time.time()))
    signature = base64.b64encode(hmac.digest(key, f"{id}.{now}.".encode() + body, "sha256")).decode()
    return {"webhook-id": id, "webhook-timestamp": now, "webhook-signature": f"v1,{signature}"}
