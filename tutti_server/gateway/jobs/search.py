"""The full-text index of stored jobs. All calls block, on the store's thread.

FTS5 keeps a deleted row's terms until it rewrites its whole table, unless SQLite is 3.42 or later. So the
index is many small tables, its shards, and deleting a job rewrites one of them. A job is one row, with a line
of terms for each segment, so a phrase is found across a pause too.
"""

import json
import re
import time
from collections.abc import Iterable
from typing import Any

from tutti_server.gateway.jobs.folder import Folder
from tutti_server.gateway.jobs.terms import terms_of

#: About forty hours of speech.
SHARD_CHARS = 2 * 2**20
#: For each job. The rest are only counted.
MOST_MATCHES = 20
#: No text gives this term, so no phrase runs from the end of one channel into the next.
_CHANNEL_END = "\u00b6"
#: Each term costs a pass over its places in the index. The rest of a longer phrase is checked in the text.
_LOOKED_UP_TERMS = 8
#: Other calls to the store wait for no longer than this, and one job.
_TURN_S = 0.1


class Index:
    def __init__(self, folder: Folder) -> None:
        self._run, self._transaction = folder.database.execute, folder.transaction

    def catch_up(self, owner: str | None = None, until_job: int = 2**63 - 1) -> int | None:
        """Index some of the jobs that have changed: this account's, or else anyone's that have finished.

        Returns the `until_job` of the next call, or None once there is no need for one.
        """
        whose = "finished_at IS NOT NULL" if owner is None else "owner = :owner AND state != 'uploading'"
        due = f"SELECT number, id FROM jobs INDEXED BY jobs_to_index WHERE NOT is_indexed AND {whose}"
        due += " AND number < :until ORDER BY number DESC LIMIT 1"
        deadline = time.monotonic() + _TURN_S
        while row := self._run(due, {"owner": owner, "until": until_job}).fetchone():
            until_job, id = row
            with self._transaction():
                self.put(until_job, *self._lines_of(id))
            if time.monotonic() > deadline:
                return int(until_job)
        return None

    def put(self, job: int, lines: str, segments: list[int]) -> None:
        """Call it in a transaction. `segments` has the number of each line's segment."""
        if not (row := self._run("SELECT shard FROM jobs WHERE number = ?", (job,)).fetchone()):
            return
        shard = row["shard"] or (self._open_shard() if lines else None)
        if shard:
            self._take_out(shard, job)
            add = f"INSERT INTO search_{shard} (rowid, terms, segments) VALUES (?, ?, ?)"
            self._run(add, (job, lines, json.dumps(segments, separators=(",", ":"))))
            self._run("UPDATE shards SET chars = chars + ? WHERE number = ?", (len(lines), shard))
        self._run("UPDATE jobs SET shard = ?, is_indexed = 1 WHERE number = ?", (shard, job))

    def erase(self, jobs: Iterable[tuple[int, int | None]]) -> None:
        """Call it in the transaction that has deleted these jobs, with each one's number and shard."""
        shards = set()
        for job, shard in jobs:
            if shard:
                self._take_out(shard, job)
                shards.add(shard)
        for shard in shards:
            if self._run("SELECT 1 FROM jobs WHERE shard = ?", (shard,)).fetchone():
                self._run(f"INSERT INTO search_{shard} (search_{shard}) VALUES ('optimize')")
            else:
                self._run(f"DROP TABLE search_{shard}")
                self._run("DELETE FROM shards WHERE number = ?", (shard,))

    def find(self, owner: str, phrase: str) -> list[int]:
        """The numbers of the account's jobs that have the phrase in their words or their name."""
        terms, found, shards = " ".join(terms_of(phrase)), set(), set()
        jobs = self._run("SELECT number, name, shard FROM jobs WHERE owner = ?", (owner,)).fetchall()
        for job, name, shard in jobs:
            shards.add(shard)
            if name and (terms in " ".join(terms_of(name)) if terms else phrase in name):
                found.add(job)
        # Terms hold no quotation mark, so FTS5 reads them as one phrase and never as syntax.
        start = " ".join(terms.split()[:_LOOKED_UP_TERMS])
        for shard in filter(None, shards if terms else ()):
            lines = "NULL" if start == terms else "terms"
            rows = self._run(
                f"SELECT rowid, {lines} FROM search_{shard} WHERE terms MATCH ?", (f'"{start}"',)
            )
            found.update(job for job, text in rows if text is None or f" {terms} " in _flat(text))
        return [job for job, *_ in jobs if job in found]

    def matches(self, id: str, phrase: str) -> tuple[list[dict[str, Any]], int]:
        """The phrase's first places in the job, and how many there are in all."""
        job, shard = self._run("SELECT number, shard FROM jobs WHERE id = ?", (id,)).fetchone()
        if not shard or not (terms := terms_of(phrase)):
            return [], 0
        lines, segments = self._run(
            f"SELECT terms, segments FROM search_{shard} WHERE rowid = ?", (job,)
        ).fetchone()
        numbers, matches, count = json.loads(segments), [], 0
        sought, first_line = re.compile(f" {re.escape(' '.join(terms))}(?= )"), 0
        for channel in lines.split(_CHANNEL_END):
            starts = [found.start() for found in sought.finditer(_flat(channel))]
            count += len(starts)
            for start in starts[:MOST_MATCHES]:
                line = first_line + channel.count("\n", 0, start)
                place = channel.count(" ", channel.rfind("\n", 0, start) + 1, start)
                matches.append(self._match(id, numbers[line:], place, len(terms)))
            first_line += channel.count("\n")
        return sorted(matches, key=lambda match: match["start"])[:MOST_MATCHES], count

    def _match(self, id: str, numbers: list[int], place: int, length: int) -> dict[str, Any]:
        """`length` terms, from the one at `place` in the first of these segments."""
        finals, left = [], place + length
        for number in numbers:
            [event] = self._run(
                "SELECT event FROM segments WHERE job = ? AND number = ?", (id, number)
            ).fetchone()
            finals.append(wire := json.loads(event))
            if (left := left - len(terms_of(wire["text"]))) <= 0:
                break
        first = finals[0]
        start = first["start"]
        for word in first["words"]:
            if (place := place - len(terms_of(word["word"]))) < 0:
                start = word["start"]
                break
        text = " ".join(wire["text"] for wire in finals)
        return {"segment": first["segment"], "channel": first.get("channel"), "start": start, "text": text}

    def _lines_of(self, id: str) -> tuple[str, list[int]]:
        rows = self._run(
            "SELECT channel, number, json_extract(event, '$.text') FROM segments WHERE job = ? "
            "ORDER BY channel, number",
            (id,),
        )
        channels: dict[int | None, list[str]] = {}
        numbers = []
        for channel, number, text in rows:
            if terms := terms_of(text or ""):
                channels.setdefault(channel, []).append(" ".join(terms) + "\n")
                numbers.append(number)
        return f"{_CHANNEL_END}\t".join(map("".join, channels.values())), numbers

    def _open_shard(self) -> int:
        newest = self._run("SELECT number, chars FROM shards ORDER BY number DESC LIMIT 1").fetchone()
        if newest and newest["chars"] < SHARD_CHARS:
            return int(newest["number"])
        shard = self._run("INSERT INTO shards DEFAULT VALUES").lastrowid or 0
        # This tokenizer parts terms at white space, and leaves all that is not ASCII as it is.
        columns = "terms, segments UNINDEXED, tokenize = ascii, columnsize = 0"
        self._run(f"CREATE VIRTUAL TABLE search_{shard} USING fts5 ({columns})")
        return shard

    def _take_out(self, shard: int, job: int) -> None:
        chars = f"SELECT total(length(terms)) FROM search_{shard} WHERE rowid = ?"
        self._run(f"UPDATE shards SET chars = chars - ({chars}) WHERE number = ?", (job, shard))
        self._run(f"DELETE FROM search_{shard} WHERE rowid = ?", (job,))


def _flat(lines: str) -> str:
    """With a space on each side of every term. A term starts one character later here than in `lines`."""
    return " " + lines.replace("\n", " ").replace("\t", " ")
