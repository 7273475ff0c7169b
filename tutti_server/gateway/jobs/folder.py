"""The data folder: its database, the jobs' audio, and a lock for each server that is alive."""

import secrets
import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from tutti_server.gateway.settings import StartError

#: Step N takes a database from version N to N + 1. A released step never changes: add one.
MIGRATIONS = (
    """
    CREATE TABLE jobs (
        number INTEGER PRIMARY KEY AUTOINCREMENT,
        id TEXT NOT NULL UNIQUE,
        owner TEXT NOT NULL,
        state TEXT NOT NULL,
        server TEXT NOT NULL,
        model TEXT NOT NULL,
        name TEXT,
        options TEXT NOT NULL DEFAULT '{}',
        audio_bytes INTEGER NOT NULL DEFAULT 0,
        crashes INTEGER NOT NULL DEFAULT 0,
        done_s REAL NOT NULL DEFAULT 0,
        duration_s REAL,
        failed_segments INTEGER NOT NULL DEFAULT 0,
        warning TEXT,
        error TEXT,
        created_at REAL NOT NULL,
        finished_at REAL,
        expires_at REAL
    );
    CREATE INDEX jobs_by_owner ON jobs (owner, number);
    CREATE INDEX jobs_by_state ON jobs (state, server, number);
    CREATE INDEX jobs_by_expiry ON jobs (expires_at);
    CREATE TABLE segments (
        job TEXT NOT NULL REFERENCES jobs (id) ON DELETE CASCADE,
        number INTEGER NOT NULL,
        channel INTEGER,
        start_s REAL NOT NULL,
        end_s REAL NOT NULL,
        event TEXT NOT NULL,
        PRIMARY KEY (job, number)
    );
    CREATE INDEX segments_by_time ON segments (job, start_s, number);
    """,
    """
    ALTER TABLE jobs ADD COLUMN text_bytes INTEGER NOT NULL DEFAULT 0;
    UPDATE jobs SET text_bytes = (SELECT total(length(event)) FROM segments WHERE job = jobs.id);
    CREATE TABLE webhooks (
        job TEXT PRIMARY KEY REFERENCES jobs (id) ON DELETE CASCADE,
        url TEXT,
        host TEXT NOT NULL,
        dialect TEXT,
        context TEXT NOT NULL,
        state TEXT NOT NULL DEFAULT 'waiting',
        attempts INTEGER NOT NULL DEFAULT 0,
        next_at REAL,
        error TEXT
    );
    CREATE INDEX webhooks_by_time ON webhooks (next_at);
    CREATE TABLE webhook_secrets (owner TEXT PRIMARY KEY, secret TEXT NOT NULL);
    """,
    """
    ALTER TABLE jobs ADD COLUMN keeps_audio INTEGER NOT NULL DEFAULT 0;
    ALTER TABLE jobs ADD COLUMN speaker_names TEXT NOT NULL DEFAULT '{}';
    ALTER TABLE jobs ADD COLUMN revision INTEGER NOT NULL DEFAULT 0;
    ALTER TABLE jobs ADD COLUMN names_revision INTEGER NOT NULL DEFAULT 0;
    ALTER TABLE jobs ADD COLUMN shard INTEGER;
    ALTER TABLE jobs ADD COLUMN is_indexed INTEGER NOT NULL DEFAULT 0;
    CREATE INDEX jobs_by_shard ON jobs (shard);
    CREATE INDEX jobs_to_index ON jobs (number) WHERE NOT is_indexed;
    CREATE INDEX jobs_with_audio ON jobs (audio_bytes) WHERE keeps_audio;
    ALTER TABLE segments ADD COLUMN original TEXT;
    CREATE TABLE shards (number INTEGER PRIMARY KEY AUTOINCREMENT, chars INTEGER NOT NULL DEFAULT 0);
    """,
    """
    ALTER TABLE jobs ADD COLUMN counted_s REAL NOT NULL DEFAULT 0;
    CREATE TABLE usage (
        owner TEXT NOT NULL,
        day TEXT NOT NULL,
        model TEXT NOT NULL,
        kind TEXT NOT NULL,
        audio_s REAL NOT NULL,
        PRIMARY KEY (owner, day, model, kind)
    );
    CREATE TABLE accounts (server TEXT NOT NULL, owner TEXT NOT NULL, has_keys INTEGER NOT NULL);
    CREATE TABLE keys (fingerprint TEXT PRIMARY KEY, owner TEXT NOT NULL);
    ALTER TABLE webhooks ADD COLUMN secret TEXT;
    """,
)
DATABASE = "jobs.sqlite"
_BUSY_S = 30


class Folder:
    """Several servers on one machine may share it. Raises StartError."""

    def __init__(self, path: Path) -> None:
        self.path, self.audio = path, path / "audio"
        #: Names this run of this server.
        self.server = secrets.token_hex(8)
        self._life = self._lock_of(self.server)
        #: Who took over from each former owner, in whose name requests and jobs may still be under way.
        self.heirs: dict[str, str] = {}
        try:
            for each in (path, self.audio, path / "servers"):
                each.mkdir(mode=0o700, parents=True, exist_ok=True)
            with FileLock(path / "start.lock", timeout=_BUSY_S):
                self.database = _open_database(path / DATABASE)
                for lock in (path / "servers").glob("*.lock"):
                    self.is_alive(lock.stem)
                self._life.acquire()
        except (OSError, sqlite3.Error) as error:
            cause = getattr(error, "strerror", None) or error
            way_out = "name another folder with --data-dir, or start with --no-jobs"
            place = path / DATABASE if isinstance(error, sqlite3.Error) else path
            raise StartError(f"cannot keep jobs in {place}: {cause}; {way_out}") from None

    @contextmanager
    def transaction(self, kind: str = "IMMEDIATE", *, durable: bool = False) -> Iterator[None]:
        """One that is `durable` outlasts a power cut, and waits for the disk."""
        if durable:
            self.database.execute("PRAGMA synchronous = FULL")
        try:
            with self.database:
                self.database.execute(f"BEGIN {kind}")
                yield
        finally:
            if durable:
                self.database.execute("PRAGMA synchronous = NORMAL")

    def heir_of(self, owner: str) -> str:
        return self.heirs.get(owner, owner)

    def is_alive(self, server: str) -> bool:
        """The system frees a lock however its process ends. A dead server's is removed."""
        if server == self.server:
            return True
        lock = self._lock_of(server)
        try:
            with lock.acquire(blocking=False):
                pass
        except Timeout:
            return True
        with suppress(OSError):
            Path(lock.lock_file).unlink()
        return False

    def close(self) -> None:
        self.database.close()
        self._life.release()

    def _lock_of(self, server: str) -> FileLock:
        return FileLock(self.path / "servers" / f"{server}.lock", thread_local=False)


def _open_database(path: Path) -> sqlite3.Connection:
    # SQLite would let every user read it. Closing a file drops this process's locks on it, so only if new.
    if not path.exists():
        path.touch(0o600)
    database = sqlite3.connect(path, timeout=_BUSY_S, isolation_level=None)
    try:
        database.row_factory = sqlite3.Row
        [version] = database.execute("PRAGMA user_version").fetchone()
        if version > len(MIGRATIONS):
            raise StartError(
                f"{path} has schema version {version}, from a newer Tutti; this one reads up to "
                f"{len(MIGRATIONS)}. Upgrade Tutti, or name another folder with --data-dir"
            )
        for pragma in (
            "journal_mode = WAL",
            "synchronous = NORMAL",
            "foreign_keys = ON",
            "secure_delete = ON",
        ):
            database.execute(f"PRAGMA {pragma}")
        for number, step in enumerate(MIGRATIONS[version:], version + 1):
            database.executescript(f"BEGIN IMMEDIATE; {step} PRAGMA user_version = {number}; COMMIT;")
    except BaseException:
        database.close()
        raise
    return database
