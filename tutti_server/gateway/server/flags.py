"""The flags of `tutti serve`, which are also a Serve config file's args. Needs only the client's packages."""

import os
import re
from collections.abc import Iterable
from dataclasses import fields, replace
from enum import StrEnum
from functools import cache
from pathlib import Path
from typing import Annotated, Any

import typer
from platformdirs import user_data_path

from tutti_server.gateway.server.config import Config, bare_keys, check_key, check_keys_differ, read_config
from tutti_server.gateway.server.plan import Bounds, Plan
from tutti_server.gateway.server.ray_flags import check_ray_flags
from tutti_server.gateway.settings import Limits, Settings, StartError

_DEFAULT = Settings()
#: With the accounts, these follow the config file while the server runs.
KEY_FLAGS = ("api_key", "metrics_key")


class VadName(StrEnum):
    SILERO = "silero"
    WEBRTC = "webrtc"


def _variable(name: str) -> str:
    return "TUTTI_" + name.upper().replace("-", "_")


def _flag(name: str, meaning: str, **more: Any) -> Any:
    return typer.Option(f"--{name}", envvar=_variable(name), help=meaning, **more)


def _port_flag(name: str, meaning: str, default: int | None) -> Any:
    def parse(value: str | int) -> int | None:
        text = str(value).strip()
        # Beside a Service named tutti, Kubernetes gives every pod TUTTI_PORT=tcp://ADDRESS:PORT.
        if text.startswith("tcp://") and text == os.environ.get(_variable(name)):
            return default
        if not re.fullmatch("[0-9]{1,5}", text) or int(text) > 65535:
            raise typer.BadParameter(f"{text!r} is not a number from 0 to 65535")
        return int(text)

    return _flag(name, meaning, parser=parse, metavar="PORT")


def _use_config(context: typer.Context, path: Path | None) -> Path | None:
    """Runs before the other flags are read. The file's values become their defaults."""
    if path:
        # Not resolved: Kubernetes changes a mounted file by pointing a link elsewhere.
        path = path.expanduser().absolute()
        context.default_map, context.meta["accounts"] = read_config(path, context)
    return path


def read_flags(
    context: typer.Context,
    address: Annotated[
        str | None,
        typer.Argument(envvar="TUTTI_RAY_ADDRESS", help="After --ray: the cluster's HOST:PORT, or auto."),
    ] = None,
    config: Annotated[
        Path | None,
        _flag(
            "config",
            "A TOML file with any of these flags, and accounts.",
            is_eager=True,
            callback=_use_config,
        ),
    ] = None,
    host: Annotated[str, _flag("host", "The address to listen on.")] = _DEFAULT.host,
    port: Annotated[int, _port_flag("port", "0 takes a free port.", _DEFAULT.port)] = _DEFAULT.port,
    wyoming_port: Annotated[
        int | None, _port_flag("wyoming-port", "Also serve Home Assistant here, with no key.", None)
    ] = None,
    model: Annotated[
        list[str] | None,
        _flag(
            "model",
            "A Hugging Face id, a folder, or module:Class. Repeat it, in order of preference.",
            show_default=_DEFAULT.model,
        ),
    ] = None,
    entity_model: Annotated[
        str,
        _flag(
            "entity-model", "For redact=names: dslim/bert-base-NER, a folder, none, or auto if downloaded."
        ),
    ] = _DEFAULT.entity_model,
    device: Annotated[str, _flag("device", "auto, cpu, cuda, or several: cuda:0,cuda:1.")] = _DEFAULT.device,
    workers: Annotated[
        int | None,
        _flag(
            "workers", "Batches that run at once on each device: by default 1, or 2 on a GPU.", min=1, max=256
        ),
    ] = None,
    vad: Annotated[VadName, _flag("vad", "webrtc is cheaper, but takes noise for speech.")] = VadName.SILERO,
    max_sessions: Annotated[
        int | None, _flag("max-sessions", "By default, what the model's measured speed allows.", min=1)
    ] = None,
    max_sessions_per_key: Annotated[
        int | None, _flag("max-sessions-per-key", "A cap for each account that has none.", min=1)
    ] = None,
    api_key: Annotated[list[str] | None, _flag("api-key", "Repeat it, or join keys with commas.")] = None,
    metrics_key: Annotated[
        list[str] | None, _flag("metrics-key", "Reads only the status, and every account's metrics.")
    ] = None,
    allow_origin: Annotated[
        list[str] | None, _flag("allow-origin", "A site whose pages may use the server; repeatable.")
    ] = None,
    tls_cert: Annotated[Path | None, _flag("tls-cert", "A PEM certificate chain.", exists=True)] = None,
    tls_key: Annotated[Path | None, _flag("tls-key", "Its PEM private key.", exists=True)] = None,
    batch_ms: Annotated[
        int | None, _flag("batch-ms", "The longest a batch should take; by default, measured.", min=1)
    ] = None,
    batch_rows: Annotated[
        int, _flag("batch-rows", "The most requests in a batch.", min=1)
    ] = _DEFAULT.batch_rows,
    batch_window_ms: Annotated[
        int, _flag("batch-window-ms", "How long a free worker waits for a fuller batch.", min=0, max=10_000)
    ] = _DEFAULT.batch_window_ms,
    tempo: Annotated[
        float, _flag("tempo", "Hear finals this much faster: more streams, more errors.", min=1, max=2)
    ] = _DEFAULT.tempo,
    drain_s: Annotated[
        float, _flag("drain-s", "After SIGTERM, how long a speaker has to reach a pause.", min=0)
    ] = _DEFAULT.drain_s,
    data_dir: Annotated[
        Path | None, _flag("data-dir", "Where jobs are kept; by default, in your user's data folder.")
    ] = None,
    no_jobs: Annotated[bool, _flag("no-jobs", "Refuse /v1/jobs, and keep no data folder.")] = False,
    max_jobs: Annotated[int, _flag("max-jobs", "The most unfinished jobs.", min=1)] = Limits.jobs_queued,
    max_upload_mb: Annotated[
        int, _flag("max-upload-mb", "The largest file, in MiB.", min=1)
    ] = Limits.upload_bytes >> 20,
    max_data_mb: Annotated[
        int, _flag("max-data-mb", "The most that jobs keep on disk, in MiB.", min=1)
    ] = Limits.data_bytes >> 20,
    keep_jobs_h: Annotated[
        float, _flag("keep-jobs-h", "Hours until a finished job is deleted.", min=0.0001, max=1e6)
    ] = Limits.job_keep_s / 3600,
    webhook_host: Annotated[
        list[str] | None, _flag("webhook-host", "A HOST or HOST:PORT that jobs may call back; repeatable.")
    ] = None,
    url_host: Annotated[
        list[str] | None, _flag("url-host", "A HOST or HOST:PORT that audio may be fetched from; repeatable.")
    ] = None,
    ray: Annotated[bool, _flag("ray", "Run on Ray Serve: at ADDRESS, or else on this machine.")] = False,
    gateways: Annotated[str, _flag("gateways", "With --ray: gateway replicas, as 2 or 2-8.")] = "1",
    replicas: Annotated[str, _flag("replicas", "With --ray: model replicas, as 2 or 2-8.")] = "1",
    replica_gpus: Annotated[
        float | None,
        _flag("replica-gpus", "A model replica's share of a GPU; by default 1.", min=0.01, max=1),
    ] = None,
    replica_cpus: Annotated[int | None, _flag("replica-cpus", "A model replica's cores.", min=1)] = None,
    scale_down_s: Annotated[
        float, _flag("scale-down-s", "How long a replica is spare before it goes.", min=0)
    ] = Plan.scale_down_s,
) -> tuple[Settings, Plan | None]:
    """A Typer command. The plan is None without --ray. Raises StartError."""
    check_ray_flags(context)
    # A flag sets the setting of its name. Those below are read or put together first.
    accounts = context.meta.get("accounts", ())
    given = locals()
    settings = replace(
        Settings(**{each.name: given[each.name] for each in fields(Settings) if each.name in given}),
        model=_models(context, model) if model else _DEFAULT.model,
        api_key=bare_keys(keys_in("api_key", api_key or []), accounts),
        metrics_key=keys_in("metrics_key", metrics_key or []),
        keys_not_from_config=tuple(name for name in KEY_FLAGS if _is_set_outside_config(context, name)),
        allow_origin=_origins(allow_origin or []),
        data_dir=None if no_jobs else data_folder(data_dir),
        webhook_host=_hosts("webhook-host", webhook_host or []),
        url_host=_hosts("url-host", url_host or []),
        limits=Limits(
            jobs_queued=max_jobs,
            upload_bytes=max_upload_mb << 20,
            data_bytes=max_data_mb << 20,
            job_keep_s=keep_jobs_h * 3600,
        ),
    )
    check_keys_differ(settings)
    if max_sessions_per_key and not settings.has_keys:
        raise StartError("--max-sessions-per-key needs --api-key or accounts; or use --max-sessions")
    if metrics_key and not settings.has_keys:
        raise StartError("--metrics-key needs --api-key or accounts; without keys, anyone reads the metrics")
    if no_jobs and settings.webhook_host and not ray:
        raise StartError("--webhook-host cannot go with --no-jobs: only jobs call back; leave one out")
    if not ray:
        return settings, None
    counts = Bounds.parse("gateways", gateways), Bounds.parse("replicas", replicas)
    return settings, Plan(address, *counts, replica_gpus, replica_cpus, scale_down_s)


def data_folder(given: Path | None) -> Path:
    return (given or user_data_path("tutti", appauthor=False)).expanduser()


def config_in(path: Path) -> Config:
    """Also checks the lists that `read_flags` would refuse at the next start. Raises StartError."""
    config = read_config(path, _own_context())
    _origins(config.flags.get("allow_origin", []))
    for flag in ("webhook-host", "url-host"):
        _hosts(flag, config.flags.get(flag.replace("-", "_"), []))
    return config


@cache
def _own_context() -> typer.Context:
    command = typer.Typer(add_completion=False)
    command.command()(read_flags)
    return typer.Context(typer.main.get_command(command))


def _is_set_outside_config(context: typer.Context, name: str) -> bool:
    source = context.get_parameter_source(name)
    return bool(source and source.name in ("COMMANDLINE", "ENVIRONMENT"))


def _split(values: Iterable[str]) -> tuple[str, ...]:
    return tuple(part for value in values for part in re.split(r"[,\s]+", value) if part)


def _models(context: typer.Context, values: list[str]) -> str:
    # Typer cuts a variable at its spaces, which a folder's name may hold. Only commas part its models.
    source = context.get_parameter_source("model")
    return os.environ[_variable("model")] if source and source.name == "ENVIRONMENT" else ",".join(values)


def keys_in(name: str, values: Iterable[str]) -> tuple[str, ...]:
    """The keys of one of KEY_FLAGS. Raises StartError."""
    what, may_be_hashed = ("an --api-key", False) if name == "api_key" else ("a --metrics-key", True)
    # An unset shell variable must not quietly leave the server open.
    keys = (key for value in values for key in _split([value]) or [""])
    return tuple(check_key(key, what, may_be_hashed=may_be_hashed) for key in keys)


def _origins(values: Iterable[str]) -> tuple[str, ...]:
    origins = tuple(origin.lower().rstrip("/") for origin in _split(values))
    for origin in origins:
        if not re.fullmatch(r"[a-z][a-z0-9+.-]*://[^/*]+", origin):
            raise StartError(f"--allow-origin {origin!r} is not an origin; write it as https://example.com")
    return origins


def _hosts(flag: str, values: Iterable[str]) -> tuple[str, ...]:
    hosts = tuple(host.lower() for host in _split(values))
    for host in hosts:
        if not re.fullmatch(r"([\w.-]+|\[[0-9a-f:.]+\])(:[0-9]{1,5})?", host):
            way_out = "write it as example.com, example.com:8443 or [::1], with no scheme, path or wildcard"
            raise StartError(f"a --{flag} is not a host; {way_out}")
    return hosts
