"""Status, metrics and logs."""

import asyncio
import json
import logging
import re

from prometheus_client.parser import text_string_to_metric_families

from tests.fakes import pcm, say
from tests.servers import ROOT, local_server, until
from tests.wire import dial, exchange, read_until
from tutti_server.gateway.server.logs import JsonFormatter, TerminalFormatter

SPEECH = pcm(say([71, 72, 1.0]))


async def metrics_of(server):
    families = text_string_to_metric_families((await server.get("/metrics")).text)
    return {(each.name, *each.labels.values()): each.value for family in families for each in family.samples}


async def test_status_and_metrics_show_the_queue_and_then_the_batch_that_sessions_shared():
    async with local_server(max_sessions=8, batch_ms=10_000) as server:
        server.model.gate.clear()
        calls = [asyncio.create_task(exchange(server, [SPEECH], partial_ms=0))]
        await until(lambda: server.service.batcher.busy)
        calls += [asyncio.create_task(exchange(server, [SPEECH], partial_ms=0)) for _ in range(3)]
        while (waiting := await server.status())["queue"]["final"]["length"] < 3:
            await asyncio.sleep(0.01)
        gauges = await metrics_of(server)
        server.model.gate.set()
        sessions = [events[0]["session"] for events in await asyncio.gather(*calls)]
        after, counts = await server.status(), await metrics_of(server)
    assert (waiting["load"], waiting["sessions"]["active"], waiting["workers"]["busy"]) == (0.5, 4, 1)
    assert (gauges["tutti_load",], gauges["tutti_queue_length", "final"]) == (0.5, 3)
    assert gauges["tutti_queue_oldest_seconds", "final"] > 0
    assert (after["batches"]["multi_session"], after["batches"]["sizes"]) == (1, {"1": 1, "3": 1})
    assert {row["session"] for row in after["batches"]["recent"][1]["rows"]} == set(sessions[1:])
    assert counts["tutti_batch_rows_sum",] == counts["tutti_final_delay_seconds_count", "final"] == 4
    assert "w71" not in json.dumps(after)


async def test_what_clients_send_adds_no_labels():
    async with local_server() as server:

        async def misbehave(number):
            await exchange(server, [SPEECH, f'{{"type":"x{number}"}}'], hint=f"h{number}", partial_ms=0)
            async with dial(server, **{f"option{number}": 1}) as socket:
                await read_until(socket)
            await server.get(f"/route{number}")
            return {key for key in await metrics_of(server) if "partial" not in key}

        assert await misbehave(1) == await misbehave(2)
        assert (await metrics_of(server))["tutti_errors_total", "bad_option"] == 2


async def test_logs_are_json_with_the_sessions_id_and_hold_no_secret_and_no_text(caplog):
    def quote_the_client(rows):
        server.model.hook = None
        raise ValueError(rows[0].hints)

    caplog.set_level(logging.INFO, "tutti_server")
    async with local_server(api_key=("secret-key",)) as server:
        server.model.hook, headers = quote_the_client, {"Authorization": "Bearer secret-key"}
        events = await exchange(
            server, [SPEECH, "secret-text"], headers=headers, hint="secret-hint", resumable=1
        )
        await server.get("/v1/status?secret-query", headers={"Authorization": "Bearer secret-guess"})
    text = "\n".join(map(JsonFormatter().format, caplog.records))
    lines = [json.loads(line) for line in text.splitlines()]
    about_it = [line["event"] for line in lines if line.get("session") == events[0]["session"]]
    assert about_it == ["session opened", "session error", "session closed"]
    assert "ValueError" in [line.get("exception") for line in lines]
    assert not any(word in text for word in ("secret-", "w71", events[0]["resume_token"]))


async def test_a_refusals_log_line_names_the_route_and_the_option_and_no_value(caplog):
    caplog.set_level(logging.INFO, "tutti_server")
    async with local_server(api_key=("key",)) as server:
        headers = {"Authorization": "Bearer key"}
        await server.request("POST", "/v1/listen?language=secret", content=b"x", headers=headers)
        await server.request("POST", "/v1/tokens?scope=secret", headers=headers)
        await server.get("/v1/jobs/secret/result")
        await server.get("/secret", headers=headers)
    lines = [json.loads(JsonFormatter().format(each)) for each in caplog.records if each.msg == "refused"]
    assert [(line["code"], line.get("route"), line.get("option")) for line in lines] == [
        ("bad_option", "/v1/listen", "language"),
        ("bad_option", "/v1/tokens", "scope"),
        ("unauthorized", "/v1/jobs", None),
        ("not_found", None, None),
    ]
    assert "secret" not in str(lines)


def test_a_terminal_gets_lines_to_read_that_cannot_move_its_cursor():
    fields = {
        "msg": "session error",
        "levelname": "WARNING",
        "levelno": 30,
        "code": "a\x1b[2J\nb",
        "no": None,
        "_private": 1,
    }
    line = TerminalFormatter().format(logging.makeLogRecord(fields))
    assert re.sub(r"\d\d:\d\d:\d\d", "TIME", line) == r"TIME warning: session error  code=a\x1b[2J\nb"


async def test_the_manual_names_every_metric_and_every_limit():
    manual = (ROOT / "docs/operations.md").read_text()
    async with local_server() as server:
        await exchange(server, [SPEECH])
        families = text_string_to_metric_families((await server.get("/metrics")).text)
        names = [
            each.name for each in families if each.name.startswith("tutti_") and "_created" not in each.name
        ]
        names += (await server.status())["limits"]
    assert [name for name in names if f"`{name}" not in manual] == []


async def test_the_status_gives_every_limit_of_the_manuals_table():
    table = (ROOT / "docs/operations.md").read_text().partition("\n## Limits\n")[2].partition("\n#")[0]
    cells = [row.split("|")[1] for row in table.splitlines() if row.startswith("| ")][1:]
    async with local_server() as server:
        limits = (await server.status())["limits"]
    assert {name.strip("` ") for cell in cells for name in cell.split(",")} == set(limits)
    assert [limits[f"container_{name}_bytes"] >> 20 for name in ("block", "packet", "no_audio")] == [
        64,
        16,
        256,
    ]
