"""Stored webhooks: which are due, and what came of each attempt. All calls block, on the store's thread."""

import base64
import json
import secrets
import sqlite3
import time
from collections import Counter
from dataclasses import dataclass, field
from typing import Any

from tutti_server.gateway.jobs.folder import Folder
from tutti_server.gateway.settings import Limits

#: The wait after each failed attempt but the last.
RETRY_S: tuple[float, ...] = (2, 10, 60, 300, 1800, 2 * 3600, 5 * 3600, 10 * 3600)
SECRET_PREFIX = "whsec_"


@dataclass(frozen=True)
class Webhook:
    #: It may hold a password or a token, so only `host` is ever shown.
    url: str = field(repr=False)
    host: str
    #: Whose body is posted, if not Tutti's own, and what that body needs to know of the request.
    dialect: str | None = None
    context: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Attempt:
    job: str
    owner: str
    #: From 1.
    number: int
    webhook: Webhook


class Deliveries:
    def __init__(self, folder: Folder, limits: Limits) -> None:
        self._limits, self._heir_of = limits, folder.heir_of
        self._run, self._transaction = folder.database.execute, folder.transaction

    def add(self, job: str, webhook: Webhook) -> None:
        self._run(
            "INSERT INTO webhooks (job, url, host, dialect, context) VALUES (?, ?, ?, ?, ?)",
            (job, webhook.url, webhook.host, webhook.dialect, json.dumps(webhook.context)),
        )

    def start(self, job: str) -> None:
        """Call it in the transaction that ends the job."""
        self._run("UPDATE webhooks SET state = 'pending', next_at = ? WHERE job = ?", (time.time(), job))

    def take_due(self, under_way: list[Attempt]) -> Attempt | None:
        """Until its time is up, no server takes the webhook again. After that, the attempt counts as lost."""
        now, counts = time.time(), Counter(each.owner + each.webhook.host for each in under_way)
        busy = [name for name, count in counts.items() if count >= self._limits.webhooks_per_host]
        row = self._run(
            "SELECT webhooks.*, owner FROM webhooks JOIN jobs ON id = job WHERE next_at <= ? "
            f"AND owner || host NOT IN ({','.join('?' * len(busy))}) ORDER BY next_at LIMIT 1",
            (now, *busy),
        ).fetchone()
        take = "UPDATE webhooks SET attempts = attempts + 1, next_at = ? WHERE job = ? AND next_at <= ?"
        lost_at = now + 2 * self._limits.webhook_timeout_s
        if not row or not self._run(take, (lost_at, row["job"], now)).rowcount:
            return None
        webhook = Webhook(row["url"], row["host"], row["dialect"], json.loads(row["context"]))
        return Attempt(row["job"], row["owner"], row["attempts"] + 1, webhook)

    def record(self, attempt: Attempt, error: str | None, *, may_retry: bool = True) -> None:
        if error and may_retry and attempt.number <= len(RETRY_S):
            change, value = "next_at = ?", time.time() + RETRY_S[attempt.number - 1]
            self._update(attempt, change, value, error)
        else:
            change = "url = NULL, secret = NULL, next_at = NULL, state = ?"
            self._update(attempt, change, "failed" if error else "delivered", error)

    def put_back(self, attempt: Attempt) -> None:
        """The server stops in mid-attempt, so the next one need not wait."""
        self._update(attempt, "next_at = ?", time.time(), "the server stopped before the answer")

    def secret_of(self, owner: str) -> str:
        """Each account has its own, so that one cannot sign for another."""
        owner, find = self._heir_of(owner), "SELECT secret FROM webhook_secrets WHERE owner = ?"
        if not self._run(find, (owner,)).fetchone():
            secret = SECRET_PREFIX + base64.b64encode(secrets.token_bytes(32)).decode()
            with self._transaction(durable=True):
                self._run("INSERT OR IGNORE INTO webhook_secrets VALUES (?, ?)", (owner, secret))
        return str(self._run(find, (owner,)).fetchone()[0])

    def secret_for(self, attempt: Attempt) -> str:
        """A job that changed hands keeps the secret that its receiver knows."""
        [kept] = self._run("SELECT max(secret) FROM webhooks WHERE job = ?", (attempt.job,)).fetchone()
        return kept or self.secret_of(attempt.owner)

    def state_of(self, job: str) -> dict[str, Any] | None:
        row: sqlite3.Row | None = self._run(
            "SELECT host, state, attempts, next_at, error FROM webhooks WHERE job = ?", (job,)
        ).fetchone()
        return dict(row) if row else None

    def _update(self, attempt: Attempt, change: str, value: object, error: str | None) -> None:
        self._run(
            f"UPDATE webhooks SET {change}, error = ? WHERE job = ? AND attempts = ? AND state = 'pending'",
            (value, error, attempt.job, attempt.number),
        )
