"""A new line in the table of options is all that the parser, the routes, the client and the commands need."""

import asyncio
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
LINES = """
    pitch: int = _option(3, "How high.", configure=True, range=(1, 9), file_default=5)
    colours: tuple[Literal["red", "blue"], ...] = _option((), "Which colours.", commas=True)
    archive: bool = _option(False, "Keep it.", Scope.JOB)
"""


@pytest.mark.slow
def test_a_new_line_of_the_table_reaches_everything(tmp_path):
    shutil.copytree(ROOT / "tutti_server", tmp_path / "tutti_server")
    table, before = tmp_path / "tutti_server/session/options.py", "    numerals: bool"
    table.write_text(table.read_text().replace(before, LINES + before))
    env = os.environ | {"PYTHONPATH": os.pathsep.join(map(str, (tmp_path, ROOT))), "no_proxy": "*"}
    done = subprocess.run(
        [sys.executable, "-P", __file__], cwd=tmp_path, env=env, capture_output=True, text=True
    )
    assert (done.returncode, done.stdout.splitlines()[-1:]) == (0, ["checked"]), done.stderr


async def check():
    """Runs over the copy of the server that has the new lines."""
    import tutti
    from tests.client.commands import run
    from tests.gateway.jobs.helpers import SHORT, finish
    from tests.servers import local_server
    from tutti_server.session.session import Session

    seen, make = [], Session.__init__
    Session.__init__ = lambda self, name, options, *rest, **more: (
        seen.append(options) or make(self, name, options, *rest, **more)
    )
    Path("a.wav").write_bytes(SHORT)
    async with local_server(data_dir=Path("data")) as server:
        async with tutti.connect(server.url, colours=["red,blue", "red"]) as session:
            assert (session.ready.pitch, session.ready.colours) == (3, ("red", "blue"))
            await session.configure(pitch=7)
            await session.configure(colours=["red"])
            await session.end()
            _, changed, refused, _ = [event async for event in session]
            assert (changed.pitch, refused.code) == (7, "bad_option")
        for bad, words in (({"pitch": 10}, "outside 1-9"), ({"archive": True}, "archive does not apply")):
            with pytest.raises(tutti.OptionError, match=words):
                await tutti.connect(server.url, **bad).__aenter__()

        job = await finish(server, archive=True, colours="blue")
        assert [job.options[name] for name in ("pitch", "colours", "archive")] == [5, ["blue"], True]
        assert (seen[-1].pitch, seen[-1].colours, seen[-1].archive) == (5, ("blue",), True)

        for pitch, route in enumerate(("/v1/audio/transcriptions", "/page/transcribe"), 1):
            await server.request("POST", route, files={"file": SHORT}, data={"pitch": pitch})
            assert seen[-1].pitch == pitch

        flags = ["a.wav", "--url", server.url, "--pitch", "8", "--colours", "red", "--colours", "blue"]
        assert (await run("replay", "--speed", "max", *flags))[0] == 0
        assert (seen[-1].pitch, seen[-1].colours) == (8, ("red", "blue"))
        _, id, _ = await run("jobs", "submit", "--archive", *flags)
        assert (await tutti.Jobs(server.url).get(id.strip())).options["archive"] is True

        upload = (await server.get("/openapi.json")).json()["paths"]["/v1/jobs"]["post"]
        schemas = {each["name"]: each["schema"] for each in upload["parameters"]}
        assert schemas["colours"]["items"]["enum"] == ["red", "blue"] and "archive" in schemas
        wanted = {"type": "integer", "minimum": 1, "maximum": 9, "description": "How high.", "default": 5}
        assert schemas["pitch"] == wanted
    print("checked")


if __name__ == "__main__":
    asyncio.run(check())
