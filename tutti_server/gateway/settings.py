"""What an operator can set, and the limits that every server keeps."""

import os
from dataclasses import dataclass, field, replace
from pathlib import Path

from tutti.errors import TuttiError
from tutti_server.models.loading import DEFAULT_MODEL

#: For the languages that the first lacks, and to translate.
DEFAULT_SECOND_MODEL = "openai/whisper-small"
#: A long string is cheap to parse; a million small values would hold the loop for every session.
MOST_VALUES = 10_000
#: The most text that a dialect holds for one answer: about two hours of speech.
TURN_CHARS = 100_000
WEBHOOK_URL_CHARS = 2048
WYOMING_CONNECTIONS = 1000
#: For an event's first line, and again for the data after it.
WYOMING_JSON_BYTES = 2**20


class StartError(TuttiError):
    """The server cannot start. The message names the cause and the way out."""


@dataclass(frozen=True)
class Limits:
    """docs/operations.md says what happens past each."""

    request_head_bytes: int = 80 * 2**10
    request_head_s: float = 10
    connections_pending: int = 512
    message_bytes: int = 16 * 2**20
    #: The most hints fit, even with every character escaped.
    control_chars: int = 2**18
    control_burst: int = 1000
    controls_per_s: int = 50
    controls_waiting: int = 1000
    configure_waiting_chars: int = 2**20
    audio_waiting_bytes: int = 2**30
    audio_waiting_total_bytes: int = 2 * 2**30
    audio_queued_s: float = 60
    events_unread: int = 1000
    unread_s: float = 30
    idle_s: float = 300
    no_audio_when_full_s: float = 5
    idle_when_full_s: float = 30
    resume_s: float = 30
    resume_events: int = 512
    hang_s: float = 60
    upload_bytes: int = 4 * 2**30
    upload_idle_s: float = 60
    #: For all of a form but its file.
    form_bytes: int = 2**18
    uploads_at_once: int = 64
    disk_spare_bytes: int = 64 * 2**20
    file_s: float = 24 * 3600
    live_file_s: float = 30
    files_at_once: int = 32
    formats_at_once: int = 2
    #: About twelve hours of speech.
    format_bytes: int = 8 * 2**20
    format_words: int = 200_000
    #: A turn of half an hour. The time to break a final into cues grows faster than its length.
    format_final_chars: int = 30_000
    format_cpu_s: float = 30
    jobs_at_once: int = 4
    jobs_queued: int = 1000
    #: A file that takes down the server or a worker must not do so for ever.
    job_tries: int = 5
    job_followers: int = 256
    job_keep_s: float = 7 * 24 * 3600
    data_bytes: int = 20 * 2**30
    webhooks_at_once: int = 16
    #: For one account and one host, so that a receiver that hangs holds up no other.
    webhooks_per_host: int = 4
    webhook_timeout_s: float = 15


@dataclass(frozen=True)
class Account:
    name: str
    #: Each is a key, or `sha256:` and its hash.
    keys: tuple[str, ...] = field(repr=False)
    max_sessions: int | None = None


@dataclass(frozen=True)
class Settings:
    host: str = "127.0.0.1"
    port: int = 8000
    wyoming_port: int | None = None
    #: One model, or several in order of preference, joined by commas.
    model: str = f"{DEFAULT_MODEL},{DEFAULT_SECOND_MODEL}"
    #: For `redact=names`. "auto" is the default one if it has been downloaded, and "none" is none.
    entity_model: str = "auto"
    #: One device, or several joined by commas.
    device: str = "auto"
    #: For each device. None is one on a CPU, and two on a GPU.
    workers: int | None = None
    vad: str = "silero"
    #: None follows the measured capacity.
    max_sessions: int | None = None
    max_sessions_per_key: int | None = None
    #: Each is an account of its own, unless one of `accounts` has it.
    api_key: tuple[str, ...] = field(default=(), repr=False)
    accounts: tuple[Account, ...] = ()
    metrics_key: tuple[str, ...] = field(default=(), repr=False)
    #: The file whose keys and accounts the server follows.
    config: Path | None = None
    #: Those of `api_key` and `metrics_key` that a flag or a variable set, and that the file cannot change.
    keys_not_from_config: tuple[str, ...] = ()
    allow_origin: tuple[str, ...] = ()
    tls_cert: Path | None = None
    tls_key: Path | None = None
    batch_ms: int | None = None
    batch_rows: int = 256
    batch_window_ms: int = 0
    tempo: float = 1.0
    drain_s: float = 20
    #: Where jobs are kept. With None there are no jobs.
    data_dir: Path | None = None
    #: The hosts that a job's webhook may name.
    webhook_host: tuple[str, ...] = ()
    #: The hosts from which audio may be fetched.
    url_host: tuple[str, ...] = ()
    limits: Limits = Limits()

    @property
    def model_names(self) -> list[str]:
        # A folder's name may hold a comma.
        names = [self.model] if os.path.isdir(os.path.expanduser(self.model)) else self.model.split(",")
        return list(dict.fromkeys(name.strip() for name in names if name.strip())) or [self.model]

    @property
    def has_keys(self) -> bool:
        return bool(self.api_key or self.accounts)

    @property
    def several_keys(self) -> bool:
        """Whether there are several accounts. Then none may have all of a limit."""
        return len(set(self.api_key)) + len(self.accounts) > 1

    def sessions_allowed(self, owner: str) -> int | None:
        own = next((account.max_sessions for account in self.accounts if account.name == owner), None)
        return own or self.max_sessions_per_key

    def with_keys(self, other: "Settings") -> "Settings":
        return replace(self, api_key=other.api_key, accounts=other.accounts, metrics_key=other.metrics_key)
