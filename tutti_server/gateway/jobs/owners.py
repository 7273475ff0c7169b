"""Keeps what is stored with the account that has its key, and finds what no key can reach.

All calls block, on the store's thread.
"""

import json
import logging
import sqlite3
from collections import defaultdict
from typing import NamedTuple

from tutti_server.gateway.access.accounts import Ownership, name_of
from tutti_server.gateway.jobs.folder import Folder
from tutti_server.gateway.jobs.usage import StoredUsage

log = logging.getLogger(__name__)


class Stranded(NamedTuple):
    """A job that no key can reach."""

    owner: str
    id: str
    state: str
    created_at: float
    name: str | None


class Owners:
    def __init__(self, folder: Folder, usage: StoredUsage, *, several: bool) -> None:
        #: Whether this server has several accounts.
        self.several = several
        self._folder, self._usage, self._run = folder, usage, folder.database.execute
        #: The server's own, and whether it waits to be recorded, as on a full disk.
        self._ownership: Ownership | None = None
        self._is_due = False
        self._stranded = 0

    def follow(self, ownership: Ownership) -> None:
        """Let each account take over what its keys stored."""
        self._ownership, self._is_due = ownership, True
        self.several, folder = len(ownership.owners) > 1, self._folder
        with folder.transaction(durable=True):
            heirs = self._heirs(ownership)
            for owner in heirs.keys() | ownership.owners.keys():
                folder.heirs.pop(owner, None)
            moved = {owner: self._move(owner, heir) for owner, heir in heirs.items()}
            for owner, heir in heirs.items():
                self._usage.move(owner, heir)
            self._record(ownership)
        folder.heirs = {old: heirs.get(new, new) for old, new in folder.heirs.items()} | heirs
        self._is_due = False
        for owner in filter(moved.get, moved):
            facts = {"account": name_of(heirs[owner]), "from": name_of(owner), "jobs": moved[owner]}
            log.info("jobs taken over", extra=facts)
        self._report(len(self.stranded()))

    def catch_up(self) -> None:
        """Finish a `follow` that failed, or take over what a neighbour has left under a former name."""
        if not (ownership := self._ownership):
            return
        find = "SELECT DISTINCT server FROM jobs WHERE owner IN (SELECT value FROM json_each(?))"
        servers = [server for [server] in self._run(find, (json.dumps(list(ownership.heirs)),))]
        neighbours = (server for server in servers if server != self._folder.server)
        is_left = servers and not any(map(self._folder.is_alive, neighbours))
        if self._is_due or is_left or self._renamed(ownership):
            self.follow(ownership)

    def reachable(self, ownership: Ownership | None = None) -> set[str]:
        """The owners that have a key: on a live server, and in `ownership` or else on the last server."""
        if not ownership:
            return {owner for [owner] in self._run("SELECT owner FROM accounts WHERE has_keys")}
        own = {owner for owner, has_keys in ownership.owners.items() if has_keys}
        return own | {row["owner"] for row in self._of_other_servers() if row["has_keys"]}

    def is_served(self) -> bool:
        """Whether another live server has recorded its accounts in the folder."""
        return bool(self._of_other_servers())

    def stranded(self, ownership: Ownership | None = None) -> list[Stranded]:
        """Leaves out what a server with this `ownership` will take over."""
        reachable = self.reachable(ownership) | (self._heirs(ownership).keys() if ownership else set())
        owners = [owner for [owner] in self._run("SELECT DISTINCT owner FROM jobs") if owner not in reachable]
        find = "SELECT owner, id, state, created_at, name FROM jobs WHERE owner = ? AND state != 'uploading'"
        return [Stranded(*row) for owner in owners for row in self._run(f"{find} ORDER BY number", (owner,))]

    def hand_over(self, owner: str, heir: str) -> int:
        """Gives the count of jobs. Usage stays with whoever caused it."""
        with self._folder.transaction(durable=True):
            return self._move(owner, heir)

    def _of_other_servers(self) -> list[sqlite3.Row]:
        """The accounts of those that are alive and share the folder."""
        rows = self._run("SELECT * FROM accounts WHERE server != ?", (self._folder.server,)).fetchall()
        live = set(filter(self._folder.is_alive, {row["server"] for row in rows}))
        return [row for row in rows if row["server"] in live]

    def _heirs(self, ownership: Ownership) -> dict[str, str]:
        return self._renamed(ownership) | ownership.heirs

    def _renamed(self, ownership: Ownership) -> dict[str, str]:
        """An account that is gone goes to whoever has its keys, as after a change of its name."""
        present = {*ownership.owners, *(row["owner"] for row in self._of_other_servers())}
        holders: defaultdict[str, set[str]] = defaultdict(set)
        for fingerprint, owner in self._run("SELECT fingerprint, owner FROM keys"):
            if owner not in present and fingerprint in ownership.keys:
                holders[owner].add(ownership.keys[fingerprint])
        # If its keys went to several accounts, only the operator can say whose the jobs are.
        return {owner: heirs.pop() for owner, heirs in holders.items() if len(heirs) == 1}

    def _move(self, owner: str, heir: str) -> int:
        """The heir gets the webhook secret too, unless it has one. Undelivered webhooks keep theirs."""
        secret = "FROM webhook_secrets WHERE owner = :owner"
        self._run(
            f"UPDATE webhooks SET secret = (SELECT secret {secret}) WHERE secret IS NULL AND url IS NOT NULL "
            "AND job IN (SELECT id FROM jobs WHERE owner = :owner)",
            {"owner": owner},
        )
        self._run("UPDATE OR IGNORE webhook_secrets SET owner = ? WHERE owner = ?", (heir, owner))
        if self._run(f"DELETE {secret}", {"owner": owner}).rowcount:
            facts = {"account": name_of(heir), "from": name_of(owner)}
            log.warning("new jobs are signed with the account's webhook secret, not the key's", extra=facts)
        return self._run("UPDATE jobs SET owner = ? WHERE owner = ?", (heir, owner)).rowcount

    def _record(self, ownership: Ownership) -> None:
        me, run_many = self._folder.server, self._folder.database.executemany
        for [server] in self._run("SELECT DISTINCT server FROM accounts").fetchall():
            if server == me or not self._folder.is_alive(server):
                self._run("DELETE FROM accounts WHERE server = ?", (server,))
        run_many("INSERT INTO accounts VALUES (?, ?, ?)", [(me, *each) for each in ownership.owners.items()])
        # A key that was removed from its account has no claim on it.
        run_many("DELETE FROM keys WHERE owner = ?", [(owner,) for owner in ownership.owners])
        # While a neighbour has an account under its former name, only its keys can lead to the new one.
        theirs = {row["owner"] for row in self._of_other_servers()}
        kept = {key for key, owner in self._run("SELECT fingerprint, owner FROM keys") if owner in theirs}
        claims = [(key, owner) for key, owner in ownership.keys.items() if key not in kept]
        run_many("INSERT OR REPLACE INTO keys VALUES (?, ?)", claims)

    def _report(self, stranded: int) -> None:
        if stranded and stranded != self._stranded:
            way_out = "see `tutti admin stranded`; a key given as a hash takes over its own when first used"
            log.warning("no key can reach some jobs", extra={"jobs": stranded, "advice": way_out})
        self._stranded = stranded
