"""The file of `--config`."""

import hashlib
from pathlib import Path

import pytest
import typer

from tutti_server.gateway.server.flags import read_flags
from tutti_server.gateway.settings import Account, StartError

COMMAND = typer.Typer(add_completion=False)
COMMAND.command()(read_flags)
HASH = hashlib.sha256(b"s3cret").hexdigest()
SAMPLE = """\
# A team's server
port = 9000
max-sessions = 12
data_dir = "data"
model = ["./my model", "openai/whisper-small"]
webhook_host = "example.com"

[accounts.sales]
keys = ["s3cret-one", "s3cret-two"]
max_sessions = 3

[accounts."Zoë Müller"]
keys = "s3cret-three"
"""


@pytest.fixture
def read(tmp_path, monkeypatch):
    for name in ("TUTTI_DATA_DIR", "TUTTI_API_KEY"):
        monkeypatch.delenv(name, raising=False)

    def read(text, *flags):
        (tmp_path / "tutti.toml").write_bytes(text if isinstance(text, bytes) else text.encode())
        return COMMAND([*flags, "--config", str(tmp_path / "tutti.toml")], standalone_mode=False)[0]

    return read


def test_it_sets_flags_and_accounts_and_its_paths_start_at_its_own_folder(read, tmp_path):
    settings = read(SAMPLE)
    assert (settings.port, settings.max_sessions, settings.webhook_host) == (9000, 12, ("example.com",))
    assert (settings.data_dir, Path(settings.model_names[0])) == (tmp_path / "data", tmp_path / "my model")
    assert settings.accounts == (
        Account("sales", ("s3cret-one", "s3cret-two"), 3),
        Account("Zoë Müller", ("s3cret-three",)),
    )
    assert "s3cret" not in repr(settings)


def test_a_flag_wins_over_a_variable_and_that_over_the_file(read, monkeypatch):
    monkeypatch.setenv("TUTTI_PORT", "9001")
    monkeypatch.setenv("TUTTI_MAX_SESSIONS", "13")
    settings = read("port = 9000\nmax_sessions = 12\nworkers = 3", "--port", "9002")
    assert (settings.port, settings.max_sessions, settings.workers) == (9002, 13, 3)


def test_every_flag_is_known_by_its_name(read):
    for flag in typer.main.get_command(COMMAND).params:
        if flag.name != "config":
            with pytest.raises(StartError, match=f"{flag.name} takes"):
                read(f"{flag.name} = {{}}")
    assert (read("no_jobs = true").data_dir, bool(read("no_jobs = false").data_dir)) == (None, True)


@pytest.mark.parametrize(
    "saved",
    [
        SAMPLE.encode("utf-8-sig"),
        SAMPLE.replace("\n", "\r\n").encode(),
        SAMPLE.replace("9000", '"9000"').replace("= 3", '= "3"').replace('one"', 'one "').rstrip().encode(),
    ],
    ids=["bom", "crlf", "typed"],
)
def test_it_may_be_saved_as_people_save_it(read, saved):
    assert read(saved) == read(SAMPLE)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("max_session = 2", "'max_session' is not a flag .* did you mean max_sessions"),
        ("[account.a]\nkeys = ['s3cret']", "did you mean accounts"),
        ("config = 'other.toml'", "'config' is not a flag"),
        ("max_jobs = 2\nmax-jobs = 3", "max_jobs is set twice"),
        (" \n", "the file is empty"),
        ('data_dir = "a\\u0000"', "NUL"),
        ("workers = 0", "workers is not valid"),
        ("workers = 2.5", "workers is not valid"),
        ("workers = true", "workers takes a number"),
        ("port = [1, 2]", "port takes one value"),
        ("host = ''", "host is empty"),
        ("no_jobs = 'perhaps'", "no_jobs is not valid"),
        ("tls_cert = 'missing.pem'", "missing.pem"),
        ("tls_key = '''-----BEGIN PRIVATE KEY-----\ns3cret'''", "tls_key takes the path of a file"),
        ("tls_key = '-----BEGIN PRIVATE KEY----- s3cret'", "tls_key takes the path of a file"),
        ("s3cret-of-24-characters = 'a'", "may be a key.* is not a flag"),
        ("[accounts.a]\ns3cret-of-24-characters = 'Zoë'", "may be a key.* is not a setting"),
        ("[accounts.'s3cret/of+24/characters=']\nkeys = []", "may be a key.* letters and digits"),
        (f"[accounts.a]\nkeys = ['sha256:{HASH}  -']", "only 64 hex digits"),
        ("replicas = 2", "--replicas needs --ray"),
        ("api_key = s3cret", "not valid TOML.*line 1"),
        ('data_dir = "C:\\Users\\me"', "backslashes"),
        (SAMPLE.encode("utf-16"), "save it as UTF-8"),
        ("accounts = ['a']", r"\[accounts.sales\]"),
        ("[accounts.a]\nmax_sessions = 1", "the account a needs keys"),
        ("[accounts.a]\nkeys = [12345]", "the account a needs keys"),
        ("[accounts.a]\nkeys = ['s3cret']\nport = 1", "'port' is not a setting of the account a.* go above"),
        ("[accounts.a]\nkeys = ['s3cret']\nmax_sessions = 0", "max_sessions of the account a"),
        ("[accounts.a]\nkeys = ['s3cret', '']", "key 2 of the account a is empty"),
        ("[accounts.a]\nkeys = ['s3cret,other']", "a space or a comma"),
        ("[accounts.a]\nkeys = ['s3creté']", "use ASCII"),
        ("[accounts.a]\nkeys = ['sha256:s3cret']", "64 hex digits"),
        (f"[accounts.a]\nkeys = ['sha256:{hashlib.sha256().hexdigest()}']", "hash of an empty key"),
        (f"api_key = 'sha256:{'a' * 64}'", "only an account can have"),
        ("[accounts.anonymous]\nkeys = ['s3cret']", "reserved"),
        ("[accounts.'(operator)']\nkeys = ['s3cret']", "letters and digits"),
        (
            f"accounts.a.keys = ['s3cret']\naccounts.b.keys = ['sha256:{HASH}']",
            "a and b share a key",
        ),
        ("metrics_key = 's3cret'\naccounts.a.keys = ['s3cret']", "also a caller's key"),
        ("metrics_key = 's3cret'", "needs --api-key or accounts"),
    ],
)
def test_a_fault_stops_the_start_with_its_cause_and_no_key(read, text, cause):
    with pytest.raises(StartError, match=cause) as error:
        read(text)
    assert "s3cret" not in str(error.value)


def test_a_missing_file_or_a_folder_is_named(tmp_path):
    with pytest.raises(StartError, match="not a plain file"):
        COMMAND(["--config", str(tmp_path)], standalone_mode=False)
    with pytest.raises(StartError, match=r"none\.toml.*No such file"):
        COMMAND(["--config", str(tmp_path / "none.toml")], standalone_mode=False)
