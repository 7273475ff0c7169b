"""Stored usage. It outlasts the jobs that it counts. All calls block, on the store's thread."""

from collections.abc import Iterable

from tutti_server.gateway.jobs.folder import Folder
from tutti_server.gateway.metrics.usage import Entry, today


class StoredUsage:
    def __init__(self, folder: Folder) -> None:
        self._folder, self._run = folder, folder.database.execute

    def add(self, entries: list[Entry]) -> None:
        with self._folder.transaction(durable=True):
            self._add(entry._replace(owner=self._folder.heir_of(entry.owner)) for entry in entries)

    def count_job(self, id: str, until_s: float, model: str | None) -> None:
        """Call it in the transaction that records the job's progress. The model is by default the job's."""
        find = "SELECT owner, model, counted_s FROM jobs WHERE id = ? AND counted_s < ?"
        if job := self._run(find, (id, until_s)).fetchone():
            self._add(
                [Entry(job["owner"], today(), model or job["model"], "job", until_s - job["counted_s"])]
            )
            self._run("UPDATE jobs SET counted_s = ? WHERE id = ?", (until_s, id))

    def read(self, owner: str | None = None) -> list[Entry]:
        """By default, everyone's."""
        where, values = ("", ()) if owner is None else ("WHERE owner = ?", (self._folder.heir_of(owner),))
        rows = self._run(f"SELECT owner, day, model, kind, audio_s FROM usage {where}", values)
        return [Entry(*row) for row in rows]

    def move(self, owner: str, heir: str) -> None:
        """Call it in a transaction."""
        self._add([entry._replace(owner=heir) for entry in self.read(owner)])
        self._run("DELETE FROM usage WHERE owner = ?", (owner,))

    def _add(self, entries: Iterable[Entry]) -> None:
        self._folder.database.executemany(
            "INSERT INTO usage VALUES (?, ?, ?, ?, ?) "
            "ON CONFLICT (owner, day, model, kind) DO UPDATE SET audio_s = audio_s + excluded.audio_s",
            entries,
        )
