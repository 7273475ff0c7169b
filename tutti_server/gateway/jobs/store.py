"""Every read and change of stored jobs. All calls block, and belong to one thread."""

import json
import secrets
import sqlite3
import time
from collections import Counter
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from tutti.events import Error, Final, Relabel, from_wire, to_wire
from tutti.jobs import NO_SPEECH, Job, JobState
from tutti_server.gateway.access.refusal import Refusal
from tutti_server.gateway.access.shares import is_fair
from tutti_server.gateway.jobs.deliveries import Deliveries, Webhook
from tutti_server.gateway.jobs.edits import Edits, no_such_job
from tutti_server.gateway.jobs.folder import Folder
from tutti_server.gateway.jobs.owners import Owners
from tutti_server.gateway.jobs.search import Index
from tutti_server.gateway.jobs.usage import StoredUsage
from tutti_server.gateway.settings import Settings

#: A job that is still `uploading` holds its place and its space, and no caller sees it.
_OPEN = "state IN ('uploading', 'queued', 'running')"
_HAS_AUDIO = f"({_OPEN} OR keeps_audio)"
_MINE = "id = ? AND state IN ('queued', 'running') AND server = ?"
_WITH_POSITION = """
    SELECT *, CASE state WHEN 'queued' THEN (
        SELECT count(*) FROM jobs AS other
        WHERE other.state = 'queued' AND other.server = jobs.server AND other.number <= jobs.number
    ) END AS position FROM jobs WHERE owner = ? AND state != 'uploading'
"""
#: Begins the warning of a job that this server's models cannot run. A server that adopts the job clears it.
_WAITS = "the job waits for a restart with a --model that can run it"
_PAGE = 100


class Work(NamedTuple):
    id: str
    owner: str
    options: dict[str, Any]


class Segment(NamedTuple):
    number: int
    start_s: float
    #: The final, or the error that stands in for it, as JSON.
    event: str

    def parse(self) -> Final | Error:
        event = from_wire(json.loads(self.event))
        assert isinstance(event, Final | Error)
        return event


def _stored(event: Final | Error) -> str:
    return json.dumps(to_wire(event), separators=(",", ":"))


class Store:
    def __init__(self, path: Path, settings: Settings) -> None:
        self._folder, self._limits = Folder(path), settings.limits
        self._run, self._me = self._folder.database.execute, self._folder.server
        self._transaction = self._folder.transaction
        self.deliveries = Deliveries(self._folder, self._limits)
        self.edits = Edits(self._folder, self._check_space)
        self.index = Index(self._folder)
        self.usage = StoredUsage(self._folder)
        self.owners = Owners(self._folder, self.usage, several=settings.several_keys)
        #: Cancelled jobs, while a full disk keeps that from being recorded.
        self._cancelled: set[str] = set()

    def close(self) -> None:
        self._folder.close()

    def audio_of(self, id: str) -> Path:
        return self._folder.audio / id

    def copy_of(self, id: str, *, unfinished: bool = False) -> Path:
        """Where the job's audio is kept in a form that any browser plays."""
        return self._folder.audio / (f"{id}.{self._me}" if unfinished else f"{id}.mp3")

    # Uploads

    def reserve(self, owner: str, model: str) -> str:
        """Raises Refusal."""
        id, owner = secrets.token_hex(12), self._folder.heir_of(owner)
        with self._transaction():
            if (count := self._one(f"SELECT count(*) FROM jobs WHERE {_OPEN}")) >= self._limits.jobs_queued:
                raise Refusal(
                    503, "queue_full", f"the queue is full at {count} jobs; try again as they finish"
                )
            own = self._one(f"SELECT count(*) FROM jobs WHERE {_OPEN} AND owner = ?", owner)
            if not self._may_add(own, self._limits.jobs_queued - count):
                message = f"this account has its share of the queue, {own} jobs; try again as they finish"
                raise Refusal(503, "key_limit", message)
            self._run(
                "INSERT INTO jobs (id, owner, state, server, model, created_at) VALUES (?, ?, ?, ?, ?, ?)",
                (id, owner, "uploading", self._me, model, time.time()),
            )
        return id

    def claim_space(self, id: str, size: int, what: str = "the file") -> None:
        """For all of the job's audio. Raises Refusal."""
        claim = "UPDATE jobs SET audio_bytes = max(audio_bytes, ?) WHERE id = ?"
        with self._transaction():
            if not self._run(claim, (size, id)).rowcount:
                raise no_such_job()
            self._check_space(id, what)

    def enqueue(
        self,
        id: str,
        name: str | None,
        options: dict[str, Any],
        duration_s: float | None,
        webhook: Webhook | None,
    ) -> None:
        # The caller is about to be told that the job is safe. Finals need no such care: they can be redone.
        with self._transaction(durable=True):
            self._run(
                "UPDATE jobs SET state = 'queued', name = ?, options = ?, duration_s = ?, keeps_audio = ? "
                "WHERE id = ?",
                (name, json.dumps(options), duration_s, bool(options.get("keep_audio")), id),
            )
            if webhook:
                self.deliveries.add(id, webhook)

    # Callers

    def get(self, id: str, owner: str) -> Job:
        """Raises Refusal. Another account's job looks like none."""
        if row := self._run(f"{_WITH_POSITION} AND id = ?", (self._folder.heir_of(owner), id)).fetchone():
            return self._job_of(row)
        raise no_such_job()

    def page(
        self, owner: str, state: JobState | None, after: int, limit: int, search: str | None = None
    ) -> tuple[list[Job], int | None]:
        """Newest first, and the `after` of the next page. Before a `search`, let the index catch up."""
        with self._transaction("DEFERRED"):
            found = [json.dumps(self.index.find(owner, search))] if search else []
            among = "AND number IN (SELECT value FROM json_each(?))" if search else ""
            rows = self._run(
                f"{_WITH_POSITION} {among} AND state = coalesce(?, state) AND number < ? "
                "ORDER BY number DESC LIMIT ?",
                (owner, *found, state, after, limit + 1),
            ).fetchall()
            jobs = list(map(self._job_of, rows[:limit]))
            for at, job in enumerate(jobs if search else ()):
                matches, count = self.index.matches(job.id, search or "")
                jobs[at] = replace(job, matches=matches, match_count=count)
        return jobs, rows[limit - 1]["number"] if rows[limit:] else None

    def since(self, id: str, owner: str, after: int) -> tuple[Job, int, list[Segment]]:
        """The job, its count of segments, and some that follow `after`, all as of one moment."""
        with self._transaction("DEFERRED"):
            segments = self._segments("number > ? ORDER BY number", id, after)
            return self.get(id, owner), self._count_segments(id), segments

    def by_time(self, id: str, owner: str, after: Segment | None) -> list[Segment]:
        with self._transaction("DEFERRED"):
            self.get(id, owner)
            place = (after.start_s, after.number) if after else (-1, 0)
            return self._segments("(start_s, number) > (?, ?) ORDER BY start_s, number", id, *place)

    def cancel(self, id: str) -> None:
        """On a full disk it holds in memory, until `record_cancels` succeeds."""
        try:
            self._finish(f"id = ? AND {_OPEN}", (id,), "cancelled")
        except sqlite3.OperationalError:
            self._cancelled.add(id)
            self._release_audio(id)

    def read_through(self, id: str) -> None:
        """Meets any damage in the job's segments, while an answer can still say so."""
        self._one("SELECT total(length(event)) FROM segments INDEXED BY segments_by_time WHERE job = ?", id)

    def delete(self, *ids: str) -> None:
        # The audio first: on a full disk, that makes the room to record the rest.
        for id in ids:
            self._remove_audio(id)
        chosen = f"FROM jobs WHERE id IN ({','.join('?' * len(ids))})"
        with self._transaction():
            indexed = self._run(f"SELECT number, shard {chosen}", ids).fetchall()
            self._run(f"DELETE {chosen}", ids)
            self.index.erase(indexed)
        # The write-ahead log would hold the text for a while yet.
        with suppress(sqlite3.OperationalError):
            self._run("PRAGMA wal_checkpoint(TRUNCATE)").fetchall()

    def summary(self) -> dict[str, int]:
        counts = dict(self._run(f"SELECT state, count(*) FROM jobs WHERE {_OPEN} GROUP BY state").fetchall())
        return {state: counts.get(state, 0) for state in ("queued", "running")} | {
            "bytes": self._used_bytes()
        }

    # Running

    def next_up(self, running: dict[str, str]) -> Work | None:
        """The oldest job of the account with the fewest running. `running` has their ids and owners.

        The job stays `queued` until its progress is first noted. Jobs that a crash cut off start one at a
        time, so that only the one to blame uses up its tries.
        """
        self.record_cancels()
        held, free = (
            Counter(map(self._folder.heir_of, running.values())),
            self._limits.jobs_at_once - len(running),
        )
        started, ids = "id IN (SELECT value FROM json_each(?))", json.dumps(list(running))
        retrying = self._one(f"SELECT count(*) FROM jobs WHERE {started} AND crashes", ids)
        oldest = self._run(
            "SELECT min(number), id, owner, options FROM jobs WHERE state = 'queued' AND server = ? "
            f"AND NOT {started} AND NOT (crashes AND ?) AND coalesce(warning, '') NOT LIKE ? "
            "GROUP BY owner ORDER BY 1",
            (self._me, ids, retrying, f"{_WAITS}%"),
        ).fetchall()
        row = min(oldest, key=lambda row: held[row["owner"]], default=None)
        if not row or not self._may_add(held[row["owner"]], free):
            return None
        return Work(row["id"], row["owner"], json.loads(row["options"]))

    def so_far(self, id: str) -> tuple[Counter[int | None], dict[int | None, float]]:
        """For each channel, how many segments it has, and where the last one ends."""
        rows = self._run(
            "SELECT channel, count(*), max(end_s) FROM segments WHERE job = ? GROUP BY channel", (id,)
        ).fetchall()
        return Counter({row[0]: row[1] for row in rows}), {row[0]: row[2] for row in rows}

    def add_segment(self, id: str, event: Final | Error, model: str | None = None) -> bool:
        """This and `note_progress` say whether the job is still this server's to run. `model` wrote it."""
        with self._transaction():
            wire = _stored(event)
            if not self._run(
                "UPDATE jobs SET state = 'running', is_indexed = 0, crashes = 0, done_s = max(done_s, ?), "
                f"failed_segments = failed_segments + ?, text_bytes = text_bytes + ? WHERE {_MINE}",
                (event.end, isinstance(event, Error), len(wire), id, self._me),
            ).rowcount:
                return False
            self._run(
                "INSERT INTO segments (job, number, channel, start_s, end_s, event) "
                "VALUES (?, ?, ?, ?, ?, ?)",
                (id, self._count_segments(id) + 1, event.channel, event.start, event.end, wire),
            )
            self.usage.count_job(id, event.end or 0, model)
            return True

    def relabel(self, id: str, relabel: Relabel) -> bool:
        """Give a channel's finals their last labels, all or none. It may be repeated."""
        with self._transaction():
            if not self._one(f"SELECT count(*) FROM jobs WHERE {_MINE}", id, self._me):
                return False
            after = grown = 0
            while page := self._segments(
                "number > ? AND channel IS ? ORDER BY number", id, after, relabel.channel
            ):
                for segment in page:
                    if (wire := _stored(relabel.apply(segment.parse()))) != segment.event:
                        change = "UPDATE segments SET event = ? WHERE job = ? AND number = ?"
                        self._run(change, (wire, id, segment.number))
                        grown += len(wire) - len(segment.event)
                after = page[-1].number
            self._run("UPDATE jobs SET text_bytes = text_bytes + ? WHERE id = ?", (grown, id))
            return True

    def note_progress(self, id: str, done_s: float) -> bool:
        note = f"UPDATE jobs SET state = 'running', done_s = max(done_s, ?) WHERE {_MINE}"
        return bool(self._run(note, (done_s, id, self._me)).rowcount)

    def complete(self, id: str, duration_s: float, warnings: list[str], model: str | None = None) -> None:
        """The audio after the last final counts as usage of `model`."""
        self.record_cancels()
        failed = self._one("SELECT max(failed_segments) FROM jobs WHERE id = ?", id)
        spoken = (
            "SELECT EXISTS (SELECT 1 FROM segments WHERE job = ? AND json_extract(event, '$.text') != '')"
        )
        has_words = self._one(spoken, id)
        if not failed and not has_words:
            warnings = [*warnings, NO_SPEECH]
        with self._transaction():
            if self._run(
                f"UPDATE jobs SET done_s = ?, duration_s = ?, warning = ? WHERE {_MINE}",
                (duration_s, duration_s, "\n".join(warnings), id, self._me),
            ).rowcount:
                self.usage.count_job(id, duration_s, model)
        unsupported = "SELECT count(*) FROM segments WHERE job = ? AND json_extract(event, '$.code') = ?"
        if failed and failed == self._one(unsupported, id, "unsupported_language") and not has_words:
            withheld = self._one("SELECT count(*) FROM segments WHERE job = ? AND event LIKE '%redact%'", id)
            cause = "redact does not cover" if withheld else "none of the server's models can write"
            message = f"the speech is in a language that {cause}"
            self.fail(id, "unsupported_language", message)
        elif failed and failed == self._count_segments(id):
            self.fail(id, "model_error", "the model failed on every segment; the job's events say why")
        else:
            self._finish(_MINE, (id, self._me), "done")

    def fail(self, id: str, code: str, message: str) -> None:
        self._finish(_MINE, (id, self._me), "failed", json.dumps({"code": code, "message": message}))

    def set_aside(self, id: str, cause: str) -> None:
        warning = f"{_WAITS}, because {cause.partition('; ')[0]}"
        self._run(f"UPDATE jobs SET warning = ? WHERE {_MINE}", (warning, id, self._me))

    def put_back(self, id: str) -> None:
        self._run(f"UPDATE jobs SET state = 'queued' WHERE {_MINE}", (id, self._me))

    def note_crash(self, id: str) -> None:
        """A worker hung or failed under the job."""
        # The count goes up last, so that a call that a full disk cuts short can be repeated.
        last_try = f"{_MINE} AND crashes + 1 >= ?"
        self._fail_crashed(last_try, (id, self._me, self._limits.job_tries), "the model hung or failed")
        self._run(f"UPDATE jobs SET crashes = crashes + 1 WHERE {_MINE}", (id, self._me))

    # Upkeep

    def record_cancels(self) -> None:
        for id in list(self._cancelled):
            self._finish(f"id = ? AND {_OPEN}", (id,), "cancelled")
            self._cancelled.remove(id)

    def adopt(self, model: str, *, of_any_model: bool) -> None:
        """Take over the jobs of servers that are gone."""
        servers = self._run(f"SELECT DISTINCT server, model FROM jobs WHERE {_OPEN}").fetchall()
        for server, its_model in servers:
            if (of_any_model or its_model == model) and not self._folder.is_alive(server):
                with self._transaction():
                    self._run("DELETE FROM jobs WHERE state = 'uploading' AND server = ?", (server,))
                    self._run(
                        "UPDATE jobs SET server = ?, model = ?, crashes = crashes + (state = 'running'), "
                        f"state = 'queued', warning = NULL WHERE {_OPEN} AND server = ?",
                        (self._me, model, server),
                    )
                self._fail_crashed(
                    f"{_OPEN} AND crashes >= ?", (self._limits.job_tries,), "the server stopped"
                )
                self.remove_stray_audio()

    def remove_stray_audio(self) -> None:
        # Listed first: a job's row is there before its file is.
        paths = list(self._folder.audio.glob("[0-9a-f]" * 24 + "*"))
        wanted = {id for [id] in self._run(f"SELECT id FROM jobs WHERE {_HAS_AUDIO}")}
        for path in paths:
            id, _, server = path.name.removesuffix(".mp3").partition(".")
            if id not in wanted or (server and not self._folder.is_alive(server)):
                _remove(path)

    def expire(self) -> None:
        """A job stays for as long as its webhook is being tried."""
        due = self._run(
            "SELECT id FROM jobs LEFT JOIN webhooks ON job = id "
            "WHERE expires_at <= ? AND next_at IS NULL LIMIT ?",
            (time.time(), _PAGE),
        )
        if ids := [id for [id] in due]:
            self.delete(*ids)

    # Inside

    def _finish(self, where: str, values: tuple[Any, ...], state: JobState, error: str | None = None) -> None:
        now = time.time()
        with self._transaction():
            ids = self._run(f"SELECT id FROM jobs WHERE {where}", values).fetchall()
            self._run(
                f"UPDATE jobs SET state = ?, error = ?, finished_at = ?, expires_at = ? WHERE {where}",
                (state, error, now, now + self._limits.job_keep_s, *values),
            )
            for [id] in ids:
                self.deliveries.start(id)
        for [id] in ids:
            self._release_audio(id)

    def _fail_crashed(self, where: str, values: tuple[Any, ...], cause: str) -> None:
        message = f"{cause} {self._limits.job_tries} times at one place in this file; convert the file"
        self._finish(where, values, "failed", json.dumps({"code": "crashed", "message": message}))

    def _may_add(self, own: int, free: int) -> bool:
        """Whether an account that has `own` places may take a free one. Its first is never refused."""
        return not (self.owners.several and own) or is_fair(own + 1, free - 1)

    def _check_space(self, id: str, what: str) -> None:
        """Call it in the transaction in which the job has grown. Raises Refusal."""
        way_out = "wait for jobs to finish, delete some, or raise --max-data-mb"
        if (free := self._limits.data_bytes - self._used_bytes()) < 0:
            limit = f"{self._limits.data_bytes / 2**20:g} MiB"
            raise Refusal(507, "data_full", f"{what} would take the data folder past {limit}; {way_out}")
        owner = "SELECT owner FROM jobs WHERE id = ?"
        own = f"SELECT total(text_bytes + audio_bytes * {_HAS_AUDIO}) FROM jobs WHERE owner = ({owner})"
        if self.owners.several and not is_fair(int(self._one(own, id)), free):
            message = f"{what} would take this account past its share of the data folder; {way_out}"
            raise Refusal(507, "key_limit", message)

    def _release_audio(self, id: str) -> None:
        if not self._one("SELECT max(keeps_audio) FROM jobs WHERE id = ?", id):
            self._remove_audio(id)

    def _remove_audio(self, id: str) -> None:
        for path in (self.audio_of(id), self.copy_of(id), self.copy_of(id, unfinished=True)):
            _remove(path)

    def _used_bytes(self) -> int:
        pages = self._one("PRAGMA page_count") - self._one("PRAGMA freelist_count")
        parts = ("keeps_audio", f"{_OPEN} AND NOT keeps_audio")
        audio_bytes = sum(self._one(f"SELECT total(audio_bytes) FROM jobs WHERE {each}") for each in parts)
        return int(audio_bytes + pages * self._one("PRAGMA page_size"))

    def _segments(self, rest: str, *values: object) -> list[Segment]:
        query = f"SELECT number, start_s, event FROM segments WHERE job = ? AND {rest} LIMIT {_PAGE}"
        return [Segment(*row) for row in self._run(query, values)]

    def _count_segments(self, id: str) -> int:
        return int(self._one("SELECT coalesce(max(number), 0) FROM segments WHERE job = ?", id))

    def _one(self, query: str, *values: object) -> Any:
        return self._run(query, values).fetchone()[0]

    def _job_of(self, row: sqlite3.Row) -> Job:
        progress = round(min(0.999, row["done_s"] / row["duration_s"]), 3) if row["duration_s"] else None
        lines = (row["warning"] or "").splitlines()
        warnings = [line for line in lines if not (row["finished_at"] and line.startswith(_WAITS))]
        if failed := row["failed_segments"]:
            warnings.append(f"segments that could not be transcribed: {failed}; the events say why")
        cancelled = row["id"] in self._cancelled and not row["finished_at"]
        same = ("id", "name", "model", "done_s", "duration_s", "created_at", "finished_at", "expires_at")
        return Job(
            **{name: row[name] for name in same},
            state="cancelled" if cancelled else row["state"],
            position=None if cancelled else row["position"],
            options=json.loads(row["options"]),
            progress=1.0 if row["state"] == "done" else progress,
            error=json.loads(row["error"] or "null"),
            warnings=warnings,
            speaker_names=json.loads(row["speaker_names"]),
            revision=row["revision"],
            webhook=self.deliveries.state_of(row["id"]),
        )


def _remove(path: Path) -> None:
    # Windows cannot remove a file that a decoder still reads; the next start does.
    with suppress(FileNotFoundError, PermissionError):
        path.unlink()
