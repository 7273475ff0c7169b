"""What the replicas tell each other. No record holds a key, text or audio."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from tutti_server.batcher.cost import Cost
from tutti_server.batcher.records import ModelInfo

#: How often gateways report, and model replicas are asked.
BEAT_S = 0.5
#: A gateway or a roster that has been silent for this long is taken for gone.
SILENT_S = 5.0

#: Figures that only grow, each under the path of its place in /v1/status or /metrics.
Counts = dict[tuple[Any, ...], float]


@dataclass(frozen=True)
class ReplicaInfo:
    """A model replica, as it describes itself."""

    name: str
    models: Sequence[ModelInfo]
    costs: Sequence[Cost]
    workers: int
    busy: int = 0
    hung: int = 0
    failed: int = 0
    utilization: float = 0.0

    @property
    def sound_workers(self) -> int:
        return max(0, self.workers - self.hung - self.failed)


@dataclass(frozen=True)
class Figures:
    """The part of the whole that one gateway has, or the jobs replica."""

    #: Its own /v1/status, in which `batches.recent` holds only what it has not yet reported.
    status: dict[str, Any]
    counts: Counts
    delays_s: list[float]
    slowdown: float
    #: The share of a core that it uses.
    cpu: float
    #: What its sessions leave unused of their slots.
    spare_slots: float = 0.0

    @property
    def jobs(self) -> dict[str, int] | None:
        """None for a gateway."""
        return self.status.get("jobs")


@dataclass(frozen=True)
class Report:
    gateway: str
    #: By owner, with those that may yet open.
    sessions: Counter[str]
    slots: Counter[str]
    #: The owners of the newcomers who wait for a slot.
    asks: list[str]
    figures: Figures
    wants_whole: bool = False
    several_keys: bool = False
    #: For those in `asks` whose account has a limit of its own.
    sessions_allowed: dict[str, int | None] = field(default_factory=dict)


@dataclass(frozen=True)
class Whole:
    """The deployment's figures: the fields of /v1/status that are not counts, and the counts."""

    status: dict[str, Any]
    counts: Counts


class Denial(NamedTuple):
    """Why a newcomer gets no slot."""

    code: str
    message: str
    #: The key may have another session, so the slot of any idle one would do.
    within_key_limit: bool = False


@dataclass(frozen=True)
class View:
    """The roster's answer to a report."""

    replicas: list[ReplicaInfo]
    limit: int
    slots_taken: int
    full: bool
    gateways_wanted: float
    #: How many gateways have work for the model replicas, and one more while a job runs.
    sharers: int
    #: For each ask, None if it has a slot.
    verdicts: list[Denial | None]
    whole: Whole | None
