"""A server with several models: its flags, its status and whom it admits."""

import pytest
import typer

import tutti
from tests.fakes import LaterModel, ToneModel
from tests.servers import local_server
from tutti_server.batcher.cost import Cost
from tutti_server.gateway.server.flags import read_flags


def model_names(*flags):
    command = typer.Typer(add_completion=False)
    command.command()(read_flags)
    return command(list(flags), standalone_mode=False)[0].model_names


def test_the_model_flag_repeats_and_its_variable_takes_a_list(monkeypatch, tmp_path):
    monkeypatch.delenv("TUTTI_MODEL", raising=False)
    assert model_names() == ["nvidia/parakeet-tdt-0.6b-v3", "openai/whisper-small"]
    assert model_names("--model", "a/b") == ["a/b"]
    assert model_names("--model", "a/b", "--model", "c/d", "--model", "a/b") == ["a/b", "c/d"]
    (folder := tmp_path / "one, two").mkdir()
    assert model_names("--model", str(folder)) == [str(folder)]
    monkeypatch.setenv("TUTTI_MODEL", "/my models/first, c/d")
    assert model_names() == ["/my models/first", "c/d"]
    assert model_names("--model", "a/b") == ["a/b"]


async def test_a_session_that_needs_a_slower_model_takes_more_slots():
    async with local_server(ToneModel(), LaterModel(), max_sessions=6) as server:
        server.service.batcher.scheduler.costs = [Cost(0, 0, 0.01), Cost(0, 0, 0.04)]
        async with tutti.connect(server.url, language="zh"), tutti.connect(server.url, language="en"):
            status = await server.status()
            for costly in ({"model": "later"}, {"translate": "en"}):
                with pytest.raises(tutti.TuttiError, match="counts as"):
                    async with tutti.connect(server.url, **costly):
                        pass
            async with tutti.connect(server.url):
                assert (await server.status())["sessions"]["slots"] == 6
    assert (status["model"], status["languages"], status["translates"]) == ("tones", ["en", "fr", "zh"], True)
    assert [(each["name"], each["slots"]) for each in status["models"]] == [("tones", 1), ("later", 4)]
    assert status["sessions"]["slots"] == 5
