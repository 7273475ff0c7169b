"""What `tutti serve --ray` and a Serve config file refuse, before any cluster is started."""

import re
import socket
import subprocess
import sys
from pathlib import Path

import pytest
import typer
import yaml
from ray.serve.schema import ServeDeploySchema

from tests.servers import ROOT, TUTTI
from tutti_server.gateway.cluster.config import build
from tutti_server.gateway.server.flags import read_flags
from tutti_server.gateway.server.plan import Bounds
from tutti_server.gateway.settings import StartError


@pytest.fixture(autouse=True)
def no_data_folder(monkeypatch):
    monkeypatch.delenv("TUTTI_DATA_DIR", raising=False)


def read(flags):
    command = typer.Typer()
    command.command()(read_flags)
    return command(flags.split(), standalone_mode=False)


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--ray --wyoming-port 10300", "--wyoming-port cannot go with --ray"),
        ("--ray --api-key secret", "set keys in TUTTI_API_KEY"),
        ("--ray --device cuda:0,cuda:1", "Ray gives each replica its GPU"),
        ("--ray --device cpu --replica-gpus 0.5", "leave one out"),
        ("--ray --replicas 4-2", "bounds such as 1-4"),
        ("--ray --replicas 0-2", "1 or more"),
        ("--ray --gateways many", "--gateways 'many' is not valid"),
        ("--url-host https://example.com/calls", "a --url-host is not a host"),
        ("--no-jobs --webhook-host example.com", "only jobs call back"),
        ("--webhook-host https://example.com/hook", "no scheme, path or wildcard"),
        ("--webhook-host *.example.com", "no scheme, path or wildcard"),
        ("--replicas 2", "--replicas needs --ray"),
        ("127.0.0.1:6379", "goes after --ray"),
    ],
)
def test_what_would_be_ignored_or_hold_for_one_replica_alone_is_refused(flags, cause):
    with pytest.raises(StartError, match=cause):
        read(flags)


def test_flags_and_variables_make_the_plan(monkeypatch):
    monkeypatch.setenv("TUTTI_API_KEY", "one,two")
    monkeypatch.setenv("TUTTI_GATEWAYS", "3")
    settings, plan = read("--ray auto --replicas 2-8 --replica-gpus 0.5")
    assert (plan.address, plan.gateways, plan.replicas) == ("auto", Bounds(3, 3), Bounds(2, 8))
    assert (plan.replica_gpus, settings.api_key) == (0.5, ("one", "two"))


def test_the_images_variables_give_ray_its_data_folder(monkeypatch):
    for name, value in re.findall(r"(TUTTI_\w+)=(\S+)", (ROOT / "Dockerfile").read_text()):
        monkeypatch.setenv(name, value)
    assert (read("--ray")[0].data_dir, read("--ray --no-jobs")[0].data_dir) == (Path("/data"), None)


@pytest.mark.parametrize(
    ("args", "cause"),
    [
        ({"api_key": ["secret"]}, "set keys in TUTTI_API_KEY"),
        ({"max_session": 4}, "No such option: --max-session"),
        ({"workers": 0}, "--workers"),
        ({"port": 0}, "a port of its own"),
        ({"wyoming_port": 10300}, "cannot go with --ray"),
    ],
)
def test_a_config_files_args_are_checked_as_flags_are(args, cause):
    with pytest.raises(StartError, match=cause):
        build(args)


def test_the_ports_that_kubernetes_injects_beside_a_service_are_ignored(monkeypatch):
    for name in ("TUTTI_PORT", "TUTTI_WYOMING_PORT"):
        monkeypatch.setenv(name, "tcp://192.0.2.1:80")
    settings, _ = read("")
    assert (settings.port, settings.wyoming_port, read("--port 9")[0].port) == (8000, None, 9)
    assert build({"device": "cpu"})
    for port in ("65536", "-1", "tcp://192.0.2.2:80"):
        with pytest.raises(typer.BadParameter, match="from 0 to 65535"):
            read(f"--port {port}")


def test_loopback_is_refused_on_a_cluster_of_several_machines(monkeypatch):
    nodes = [{"NodeManagerAddress": f"192.0.2.{number}", "Alive": True} for number in (1, 2)]
    monkeypatch.setattr("ray.is_initialized", lambda: True)
    monkeypatch.setattr("ray.nodes", lambda: nodes)
    with pytest.raises(StartError, match=r"set the host to 0\.0\.0\.0"):
        build({"device": "cpu"})
    assert build({"device": "cpu", "host": "0.0.0.0"})


def test_the_config_inside_the_kuberay_manifest_builds():
    documents = list(yaml.safe_load_all((ROOT / "deploy/kuberay.yaml").read_text()))
    (text,) = next(each for each in documents if each["kind"] == "ConfigMap")["data"].values()
    (application,) = ServeDeploySchema.model_validate(yaml.safe_load(text)).applications
    assert application.import_path == f"{build.__module__}:build"
    assert build(application.args)
    head = next(each for each in documents if each["kind"] == "RayCluster")["spec"]["headGroupSpec"]
    [mount] = head["template"]["spec"]["containers"][0]["volumeMounts"]
    assert mount["mountPath"] == application.args["data_dir"]


def test_the_kuberay_manifest_gives_ray_a_token_and_no_pod_the_services_variables():
    documents = yaml.safe_load_all((ROOT / "deploy/kuberay.yaml").read_text())
    specs = {each["kind"]: each.get("spec") for each in documents}
    cluster, job = specs["RayCluster"], specs["Job"]
    groups = [cluster["headGroupSpec"], *cluster["workerGroupSpecs"], job]
    assert {group["template"]["spec"].get("enableServiceLinks") for group in groups} == {False}
    env = {each["name"]: each for each in job["template"]["spec"]["containers"][0]["env"]}
    secret = env["RAY_AUTH_TOKEN"]["valueFrom"]["secretKeyRef"]["name"]
    assert cluster["authOptions"] == {"mode": "token", "secretName": secret}
    assert env["RAY_AUTH_MODE"]["value"] == "token"


def test_an_address_where_no_cluster_answers_is_named_at_once():
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{unheard.getsockname()[1]}"
        run = subprocess.run([*TUTTI, "serve", "--ray", address], capture_output=True, text=True)
    assert run.returncode == 1
    assert run.stderr.startswith(f"tutti: no Ray cluster answers at {address}")


def test_the_plain_server_imports_no_ray():
    modules = "tutti_server.cli, tutti_server.gateway.server.runner"
    code = f"import sys, {modules}; sys.exit('ray' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
