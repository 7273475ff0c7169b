"""What Serve calls to route a batch and to size a deployment. Serve pickles this module by value."""

import math
from statistics import fmean
from typing import Any

from ray.serve.config import AutoscalingContext
from ray.serve.request_router import PendingRequest, RequestRouter, RunningReplica

#: The figure under which each replica reports how many of its kind the roster wants.
WANTED = "wanted"


class NamedReplicaRouter(RequestRouter):
    """Sends a batch to the replica that the scheduler chose or, if that has gone, to the least busy."""

    async def choose_replicas(
        self, candidate_replicas: list[RunningReplica], pending_request: PendingRequest | None = None
    ) -> list[list[RunningReplica]]:
        if not pending_request:
            return [candidate_replicas]
        pending_request.routing_context.should_backoff = True
        name = pending_request.args[0]
        return [
            [each for each in candidate_replicas if each.replica_id.unique_id == name],
            candidate_replicas,
        ]


def follow_roster(context: AutoscalingContext) -> tuple[int, dict[str, Any]]:
    """Serve itself applies the bounds and the delays."""
    wanted = (context.aggregated_metrics or {}).get(WANTED)
    return max(1, math.ceil(fmean(wanted.values()))) if wanted else context.target_num_replicas, {}
