"""How many replicas a deployment may have, and what each is given. Imports no Ray."""

import re
from dataclasses import dataclass
from typing import NamedTuple

from tutti_server.gateway.settings import StartError


class Bounds(NamedTuple):
    fewest: int
    most: int

    @classmethod
    def parse(cls, flag: str, text: str) -> "Bounds":
        """Raises StartError."""
        match = re.fullmatch(r"\s*([0-9]{1,4})\s*(?:-\s*([0-9]{1,4})\s*)?", text)
        if not match or not 1 <= int(match[1]) <= int(match[2] or match[1]):
            raise StartError(
                f"--{flag} {text!r} is not valid; give a count of 1 or more, or bounds such as 1-4"
            )
        return cls(int(match[1]), int(match[2] or match[1]))


@dataclass(frozen=True)
class Plan:
    #: The cluster to join, or None to start one on this machine.
    address: str | None
    gateways: Bounds
    replicas: Bounds
    #: For each model replica. None follows the device and the cluster.
    replica_gpus: float | None = None
    replica_cpus: int | None = None
    scale_down_s: float = 120
