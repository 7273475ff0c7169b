"""A real Ray cluster of two nodes on this machine, on loopback."""

import logging
import os
from contextlib import contextmanager, suppress
from unittest.mock import patch

import psutil
import ray
from ray import serve
from ray.cluster_utils import Cluster

from tests.servers import ROOT
from tutti_server.gateway.cluster.process import leave_cluster, private_cluster


@contextmanager
def two_nodes(cpus_each):
    """Joins it, and gives Ray's `Cluster`. Replicas can import the tests' modules."""
    with patch.dict(os.environ, PYTHONPATH=str(ROOT)), private_cluster():
        cluster = Cluster()
        try:
            for _ in range(2):
                add_node(cluster, cpus_each)
            ray.init(cluster.address, logging_level=logging.WARNING)
            yield cluster
            serve.shutdown()
        finally:
            leave_cluster()
            cluster.shutdown()


def add_node(cluster, cpus, tries=3):
    """Ray gives a node's agent a fixed 15 s to start, which a very busy machine can miss."""
    try:
        cluster.add_node(num_cpus=cpus, object_store_memory=200 << 20, include_dashboard=False)
    except Exception as error:
        if tries == 1 or "timed out during startup" not in str(error):
            raise
        add_node(cluster, cpus, tries - 1)


def processes(cluster):
    nodes = cluster.list_all_nodes()
    tops = [
        psutil.Process(each.process.pid)
        for node in nodes
        for kind in node.all_processes.values()
        for each in kind
    ]
    return [each for top in tops for each in (top, *top.children(recursive=True))]


def replicas(cluster, kind):
    """The live processes of the `gateway`, `model`, `jobs` or `roster` deployment."""
    found = []
    for process in processes(cluster):
        with suppress(psutil.NoSuchProcess):
            if f"ServeReplica:tutti:{kind}" in " ".join(process.cmdline()):
                found.append(process)
    return found
