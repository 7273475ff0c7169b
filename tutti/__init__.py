"""Tutti's Python client. The names here are async; `tutti.sync` has their blocking forms."""

from tutti import sync
from tutti.accounts import Usage, UsageDay, usage
from tutti.client import Session, connect
from tutti.errors import (
    AudioError,
    AuthError,
    BusyError,
    OptionError,
    SessionError,
    TuttiError,
    UnreachableError,
)
from tutti.events import (
    Ack,
    Configured,
    Done,
    Draining,
    Error,
    Event,
    Final,
    Finalized,
    Partial,
    Ready,
    Relabel,
    SpeechEnd,
    SpeechStart,
    TurnEnd,
    Word,
)
from tutti.jobs import Job, JobError, Jobs
from tutti.streaming import stream, transcribe

__all__ = [
    "Ack",
    "AudioError",
    "AuthError",
    "BusyError",
    "Configured",
    "Done",
    "Draining",
    "Error",
    "Event",
    "Final",
    "Finalized",
    "Job",
    "JobError",
    "Jobs",
    "OptionError",
    "Partial",
    "Ready",
    "Relabel",
    "Session",
    "SessionError",
    "SpeechEnd",
    "SpeechStart",
    "TurnEnd",
    "TuttiError",
    "UnreachableError",
    "Usage",
    "UsageDay",
    "Word",
    "connect",
    "stream",
    "sync",
    "transcribe",
    "usage",
]
