"""Keeps Ray's processes to themselves, where Ray has no setting for it."""

import ipaddress
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import ray
from ray import serve
from ray._private import auto_init_hook, node, ray_constants
from ray.serve._private import replica

from tutti_server.gateway.server.logs import configure_logs


@contextmanager
def private_cluster() -> Iterator[None]:
    """A cluster started inside this block listens on loopback, and contacts no other host."""
    os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
    # Despite its name, this is what makes a node's address loopback on Linux too.
    os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"
    # Ray's default of 15 lets any other program on the machine starve live streams.
    os.environ.setdefault("RAY_worker_niceness", "0")
    with (
        _replaced(ray_constants, "ENABLE_RAY_CLUSTER", False),
        # Even with the dashboard and usage statistics off, this asks three clouds' metadata addresses.
        _replaced(node.Node, "start_api_server", lambda *_, **__: None),
    ):
        yield


@contextmanager
def _replaced(owner: object, name: str, value: object) -> Iterator[None]:
    original = getattr(owner, name)
    setattr(owner, name, value)
    try:
        yield
    finally:
        setattr(owner, name, original)


def leave_cluster() -> None:
    """Also stops a cluster that this process started."""
    # Or else a thread of Serve's that outlives the connection would start a new cluster, with Ray's defaults.
    auto_init_hook.enable_auto_connect = False
    ray.shutdown()


def set_up_replica() -> str:
    """For a replica's constructor. Returns the replica's name."""
    configure_logs()
    address = ray.util.get_node_ip_address()  # type: ignore[no-untyped-call]
    if ipaddress.ip_address(address).is_loopback:
        # After the constructor Serve opens a gRPC port on every interface, whatever the node's address.
        add_port: Callable[[object, str], int] = vars(replica)["add_port_to_grpc_server"]
        host = f"[{address}]" if ":" in address else address
        vars(replica)["add_port_to_grpc_server"] = lambda server, _: add_port(server, f"{host}:0")
    return serve.get_replica_context().replica_id.unique_id
