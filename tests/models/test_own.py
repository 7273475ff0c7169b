import json
import subprocess
import sys
import textwrap
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from tests.fakes import pcm, say
from tests.models.families import two_sessions
from tests.servers import ROOT, TUTTI, local_server
from tests.wire import dial, exchange, of_type, text_of, wer
from tutti_server.batcher.records import ModelError, Row, TimedWord, Transcript
from tutti_server.gateway.settings import StartError
from tutti_server.models.loading import load_model

ROW = Row(np.zeros(16_000, np.float32))
WORD = {"word": "secret", "start": 0, "end": 0.5, "confidence": 1}


@pytest.fixture
def load(tmp_path, monkeypatch):
    """`load(source)` writes it to mine.py in the current folder, and loads its `Mine`."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", sys.path.copy())

    def load(source="", name="mine:Mine"):
        (tmp_path / "mine.py").write_text(textwrap.dedent(source))
        return load_model(name, "cpu")

    yield load
    for name in ("mine", "own_model"):
        sys.modules.pop(name, None)


def returning(expression, attributes="pass"):
    return f"class Mine:\n {attributes}\n def transcribe(self, rows): return {expression}"


async def test_the_sample_serves_two_sessions_in_one_batch(load, samples, monkeypatch):
    monkeypatch.chdir(ROOT / "samples")
    model, clips = load(name="own_model:TinyWhisper"), [samples[1], samples[4]]
    for clip, finals in zip(clips, await two_sessions(model, clips, ({"language": "en"}, {})), strict=True):
        assert wer(clip.text, text_of(finals)) < 30


def test_a_package_in_the_current_folder_is_served_and_shadows_nothing(tmp_path, hello):
    (tmp_path / "speech").mkdir()
    (tmp_path / "speech/mine.py").write_text(
        "from helper import TEXT\nimport tutti.bench, jiwer, wave\n" + returning("[TEXT] * len(rows)")
    )
    (tmp_path / "helper.py").write_text("TEXT = 'from next door'")
    for stray in ("tutti", "tutti_server", "jiwer", "wave", "onnxruntime"):
        (tmp_path / f"{stray}.py").write_text("raise SystemExit('shadowed')")
    flags = ["--model", "speech.mine:Mine", "--device", "cpu", "--format", "jsonl"]
    done = subprocess.run([*TUTTI, "transcribe", hello.path, *flags], cwd=tmp_path, capture_output=True)
    assert done.returncode == 0, done.stderr
    finals = of_type(list(map(json.loads, done.stdout.splitlines())), "final")
    assert {final["text"] for final in finals} == {"from next door"}


async def test_options_are_refused_unless_the_class_declares_them(load):
    async with local_server(load(returning("[''] * len(rows)"))) as server:
        for option in ({"language": "en"}, {"hint": "Tutti"}):
            async with dial(server, **option) as socket:
                assert json.loads(await socket.recv())["code"] == "bad_option"


async def test_each_row_carries_its_sessions_options(load):
    declared = "languages = ['en', 'fr']; takes_hints = True"
    model = load(returning("[f'{row.language} {row.hints}' for row in rows]", declared))
    async with local_server(model) as server:
        assert text_of(await exchange(server, [pcm(say([1]))], language="fr-CA", hint="a")) == "fr ('a',)"
        assert text_of(await exchange(server, [pcm(say([1]))])) == "None ()"


def test_a_result_may_carry_words(load):
    model = load(returning(f"[{{'text': ' secret ', 'words': [{WORD}]}}]"))
    assert model.transcribe([ROW]) == [Transcript("secret", (TimedWord("secret", 0, 0.5, 1),))]


def test_the_class_may_write_to_its_audio(load):
    load(returning("[str(row.audio.fill(1)) for row in rows]")).transcribe([ROW])
    assert not ROW.audio.any()


@pytest.mark.parametrize("thread_safe", [False, True])
def test_calls_overlap_only_if_the_class_allows_it(load, thread_safe):
    model = load(f"""
        import threading
        class Mine:
            thread_safe, meeting = {thread_safe}, threading.Barrier(2, timeout={60 if thread_safe else 0.2})
            def transcribe(self, rows):
                try:
                    self.meeting.wait()
                except threading.BrokenBarrierError:
                    return ["alone"]
                return ["met"]
    """)
    with ThreadPoolExecutor(2) as pool:
        texts = {result[0].text for result in pool.map(model.transcribe, [[ROW], [ROW]])}
    assert texts == {"met" if thread_safe else "alone"}


@pytest.mark.parametrize(
    ("expression", "message"),
    [
        ("None", "returned is None; return a list"),
        ("'secret'", "returned is of type str; return a list"),
        ("('secret' for row in rows)", "type generator"),
        ("['secret'] * 2", r"2 result\(s\) for 1 row"),
        ("[b'secret']", "type bytes; return a str"),
        ("[{'transcript': 'secret'}]", "'text' is missing"),
        ("[{'text': ['secret']}]", "'text' is of type list"),
        ("[{'text': '', 'words': 'secret'}]", "'words' is of type str"),
        ("[{'text': '', 'words': ['secret']}]", "a word is of type str; give a dict with word, start"),
        ("[{'text': '', 'words': [{'word': 'secret'}]}]", "'start' is missing"),
        (f"[{{'text': '', 'words': [{WORD} | {{'end': float('nan')}}]}}]", "runs from 0 to nan"),
        (f"[{{'text': '', 'words': [{WORD} | {{'confidence': -2}}]}}]", "'confidence' is -2"),
    ],
)
def test_a_wrong_result_is_named_and_its_text_is_not(load, expression, message):
    with pytest.raises((TypeError, ValueError), match=message) as raised:
        load(returning(expression)).transcribe([ROW])
    assert "secret" not in str(raised.value)


async def test_a_class_that_cannot_batch_stops_the_server_from_starting(load):
    with pytest.raises(StartError, match=r"mine:Mine failed.*1 result\(s\) for 5 row"):
        async with local_server(load(returning("['one']"))):
            pass


@pytest.mark.parametrize(
    ("source", "name", "message"),
    [
        ("", "mien:Mine", "no module mien among the installed ones or in /"),
        ("", "mine.py:Mine", "as models.mine:MyModel"),
        ("", "./mine:Mine", "as models.mine:MyModel"),
        ("", "mine:", "as models.mine:MyModel"),
        (
            "\nimport absent",
            "mine:Mine",
            r"ModuleNotFoundError: No module named 'absent' \(line 2 of .*mine.py",
        ),
        ("class Mine", "mine:Mine", r"importing mine raised SyntaxError.*line 1"),
        ("class Ours: pass", "mine:Mine", "has no class Mine; it defines Ours"),
        ("Mine = 3", "mine:Mine", "is of type int; name the class"),
        ("class Mine: pass", "mine:Mine", "no method transcribe"),
        ("class Mine:\n async def transcribe(self, rows): ...", "mine:Mine", "is async"),
        (
            returning("[]", "def __init__(self): 1 / 0"),
            "mine:Mine",
            r"constructor.*ZeroDivisionError.*line 2",
        ),
        (returning("[]", "def __init__(self, path): ..."), "mine:Mine", "constructor.*missing 1.*'path'"),
        (returning("[]", "languages = 'en'"), "mine:Mine", "languages is 'en'; list lower-case codes"),
        (returning("[]", "languages = ['en-US']"), "mine:Mine", "list lower-case codes"),
    ],
)
def test_a_mistake_in_the_class_or_its_name_is_named(load, source, name, message):
    with pytest.raises(ModelError, match=message):
        load(source, name)


def test_a_module_that_an_installed_one_hides_is_named(load, tmp_path):
    (tmp_path / "wave.py").write_text(returning("[]"))
    with pytest.raises(ModelError, match=r"installed module wave comes before ./wave.py, so rename yours"):
        load(name="wave:Mine")
