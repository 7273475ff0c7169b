"""Runs the guides and examples in the docs as they are printed but for the server's port, follows the
links, and holds the manual to its length."""

import ast
import asyncio
import inspect
import json
import os
import re
import shlex
import signal
import socket
import subprocess
import sys
import tomllib
from contextlib import suppress
from dataclasses import dataclass
from itertools import dropwhile, groupby
from pathlib import Path
from types import SimpleNamespace
from urllib.parse import unquote, urlsplit
from xml.etree import ElementTree

import av
import numpy as np
import pytest
import soxr
import typer
import yaml
from markdown_it import MarkdownIt
from websockets.sync.client import connect

import tutti
from tests.servers import ROOT, TUTTI, Address
from tutti.audio import read_audio
from tutti.connection import Server
from tutti_server.batcher.records import Row
from tutti_server.cli import app
from tutti_server.models.loading import load_model

PAGES = sorted(
    [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md"), ROOT / "samples/README.md", ROOT / "js/README.md"]
)
TOKENS = {page: MarkdownIt().enable("table").parse(page.read_text()) for page in PAGES}
GUIDES = [ROOT / f"docs/{name}.md" for name in ("captions", "agents", "calls", "server")]
MOST_WORDS = 26_000
ADDRESS = "127.0.0.1:8000"
#: The start of a sample stands in for every recording that the docs name.
SPEECH, SAID = read_audio(ROOT / "samples/garden.flac")[:24_000], "little bird"
CODECS = {"wav": "pcm_s16le", "flac": "flac", "mp3": "mp3", "mp4": "aac", "m4a": "aac"}
#: Not the project's. Outside the guides they are not run, but the files and extras they name are checked.
OTHER_PROGRAMS = re.compile(
    "apt|cat|cd|ct2-transformers-converter|docker|export|ffmpeg|haproxy|hf|kill|kubectl|nginx|node|npm|nproc"
    "|chmod|openssl|pip|pytest|sed|serve|sleep|source|wait"
)
READERS = {
    "json": lambda code: [json.loads(each) for each in re.split(r"\n(?=\{)", code)],
    "xml": ElementTree.fromstring,
    "yaml": yaml.safe_load,
}
PLAIN = ("text", "")


@dataclass
class Example:
    page: Path
    line: int
    kind: str
    code: str

    @property
    def place(self):
        return f"{self.page.relative_to(ROOT)}:{self.line}"


EXAMPLES = [
    Example(page, token.map[0] + 1, token.info, token.content)
    for page, tokens in TOKENS.items()
    for token in tokens
    if token.type in ("fence", "code_block")
]


def each_example(*kinds, where=lambda code: True, but=()):
    chosen = [each for each in EXAMPLES if each.kind in kinds and each.page not in but and where(each.code)]
    return pytest.mark.parametrize("code", [each.code for each in chosen], ids=[e.place for e in chosen])


def at(server, code):
    return code.replace(ADDRESS, f"127.0.0.1:{server.port}")


def encode(target, codec):
    frame = av.AudioFrame.from_ndarray(SPEECH[None], "s16", "mono")
    frame.sample_rate = 16_000
    with av.open(str(target), "w") as file:
        stream = file.add_stream(codec, 16_000, layout="mono")
        file.mux([*stream.encode(frame), *stream.encode(None)])


@pytest.fixture
def folder(code, tmp_path, monkeypatch):
    """The current folder, with the recordings that the example names, and the samples."""
    for name, suffix in re.findall(rf"([\w*-]+\.({'|'.join(CODECS)}))\b", code):
        encode(tmp_path / name.replace("*", "any"), CODECS[suffix])
    (tmp_path / "samples").symlink_to(ROOT / "samples")
    monkeypatch.chdir(tmp_path)
    return tmp_path


def test_every_example_is_of_a_kind_that_a_test_handles():
    # tests/web/test_examples.py runs the JavaScript.
    kinds = {"python", "sh", "js", *READERS, *PLAIN}
    assert [example.place for example in EXAMPLES if example.kind not in kinds] == []


@each_example(*PLAIN)
def test_a_plain_block_hides_no_code(code):
    assert not re.search(r"^(tutti|python|curl|pip|import|docker) |^scripts/\S+$", code, re.M), (
        "mark its kind"
    )


def test_every_example_of_data_is_well_formed():
    for example in EXAMPLES:
        if example.kind in READERS:
            assert len(READERS[example.kind](example.code)), example.place


@each_example(*PLAIN, where=lambda code: f"ws://{ADDRESS}/v1/stream" in code)
def test_a_stream_url_opens_a_session(code, server):
    for url in re.findall(rf"ws://{ADDRESS}/v1/stream\S*", code):
        with connect(at(server, url), proxy=None) as session:
            assert json.loads(session.recv())["type"] == "ready"


@each_example("python")
def test_a_python_example_runs(code, server, folder, capsys, monkeypatch):
    start = Server.__init__
    monkeypatch.setattr(Server, "__init__", lambda self, url, *more: start(self, at(server, url), *more))
    final = tutti.Final(segment=0, text=SAID, start=0, end=1, words=(), reason="end", channel=0)
    # What the prose around a fragment takes as given.
    names = {
        "__name__": "__main__",
        "tutti": tutti,
        "url": server.url,
        "audio": soxr.resample(SPEECH, 16_000, 48_000).tobytes(),
        "finals": [final],
    }
    result = eval(compile(at(server, code), "example", "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT), names)
    if inspect.iscoroutine(result):
        asyncio.run(result)
    printed = capsys.readouterr().out
    if "print(" in code:
        assert SAID in printed.lower()


def test_the_example_of_a_class_serves_the_example_of_a_result(monkeypatch):
    [source], [result] = (
        [e.code for e in EXAMPLES if e.kind == "python" and e.code.startswith(start)]
        for start in ("class MyModel", '{"text"')
    )
    names = {"recognise": lambda audio: ast.literal_eval(result)}
    exec(source, names)
    monkeypatch.setitem(sys.modules, "example", SimpleNamespace(**names))
    [transcript] = load_model("example:MyModel", "cpu").transcribe([Row(np.zeros(16_000, np.float32))])
    assert transcript.text == transcript.words[0].word == "Hello."


def lines_of(code):
    """The shell's lines: a backslash or an open quote goes on to the next. A here-document is left out."""
    pending, code = "", re.sub(r" <<EOF\n.*?\nEOF$", "", code, flags=re.S | re.M)
    for line in code.replace("\\\n", " ").splitlines():
        pending += line + "\n"
        try:
            shlex.split(pending, comments=True)
        except ValueError:
            continue
        yield pending.strip()
        pending = ""
    assert not pending, "a quote is never closed"


def commands_of(line):
    """Each simple command's words, with 1 in the place of whatever the shell would substitute."""
    for inner in re.findall(r"\$\((.*?)\)", line):
        yield from commands_of(inner)
    line = re.sub(r"\$\(.*?\)|\$\w+", "1", line.replace("$PWD/", ""))
    lexer = shlex.shlex(re.sub(r" \d?> ?\S+", "", line), posix=True, punctuation_chars="|&;")
    lexer.whitespace_split = True
    for between, words in groupby(lexer, lambda word: word in ("|", "||", "&", "&&", ";")):
        if not between and (command := list(dropwhile(re.compile(r"\w+=").match, words))):
            yield command


def check_tutti(arguments):
    command = typer.main.get_command(app)
    while hasattr(command, "commands"):
        name, *arguments = arguments
        command = command.commands[name]
    command.make_context(name, arguments)


def check_python(arguments):
    match arguments:
        case ["-c", source]:
            ast.parse(source.strip())
            return
        case ["-m", "venv" | "pip" | "pytest" | "http.server", *_]:
            return
        case ["-m", module, *flags]:
            path = ROOT / module.replace("tutti.samples", "samples").replace(".", "/")
            script = path / "__main__.py" if path.is_dir() else path.with_suffix(".py")
        case [name, *flags]:
            script = ROOT / name
    source = script.read_text()
    if unseen := [flag for flag in flags if flag.startswith("--") and f'"{flag}"' not in source]:
        # Only now, as a script may be slow to import.
        assert "ArgumentParser" in source
        start = arguments[: len(arguments) - len(flags)]
        usage = subprocess.check_output([sys.executable, *start, "--help"], cwd=ROOT, text=True)
        assert set(unseen) <= set(re.findall(r"--[\w-]+", usage))


def check_names(word):
    if braces := re.fullmatch(r"(.*)\{(.*,.*)\}(.*)", word):
        for choice in braces[2].split(","):
            check_names(braces[1] + choice + braces[3])
    elif re.match(r"(benchmarks|deploy|docs|js|samples|scripts|tests)/", word):
        assert list(ROOT.glob(word)), f"there is no {word}"
    elif extras := re.fullmatch(r"\.\[(.*)\]", word):
        project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
        assert set(extras[1].split(",")) <= set(project["optional-dependencies"])


@each_example("sh")
def test_a_shell_example_names_real_commands_flags_and_files(code, folder):
    for name in re.findall(r"\w+\.(?:pem|toml)", code):
        (folder / name).write_text("# Stands in for the file.")
    for program, *arguments in (command for line in lines_of(code) for command in commands_of(line)):
        for word in (program, *arguments):
            check_names(word)
        if (name := Path(program).name) == "tutti":
            check_tutti(arguments)
        elif name == "python":
            check_python(arguments)
        else:
            assert name == "curl" or OTHER_PROGRAMS.fullmatch(name) or program.startswith("scripts/")


def can_run(command):
    """Whether it ends soon, and needs only the test's server and recordings."""
    match command:
        case ["curl", *arguments]:
            return [urlsplit(word).netloc for word in arguments if "://" in word] == [ADDRESS]
        case ["tutti", "replay" | "transcribe" | "jobs", *arguments]:
            names_a_host = any("://" in word for word in arguments)
            return not names_a_host and not {"--webhook", "--model", "--device", "--url"} & set(arguments)
    return False


def runnable(code):
    lines = (line for line in lines_of(code) if not re.search(r"\$\w", line))
    return [line for line in lines if (commands := list(commands_of(line))) and all(map(can_run, commands))]


@each_example("sh", where=runnable, but=GUIDES)
def test_a_shell_example_runs(code, server, folder):
    preamble = f"""set -eo pipefail
        curl() {{ command curl --silent --show-error --fail-with-body --noproxy '*' "$@"; }}
        tutti() {{ [ "$1" = transcribe ] || set -- "$@" --url {server.url}; {shlex.join(TUTTI)} "$@"; }}
    """
    job = "ID"
    for line in runnable(code):
        before = set(folder.rglob("*"))
        script = preamble + re.sub(r"\bID\b", job, at(server, line))
        done = subprocess.run(
            ["bash", "-c", script], capture_output=True, text=True, stdin=subprocess.DEVNULL
        )
        assert done.returncode == 0, (line, done.stdout, done.stderr)
        written = [path.read_text() for path in set(folder.rglob("*")) - before if path.is_file()]
        output = " ".join([done.stdout, *written])
        if "-F file=" in line and "/v1/jobs" in line:
            job = json.loads(output)["id"]
        elif re.search(r"tutti (replay|transcribe|jobs fetch)|/ID/(events|result)", line):
            assert SAID in output.lower(), line
        else:
            assert output.strip(), line


def follow(guide, server, folder):
    """Runs a guide's commands in one shell, checks the output that the guide shows, and returns it all."""
    examples = [example for example in EXAMPLES if example.page == guide]
    # Python's file server never ends; tests/web/test_examples.py opens the page that it would serve.
    script = "".join(each.code for each in examples if each.kind == "sh" and "http.server" not in each.code)
    (folder / "samples").symlink_to(ROOT / "samples")
    # A program, not a function, so that a signal to its process reaches the server.
    (folder / "tutti").write_text(f"""#!/bin/sh
        case $1 in
            serve) set -- "$@" --port {server.port} ;;
            transcribe | admin) ;;
            *) set -- "$@" --url {server.url} ;;
        esac
        exec {shlex.join(TUTTI)} "$@"
    """)
    (folder / "tutti").chmod(0o755)
    preamble = f"""set -eo pipefail
        PATH={shlex.quote(str(folder))}:$PATH
        unset TUTTI_DATA_DIR
        curl() {{ command curl --fail --noproxy '*' "$@"; }}
    """
    with (folder / "printed").open("w") as printed:
        shell = subprocess.Popen(
            ["bash", "-c", preamble + at(server, script)],
            cwd=folder,
            stdin=subprocess.DEVNULL,
            stdout=printed,
            start_new_session=True,
        )
    try:
        assert shell.wait() == 0
    finally:
        with suppress(ProcessLookupError):
            os.killpg(shell.pid, signal.SIGKILL)
    output = (folder / "printed").read_text()
    for shown in (each.code for each in examples if each.kind in PLAIN):
        assert shown in output
    return output


def test_the_guide_to_captions_gives_what_it_shows(server, tmp_path):
    follow(ROOT / "docs/captions.md", server, tmp_path)
    subtitles = (tmp_path / "garden.vtt").read_text()
    assert subtitles.startswith("WEBVTT")
    assert SAID in subtitles


def test_the_guide_to_recorded_calls_gives_what_it_shows(server, tmp_path):
    output = follow(ROOT / "docs/calls.md", server, tmp_path)
    assert re.search(r"--> .*\n\[speaker 1\] Our train", output)
    assert SAID in (tmp_path / "texts/garden.txt").read_text()


@pytest.mark.slow
def test_the_guide_to_a_server_starts_one_changes_its_key_measures_and_stops_it(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as unused:
        server = Address(f"http://127.0.0.1:{unused.getsockname()[1]}")
    output = follow(ROOT / "docs/server.md", server, tmp_path)
    assert SAID in output
    assert "WER" in output
    assert json.loads(output.splitlines()[-1])["sessions"]["total"] >= 2
    log = (tmp_path / "server.log").read_text()
    assert ('"draining"' in log, log.count("keys reloaded"), output.count(SAID)) == (True, 2, 3)
    assert len(re.findall(r"^support .* (stream|job) +[1-9]", output, re.M)) == 4
    assert (tmp_path / "data/jobs.sqlite").exists()


def anchors_of(page):
    """As GitHub makes them."""
    tokens, anchors = TOKENS[page], []
    for index in (index for index, token in enumerate(tokens) if token.type == "heading_open"):
        title = "".join(child.content for child in tokens[index + 1].children)
        anchors.append(re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-"))
    return anchors


def links_of(page):
    for token in (each for block in TOKENS[page] for each in (block, *(block.children or ()))):
        if token.type.startswith("html"):
            yield from re.findall(r'(?:src|href)="(.*?)"', token.content)
        elif link := token.attrGet("href") or token.attrGet("src"):
            yield link


def resolves(page, link):
    scheme, _, path, _, anchor = urlsplit(unquote(link))
    target = Path(os.path.normpath(page.parent / path)) if path else page
    return scheme or (target.exists() and (not anchor or anchor in anchors_of(target)))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_every_relative_link_and_anchor_resolves(page):
    assert [link for link in links_of(page) if not resolves(page, link)] == []


def test_the_readme_links_to_every_page():
    linked = {ROOT / urlsplit(link).path for link in links_of(ROOT / "README.md")}
    assert set(ROOT.glob("docs/*.md")) - linked == set()


def test_the_manual_stays_short():
    """As `wc -w README.md docs/*.md` counts."""
    pages = [ROOT / "README.md", *ROOT.glob("docs/*.md")]
    assert sum(len(page.read_text().split()) for page in pages) <= MOST_WORDS
