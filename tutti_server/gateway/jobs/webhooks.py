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
from tutti_server.gateway.access.hosts import direct_transport, failure_of, listed_host, request_to
from tutti_server.gateway.access.refusal import Refusal
from tutti_server.gateway.jobs.deliveries import SECRET_PREFIX, Attempt, Webhook
from tutti_server.gateway.jobs.store import Store
from tutti_server.gateway.jobs.store_thread import StoreThread, pages_by_time
from tutti_server.gateway.settings import Settings

log = logging.getLogger(__name__)

#: By dialect: its body, from the job, the job's events in the order of time, and the webhook's context.
Bodies = Mapping[str, Callable[[Job, list[Final | Error], dict[str, Any]], dict[str, Any]]]


def allowed_webhook(url: str, hosts: Sequence[str]) -> Webhook:
    """Raises Refusal."""
    return Webhook(url.strip(), listed_host(url.strip(), hosts, "webhook"))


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
        return direct_transport()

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
            error = failure_of(fault)
        except Exception:
            log.exception("webhook failed", extra={"job": attempt.job})
            error = "a fault in the server; its log has details"
        if status and not httpx.codes.is_success(status):
            error = failure_of(status)
        facts = {"job": attempt.job, "attempt": attempt.number, "status": status}
        log.info("webhook not delivered" if error else "webhook delivered", extra=facts)
        await self._thread.retry(
            self._store.deliveries.record, attempt, error, may_retry=status != HTTPStatus.GONE
        )

    async def _post(self, attempt: Attempt) -> int:
        """The answer's status. Its body is not read."""
        # The list may have changed since the job was taken.
        url = allowed_webhook(attempt.webhook.url, self._hosts).url
        body = await self._body(attempt)
        secret = await self._thread.call(self._store.deliveries.secret_for, attempt)
        headers = {"Content-Type": "application/json"} | _signed(secret, attempt.job, body)
        request = request_to("POST", url, headers, body)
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
