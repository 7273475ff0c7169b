"""Who gets a session, an upload or a place for a file, when there is not enough for everyone."""

import math
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Protocol

from tutti_server.batcher.cost import Cost
from tutti_server.gateway.access.live_files import LiveFiles
from tutti_server.gateway.access.refusal import Refusal
from tutti_server.gateway.access.shares import Quota, is_fair
from tutti_server.gateway.settings import Settings

#: The share of the workers' time, at the speed of warm-up, that admitted streams may need for finals.
FINALS_SHARE = 0.2
#: That share allows for this. Warm-up takes its best times on an idle machine, and a full one is slower.
_SLOWDOWN_WHEN_FULL = 1.5
#: What one event loop carries, however fast the model is. benchmarks/gateway.py measures it.
SESSIONS_PER_PROCESS = 250
#: Sessions are what a server is bought for, so a key may hold this many for each that it leaves free.
_SLOTS_PER_FREE_SLOT = 9


class Holder(Protocol):
    """A session, as admission sees it."""

    @property
    def owner(self) -> str: ...

    @property
    def slots(self) -> int:
        """One for each channel that is transcribed on its own, or more where it needs a slower model."""

    @property
    def idle(self) -> bool: ...

    def evict(self) -> None: ...


def streams_carried(cost: Cost, workers: float, slowdown: float) -> float:
    return FINALS_SHARE * workers / (cost.per_stream_s * max(1.0, slowdown / _SLOWDOWN_WHEN_FULL))


def slots_of(weight: float) -> int:
    """For a source that costs as much as this many of the first model's."""
    return max(1, round(weight))


def slots_by_owner(holders: Iterable[Holder]) -> Counter[str]:
    slots: Counter[str] = Counter()
    for holder in holders:
        slots[holder.owner] += holder.slots
    return slots


def key_refusal(
    sessions: int, slots: int, free_slots: int, per_key: int | None, several_keys: bool
) -> Refusal | None:
    """For a key that has `sessions`, and with one more would hold `slots` and leave `free_slots`."""
    if per_key:
        allowed = sessions < per_key
    else:
        allowed = not (several_keys and sessions) or is_fair(slots / _SLOTS_PER_FREE_SLOT, free_slots)
    message = f"this account has its {sessions} sessions open; end one, or try again later"
    return None if allowed else Refusal(503, "key_limit", message)


class Admission:
    def __init__(self, settings: Settings) -> None:
        self.limits = limits = settings.limits
        #: Replaced when the keys are reloaded.
        self.settings = settings
        self.uploads = self._quota(limits.uploads_at_once, "uploads are arriving", "try again shortly")
        self.files = self._quota(limits.files_at_once, "files are at work", "try again, or use /v1/jobs")
        self.formats = self._quota(
            limits.formats_at_once, "transcripts are being formatted", "try again shortly"
        )
        self.followers = self._quota(
            limits.job_followers, "clients follow jobs", "try again, or poll the job"
        )
        self.waiting_audio = self._quota(
            limits.audio_waiting_total_bytes, "bytes of audio are waiting", "send no more than `ack` allows"
        )
        #: The bytes of uploads that no job holds yet. Only the disk limits them.
        self.uploaded = self._quota(math.inf, "bytes are uploaded", "try again shortly")
        self.live_files = LiveFiles(limits.live_file_s, several_keys=self._several_keys)

    def admit(self, owner: str, slots: int, holders: Sequence[Holder], limit: int) -> None:
        """Make room for a session, at the cost of idle ones if need be. Raises Refusal, and ends none."""
        staying = [holder for holder in holders if holder.slots]
        leaving = []
        while refusal := self._session_refusal(owner, min(slots, limit), staying, limit):
            if not (idle := self.find_idle(owner, staying, refusal)):
                raise refusal
            staying.remove(idle)
            leaving.append(idle)
        for holder in leaving:
            holder.evict()

    def find_idle(self, owner: str, holders: Sequence[Holder], refusal: Refusal) -> Holder | None:
        """The oldest idle session whose end would help against this refusal."""
        helps = (each for each in holders if refusal.code == "overloaded" or each.owner == owner)
        return next((each for each in helps if each.slots and each.idle), None)

    def spare_disk_bytes(self, owner: str) -> int:
        """What this key's audio must leave free on the disk."""
        held = self.uploaded.held[owner] + self.waiting_audio.held[owner]
        return self.limits.disk_spare_bytes + (held if self._several_keys() else 0)

    def _session_refusal(self, owner: str, slots: int, holders: list[Holder], limit: int) -> Refusal | None:
        held = slots_by_owner(holders)
        free = limit - held.total() - slots
        if free < 0:
            needs = f", and this one counts as {slots}" if slots > 1 else ""
            message = f"the server is full at {held.total()} sessions{needs}; try again shortly"
            return Refusal(503, "overloaded", message)
        sessions = sum(holder.owner == owner for holder in holders)
        allowed = self.settings.sessions_allowed(owner)
        return key_refusal(sessions, held[owner] + slots, free, allowed, self._several_keys())

    def _several_keys(self) -> bool:
        return self.settings.several_keys

    def _quota(self, limit: float, what: str, way_out: str) -> Quota:
        return Quota(limit, what, way_out, several_keys=self._several_keys)
