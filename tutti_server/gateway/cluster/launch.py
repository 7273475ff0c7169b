"""`tutti serve --ray`: deploys the application, and takes it down again at a signal."""

import logging
import math
import re
import signal
import socket
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import Any
from urllib.parse import urlsplit

import ray
from ray import serve
from ray.exceptions import RayError
from ray.serve.exceptions import RayServeException
from ray.serve.handle import DeploymentHandle

from tutti_server.gateway.cluster.application import DEFAULT_REPLICA_CPUS, application, replica_gpus
from tutti_server.gateway.cluster.process import leave_cluster, private_cluster
from tutti_server.gateway.engine import StartEngine
from tutti_server.gateway.server.listener import bind
from tutti_server.gateway.server.plan import Plan
from tutti_server.gateway.settings import Settings, StartError
from tutti_server.models.loading import default_threads

log = logging.getLogger(__name__)

APP = "tutti"
#: Only batches on their way pass through it.
_OBJECT_STORE_BYTES = 2**30


def run(settings: Settings, plan: Plan, on_ready: Callable[[str], None]) -> None:
    """The first SIGTERM or Ctrl-C drains; a second stops at once."""
    logging.getLogger("ray.serve").setLevel(logging.WARNING)
    plan = _join(plan, plan.address) if plan.address else _start_cluster(settings, plan)
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.default_int_handler)
    try:
        with suppress(KeyboardInterrupt), deployed(settings, plan) as gateways:
            with suppress(KeyboardInterrupt):
                on_ready(gateways.url.remote().result())
                while True:
                    time.sleep(3600)
            # Deleting the application would take the model away from under the last finals.
            jobs = serve.get_deployment_handle("jobs", APP).drain.remote()
            gateways.broadcast("drain").results(return_exceptions=True)
            with suppress(RayError, RayServeException, TimeoutError):
                jobs.result(timeout_s=settings.drain_s + settings.limits.hang_s)
            # The broadcast misses a gateway that was already being scaled down.
            while "STOPPING" in serve.status().applications[APP].deployments["gateway"].replica_states:
                time.sleep(0.5)
    finally:
        leave_cluster()


@contextmanager
def deployed(
    settings: Settings, plan: Plan, start_engine: StartEngine | None = None
) -> Iterator[DeploymentHandle[Any]]:
    """On the cluster that this process has joined. Gives the gateways' handle. Raises StartError."""
    serve.start(proxy_location="Disabled", logging_config={"log_level": "WARNING"})
    if APP in serve.status().applications:
        raise StartError(f"the cluster already runs an application named {APP}; stop that one first")
    # Gateways would share their port with Serve's proxy unawares, so it is tried alone first.
    with bind(settings.host, settings.port) as sock:
        settings = replace(settings, port=sock.getsockname()[1])
    _warn_if_no_room(settings, plan)
    log.info("deploying")
    app = application(settings, plan, start_engine)
    try:
        try:
            gateways = serve.run(app, name=APP, route_prefix=None)
        except RuntimeError as error:
            deployments = serve.status().applications[APP].deployments.values()
            causes = re.findall(r"StartError: (.*)", "\n".join(each.message for each in deployments))
            raise StartError(causes[-1] if causes else str(error)) from None
        try:
            yield gateways
        finally:
            gateways.shutdown()  # type: ignore[no-untyped-call]
    finally:
        serve.delete(APP, _blocking=not isinstance(sys.exception(), KeyboardInterrupt))


def _start_cluster(settings: Settings, plan: Plan) -> Plan:
    plan = replace(plan, replica_cpus=plan.replica_cpus or max(1, default_threads() // plan.replicas.most))
    try:
        with private_cluster():
            ray.init(
                "local",
                # Ray's CPUs are only book-keeping: on one machine, what the flags ask for must fit.
                num_cpus=_cpus(plan, plan.gateways.most, plan.replicas.most),
                object_store_memory=_OBJECT_STORE_BYTES,
                include_dashboard=False,
                logging_level=logging.WARNING,
            )
    except Exception as error:  # Ray raises nothing narrower.
        raise StartError(f"Ray did not start ({error}); if the machine is very busy, try again") from None
    gpus_here, each = ray.cluster_resources().get("GPU", 0), replica_gpus(settings, plan)
    if each and plan.replicas.fewest > gpus_here * math.floor(1 / each):
        leave_cluster()
        raise StartError(
            f"{plan.replicas.fewest} model replica(s) of {each:g} GPU do not fit on the {gpus_here:g} here; "
            "lower --replicas or --replica-gpus, or use --device cpu"
        )
    # Serve's controller would print a mistyped model's name as pages of traceback. Replicas still log.
    serve.start(proxy_location="Disabled", logging_config={"log_level": "CRITICAL"})
    return plan


def _join(plan: Plan, address: str) -> Plan:
    try:
        if address != "auto":
            # Ray would go on trying for minutes.
            parts = urlsplit(f"//{address}")
            if not parts.port:
                raise ValueError("it is not HOST:PORT")
            socket.create_connection((parts.hostname, parts.port), timeout=10).close()
        ray.init(address, logging_level=logging.WARNING)
    except (OSError, ValueError) as error:
        raise StartError(
            f"no Ray cluster answers at {address} ({error}); give its head's HOST:PORT or `auto`, "
            "or no address to start one here"
        ) from None
    return plan


def _warn_if_no_room(settings: Settings, plan: Plan) -> None:
    """Not an error, since a cluster may add nodes by itself."""
    gpus = plan.replicas.fewest * replica_gpus(settings, plan)
    needs = {"CPU": _cpus(plan, plan.gateways.fewest, 0 if gpus else plan.replicas.fewest), "GPU": gpus}
    has = {name: ray.cluster_resources().get(name, 0) for name in needs}
    if any(needs[name] > has[name] for name in needs):
        log.warning("waiting for the cluster to grow", extra={"needs": needs, "has": has})


def _cpus(plan: Plan, gateways: int, replicas: int) -> int:
    return gateways + replicas * (plan.replica_cpus or DEFAULT_REPLICA_CPUS)
