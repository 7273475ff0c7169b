"""The queries of deploy/grafana.json, in a real Prometheus that scrapes a server at work."""

import asyncio
import json
import math
import re
import shutil
import subprocess
from contextlib import contextmanager, suppress

import httpx
import pytest
import yaml

from tests.fakes import pcm, say
from tests.scaling.ports import free_port
from tests.servers import ROOT, Address, local_server
from tests.wire import exchange
from tutti_server.gateway.settings import Account

DASHBOARD = json.loads((ROOT / "deploy/grafana.json").read_text())
#: What Grafana would put in their place.
VARIABLES = {"$instance": ".+", "$__rate_interval": "1m", "$__range": "1m"}


@contextmanager
def prometheus_for(server, key, folder):
    """With the project's own config, but for the address, the key's file and the pace."""
    config = yaml.safe_load((ROOT / "deploy/prometheus.yml").read_text())
    [job] = config["scrape_configs"]
    job |= {"scrape_interval": "500ms", "static_configs": [{"targets": [f"127.0.0.1:{server.port}"]}]}
    job["authorization"]["credentials_file"] = str(folder / "key")
    (folder / "key").write_text(key)
    (folder / "prometheus.yml").write_text(yaml.safe_dump(config))
    address = f"127.0.0.1:{free_port()}"
    command = ["prometheus", "--config.file=prometheus.yml", "--storage.tsdb.path=series"]
    with subprocess.Popen([*command, f"--web.listen-address={address}"], cwd=folder) as process:
        try:
            yield Address(f"http://{address}")
        finally:
            process.kill()


async def series_of(prometheus, query):
    """Those with a value."""
    query = re.sub(r"\$\w+", lambda name: VARIABLES[name[0]], query)
    with suppress(httpx.TransportError):
        if (answer := await prometheus.get("/api/v1/query", params={"query": query})).status_code != 503:
            assert answer.is_success, (query, answer.text)
            return [
                each for each in answer.json()["data"]["result"] if math.isfinite(float(each["value"][1]))
            ]
    return []


@pytest.mark.skipif(not shutil.which("prometheus"), reason="install Prometheus")
async def test_every_query_gives_the_series_that_its_legend_names(tmp_path):
    accounts = Account("sales", ("a",)), Account("support", ("b",))
    async with local_server(
        accounts=accounts, metrics_key=("watcher",), data_dir=tmp_path / "data"
    ) as server:

        async def work_until(query):
            async with asyncio.timeout(60):
                while not (series := await series_of(prometheus, query)):
                    messages = [pcm(say([1, 2, 1.0])), "not a control"]
                    await exchange(server, messages, gap_s=0.1, headers={"Authorization": "Bearer a"})
                    await server.get("/v1/status")
            return series

        with prometheus_for(server, "watcher", tmp_path) as prometheus:
            await work_until("rate(tutti_errors_total[1m]) > 0")
            found = {}
            for panel in DASHBOARD["panels"]:
                for target in panel["targets"]:
                    series = found[panel["title"]] = await work_until(target["expr"])
                    legends = {
                        re.sub(
                            r"{{(\w+)}}",
                            lambda name, each=each: each["metric"][name[1]],
                            target["legendFormat"],
                        )
                        for each in series
                    }
                    assert len(legends) == len(series), panel["title"]
            variable = DASHBOARD["templating"]["list"][1]["query"]
            metric, label = re.fullmatch(r"label_values\((\w+), (\w+)\)", variable).groups()
            assert [each["metric"][label] for each in await work_until(metric)] == [
                f"127.0.0.1:{server.port}"
            ]
    audio = {
        each["metric"]["account"]: float(each["value"][1])
        for each in found["Audio by account, in this range"]
    }
    assert (audio["sales"] > 0, audio["support"]) == (True, 0)
    assert [found[title][0]["value"][1] for title in ("Ready servers", "Bad config files")] == ["1", "0"]
