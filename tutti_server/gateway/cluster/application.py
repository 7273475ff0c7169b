"""Binds the deployments into one Serve application."""

import warnings
from dataclasses import replace
from functools import partial
from typing import Any

import ray
from ray import serve
from ray.serve.config import AutoscalingConfig, AutoscalingPolicy

from tutti_server.gateway.cluster.gateway_replica import GatewayReplica
from tutti_server.gateway.cluster.hooks import NamedReplicaRouter, follow_roster
from tutti_server.gateway.cluster.jobs_replica import JobsReplica
from tutti_server.gateway.cluster.model_replica import ModelReplica
from tutti_server.gateway.cluster.roster_replica import RosterReplica
from tutti_server.gateway.engine import StartEngine, start_local_engine
from tutti_server.gateway.server.plan import Bounds, Plan
from tutti_server.gateway.settings import Settings, StartError

DEFAULT_REPLICA_CPUS = 2

#: Ray gives this resource to the head node alone. The data folder is a local one, so a replica that replaces
#: a lost one must start on the same machine.
_ON_THE_HEAD = {"node:__internal_head__": 0.001}

_ENVIRONMENT = {
    # One event loop for each replica spares every batch its hand-overs between threads.
    "RAY_SERVE_RUN_USER_CODE_IN_SEPARATE_THREAD": "0",
    "RAY_SERVE_RUN_ROUTER_IN_SEPARATE_LOOP": "0",
    "RAY_SERVE_METRICS_EXPORT_INTERVAL_MS": "5000",
    # A busy replica that is slow to answer a probe should still get its batch.
    "RAY_SERVE_QUEUE_LENGTH_RESPONSE_DEADLINE_S": "1",
}


def application(settings: Settings, plan: Plan, start_engine: StartEngine | None = None) -> serve.Application:
    """Settings travel as constructor arguments, which Ray neither logs nor shows. Raises StartError."""
    _check_address(settings)
    gpus, cpus = replica_gpus(settings, plan), plan.replica_cpus or DEFAULT_REPLICA_CPUS
    limits, keyless = settings.limits, settings.with_keys(Settings())
    replicas = _deployment(
        ModelReplica,
        "model",
        # A GPU's node can then declare no CPUs, which keeps gateways off it.
        {"num_cpus": 0 if gpus else cpus, "num_gpus": gpus},
        autoscaling_config=_scaling(plan.replicas, plan),
        request_router_config={"request_router_class": NamedReplicaRouter},
        graceful_shutdown_timeout_s=limits.hang_s,
    ).bind(
        replace(keyless, device="cuda" if gpus else "cpu"),
        start_engine or partial(start_local_engine, cores=cpus),
    )
    roster = _deployment(RosterReplica, "roster", {"num_cpus": 0}).bind(keyless, replicas)
    draining_s = settings.drain_s + limits.hang_s + limits.unread_s
    jobs = _deployment(
        JobsReplica,
        "jobs",
        {"num_cpus": 0, "resources": _ON_THE_HEAD},
        graceful_shutdown_timeout_s=draining_s,
    ).bind(replace(settings, data_dir=settings.data_dir and settings.data_dir.absolute()), roster, replicas)
    gateways: serve.Application = _deployment(
        GatewayReplica,
        "gateway",
        {"num_cpus": 1},
        autoscaling_config=_scaling(plan.gateways, plan),
        graceful_shutdown_timeout_s=draining_s,
    ).bind(replace(settings, data_dir=None), roster, replicas, jobs)
    return gateways


def replica_gpus(settings: Settings, plan: Plan) -> float:
    if plan.replica_gpus is not None:
        return plan.replica_gpus
    return int(settings.device == "cuda" or (settings.device == "auto" and "GPU" in ray.cluster_resources()))


def _check_address(settings: Settings) -> None:
    if not settings.port:
        raise StartError("with port 0 each gateway would take a port of its own; name one")
    if settings.host.startswith(("127.", "localhost", "::1")) and ray.is_initialized():
        nodes = ray.nodes()  # type: ignore[no-untyped-call]
        if len({node["NodeManagerAddress"] for node in nodes if node["Alive"]}) > 1:
            raise StartError(
                f"a gateway may start on any machine of this cluster, where {settings.host} would not reach "
                "it; set the host to 0.0.0.0, and keys in TUTTI_API_KEY"
            )


def _deployment(replica: type, name: str, resources: dict[str, Any], **options: Any) -> Any:
    return serve.deployment(
        replica,
        name=name,
        ray_actor_options={**resources, "runtime_env": {"env_vars": _ENVIRONMENT}},
        # The gateways bound what is under way: one batch for each worker, and one report, from each.
        max_ongoing_requests=100_000,
        health_check_period_s=1,
        graceful_shutdown_wait_loop_s=0.5,
        max_constructor_retry_count=2,
        logging_config={"enable_access_log": False, "log_level": "WARNING"},
        **options,
    )


def _scaling(bounds: Bounds, plan: Plan) -> AutoscalingConfig:
    # metrics_interval_s is deprecated, but what is to replace it has no effect yet.
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
        return AutoscalingConfig(
            min_replicas=bounds.fewest,
            max_replicas=bounds.most,
            policy=AutoscalingPolicy(policy_function=follow_roster),  # type: ignore[no-untyped-call]
            metrics_interval_s=1,
            look_back_period_s=3,
            upscale_delay_s=2,
            downscale_delay_s=plan.scale_down_s,
        )
