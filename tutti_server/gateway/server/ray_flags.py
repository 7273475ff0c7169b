"""Which flags of `tutti serve` go with --ray, and which cannot."""

from collections.abc import Iterable

import typer

from tutti_server.gateway.settings import StartError

_ONLY_WITH_RAY = ("gateways", "replicas", "replica_gpus", "replica_cpus", "scale_down_s")


def check_ray_flags(context: typer.Context) -> None:
    """Raises StartError for a flag that would be ignored, or would hold for one replica alone."""
    flags = context.params
    if not flags["ray"]:
        if flags["address"]:
            raise StartError(f"{flags['address']!r} is not a flag; a Ray cluster's address goes after --ray")
        if flag := _given(context, _ONLY_WITH_RAY):
            raise StartError(f"{flag} needs --ray")
        return
    if flags["wyoming_port"] is not None:
        raise StartError(
            "--wyoming-port cannot go with --ray: its sessions would escape the deployment's limits; "
            "give Home Assistant a plain `tutti serve`"
        )
    if _given(context, ["api_key", "metrics_key"], ("COMMANDLINE",)):
        raise StartError(
            "Ray logs and shows the command line and Serve's config file, "
            "so with --ray set keys in TUTTI_API_KEY and TUTTI_METRICS_KEY, or in the file of --config"
        )
    if flags["device"] not in ("auto", "cpu", "cuda"):
        raise StartError("Ray gives each replica its GPU, so with --ray, --device is auto, cpu or cuda")
    if (flags["device"], bool(flags["replica_gpus"])) == ("cpu", True):
        raise StartError("--replica-gpus cannot go with --device cpu; leave one out")


def _given(
    context: typer.Context,
    names: Iterable[str],
    sources: tuple[str, ...] = ("COMMANDLINE", "ENVIRONMENT", "DEFAULT_MAP"),
) -> str | None:
    """The first of these flags that the user set."""
    for name in names:
        if (source := context.get_parameter_source(name)) and source.name in sources:
            return "--" + name.replace("_", "-")
    return None
