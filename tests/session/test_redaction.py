"""Redaction and dictation in a whole session, over scripted models."""

import json
from dataclasses import replace

import pytest

from tests.fakes import LaterModel, LoudnessVad, ScriptModel, pcm, say, spoken
from tests.gateway.jobs.helpers import client, finish
from tests.gateway.jobs.media import encode
from tests.servers import local_server
from tests.simulation import Alone
from tutti.events import Error, Final, Partial, TurnEnd, to_wire
from tutti.formats import render
from tutti_server.batcher.queue import work_seconds
from tutti_server.batcher.records import Failure, Request, Result
from tutti_server.gateway.streams.usage import foreseen_slots
from tutti_server.models.entities.model import WithEntities
from tutti_server.session.options import Options
from tutti_server.session.session import Session

BOTH = ("identifiers", "names")
SECRETS = ("Zofia", "Krak", "four", "seven", "nine")
CALL = ("Please tell Zofia in Krakow that it is five dollars.", 0.8, "It is four", 0.8, "seven nine.", 0.8)
HIDDEN = "Please tell [name] in [place] that it is five dollars. It is [identifier]"


class Entities:
    """Finds each name once only, and never after that."""

    def __init__(self):
        self.labels = {"Zofia": "person", "Krakow": "place", "Siobhan": "person"}

    def label(self, texts):
        return [tuple(self.labels.pop(word.strip(".,"), None) for word in text) for text in texts]


def scripted(*parts):
    script = ScriptModel()
    audio = spoken(script, *parts, 3.0)
    # A server warms up on real speech, which has tones of any pitch.
    script.vocabulary += ["la"] * 200
    return WithEntities(script, Entities()), audio


def run(*parts, **options):
    model, audio = scripted(*parts)
    return Alone(model, **{"language": "en", "partial_ms": 100} | options).feed(pcm(audio), 640).end()


def texts(events):
    return [event.text for event in events]


def test_nothing_hidden_reaches_any_event():
    done = run(*CALL, "Zofia knows that.", redact=BOTH, turns=True, numerals=False, translate="en")
    assert not any(secret in json.dumps(list(map(to_wire, done.events))) for secret in SECRETS)
    assert " ".join(texts(done.of(Final))) == f"{HIDDEN} [identifier]. [name] knows that."
    assert "It is [identifier]." in " ".join(turn.translation for turn in done.of(TurnEnd))
    assert any("that it is" in text for text in texts(done.of(Partial)))


def test_only_a_session_with_names_asks_the_entity_model_and_that_work_is_counted():
    for kinds in ((), ("identifiers",), BOTH):
        rows = [
            request.row for request in run(*CALL, redact=kinds).requests if request.row.task == "entities"
        ]
        assert len(rows) == 3 * (kinds == BOTH) and all(work_seconds(row) > 0 for row in rows)
    plain, naming = (
        foreseen_slots(Options(redact=k), [ScriptModel.info], lambda _: 1.45) for k in ((), BOTH)
    )
    assert (plain, naming) == (1, 2)


def test_the_entity_model_also_reads_what_a_replacement_writes():
    done = run("So shove on said so.", redact=("names",), replace=("shove on:Siobhan",))
    assert texts(done.of(Final)) == ["So [name] said so."]
    assert not any("Siobhan" in text or "shove" in text for text in texts(done.of(Partial)))


def test_a_final_whose_names_cannot_be_found_is_an_error():
    model, audio = scripted("Ask Zofia.")
    session = Session("s", Options(language="en", redact=BOTH), [model.info], LoudnessVad, bulk=True)
    outputs, events = session.feed(pcm(audio), 0.0) + session.end(), []
    while outputs:
        if isinstance(output := outputs.pop(0), Request):
            is_labelling = output.row.task == "entities"
            outcome = Failure("it broke") if is_labelling else model.transcribe([output.row])[0]
            outputs += session.take(Result(output, outcome))
        else:
            events.append(output)
    assert [(event.type, event.segment) for event in events if isinstance(event, Final | Error)] == [
        ("error", 0)
    ]


@pytest.mark.parametrize("language", ["en", None])
def test_a_segment_in_another_language_is_withheld_and_the_session_goes_on(language):
    parts = "Mon numéro est le sept quatre et je suis ici.", 2.0, "Thank you for that."
    done = run(*parts, redact=("identifiers",), language=language, turns=True)
    [error] = done.of(Error)
    assert (error.code, error.segment, error.fatal, "redact" in error.message) == (
        "unsupported_language",
        0,
        False,
        True,
    )
    assert texts(done.of(Final)) == texts(done.of(TurnEnd)) == ["Thank you for that."]
    assert not any(word in " ".join(texts(done.of(Partial))) for word in ("sept", "quatre", "numéro"))


async def test_a_language_that_a_later_model_writes_is_neither_passed_nor_translated():
    async with local_server(LaterModel()) as server:
        query = {"redact": "numbers"}
        wav = encode(say([1, 2, 3, 4, 1.0]), "wav")
        response = await server.request("POST", "/v1/audio/translations", files={"file": wav}, data=query)
    assert response.status_code == 400 and "redact" in response.text and "w1" not in response.text.lower()


async def test_the_data_folder_the_search_and_the_log_never_see_it_even_in_a_correction(tmp_path, caplog):
    model, audio = scripted(*CALL)
    caplog.set_level("DEBUG", "tutti_server")
    async with local_server(model, data_dir=tmp_path) as server:
        job = await finish(server, encode(audio, "wav"), redact=list(BOTH), language="en")
        assert await client(server).result(job, "text") == f"{HIDDEN}.\n"
        typed = {"text": "Please tell Zofia in [place] that it is six dollars. It is four seven nine."}
        changed = await server.request("PATCH", f"/v1/jobs/{job.id}/segments/0", json=typed)
        assert changed.json()["text"] == f"{HIDDEN}.".replace("five", "six")
        for phrase, count in (("Zofia", 0), ("please tell", 1)):
            assert len((await server.get("/v1/jobs", params={"search": phrase})).json()["jobs"]) == count
        stored = b"".join(path.read_bytes() for path in tmp_path.rglob("*") if path.is_file())
    assert not any(secret.lower() in (str(stored) + caplog.text).lower() for secret in SECRETS[:2])


@pytest.mark.parametrize(
    ("query", "text"),
    [
        ({"redact": "pci"}, "tell zofia comma it is [identifier]"),
        ({"redact": "pii"}, "tell [name] comma it is [identifier]"),
        (
            {"dictation": "true", "punctuate": "true", "replace": ["tell:Ask", "four"]},
            "Ask Zofia, it is seven.",
        ),
    ],
)
async def test_deepgrams_names_for_them(query, text):
    model, audio = scripted("Tell Zofia comma it is four seven.")
    async with local_server(model) as server:
        answer = await server.request("POST", "/v1/listen", content=encode(audio, "wav"), params=query)
    assert answer.json()["results"]["channels"][0]["alternatives"][0]["transcript"] == text


def test_a_mark_that_is_spoken_after_a_pause_is_not_doubled_and_line_breaks_reach_the_formats():
    parts = "Dear Ann", 0.8, "Comma.", 0.8, "New paragraph.", 0.8, "Thanks. New line. Bye.", 0.8, "Period."
    done = run(*parts, spoken_punctuation=True, turns=True, turn_max_ms=10_000, endpoint_ms=500)
    finals = done.of(Final)
    assert texts(finals) == ["Dear Ann", ",", "\n\n", "Thanks.\nBye.", ""]
    assert finals[-1].no_text == "punctuation"
    assert "".join(render(finals, "paragraphs")) == "Dear Ann,\n\nThanks.\nBye.\n"
    assert "".join(render(finals[2:], "text")) == "\nThanks.\nBye.\n"
    assert "Thanks. Bye." in "".join(render([replace(finals[3], end=99)], "srt"))
