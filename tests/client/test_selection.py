"""Which files of a folder are sent: strays, credentials, links and `!` lines."""

import base64
import json
import os
import random
import subprocess
import sys
import textwrap

import pyrage
import pytest

from appliance.client import ApplianceError
from appliance.client.credentials import Scanner, Secret
from appliance.client.holder import Holder
from appliance.client.login import key_path
from appliance.client.selection import Reason, select
from tests.support.home import CHECKOUT, make_key, write_files

CHANCE = random.Random(1)


def new_token():
    return "appliance_" + base64.urlsafe_b64encode(CHANCE.randbytes(32)).decode().rstrip("=")


def scan(text):
    return Scanner().scan([text.encode()])


@pytest.fixture(scope="module")
def keys(tmp_path_factory):
    folder = tmp_path_factory.mktemp("keys")
    options = {
        "openssh": ["ed25519"],
        "pkcs1": ["rsa", "-b", "1024", "-m", "PEM"],
        "pkcs8": ["ecdsa", "-m", "PKCS8"],
        "locked": ["ecdsa", "-m", "PEM", "-N", "a passphrase"],
    }
    body = textwrap.fill(base64.b64encode(CHANCE.randbytes(300)).decode(), 64)
    return {name: make_key(folder / name, *words).read_text() for name, words in options.items()} | {
        "pgp": f"-----BEGIN PGP PRIVATE KEY BLOCK-----\nComment: {'12AB ' * 9}\nComment: A <a@b.c>\n\n{body}",
        "putty": f"PuTTY-User-Key-File-3: ssh-ed25519\nPrivate-Lines: 7\n{body}\n",
        "age": f"# created: today\n{pyrage.x25519.Identity.generate()}\n",
    }


@pytest.fixture
def holder(tmp_path_factory, monkeypatch):
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path_factory.mktemp("config")))
    Holder.load_or_make(key_path())
    return key_path().read_text()


FORMS = {
    "plain": str,
    "crlf": lambda key: "\ufeff" + key.replace("\n", "\r\n"),
    "service account": lambda key: json.dumps({"private_key": key}).replace("/", "\\/"),
    "notebook": lambda key: json.dumps({"cells": [{"source": key.splitlines(True)}]}, indent=4),
    "json in json": lambda key: json.dumps(json.dumps(key)),
    "yaml": lambda key: "key: |\n" + textwrap.indent(key, " " * 12),
    "one line": lambda key: key.replace("\n", " "),
    "source": lambda key: " +\n".join(f'    "{line}\\n"' for line in key.splitlines()),
}


@pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)
def test_a_private_key_is_found_however_it_is_quoted(keys, holder, form):
    assert {name: scan(form(key)) for name, key in keys.items()} == dict.fromkeys(keys, Secret.KEY)
    assert scan(keys["openssh"] + form(holder)) is Secret.OWN


def test_every_token_is_found_and_no_mention_is(keys):
    assert {scan(f'"a\\n{new_token()}"') for _ in range(500)} == {Secret.TOKEN}
    assert Scanner().scan([f"TOKEN={new_token()}\r\n".encode("utf-16")]) is Secret.TOKEN
    mentions = [
        'if line == "-----BEGIN OPENSSH PRIVATE KEY-----":\n    digest = "' + "0a" * 32,
        "-----BEGIN PRIVATE KEY-----\n...\n-----END PRIVATE KEY-----",
        "PuTTY-User-Key-File-3, Private-Lines: 1 and AGE-SECRET-KEY-1...",
        "appliance_" + "oldest_pending_job_seconds".rjust(43, "a"),
        keys["pkcs8"].replace("PRIVATE", "PUBLIC"),
    ]
    assert [text for text in mentions if scan(text)] == []
    assert set(select(CHECKOUT / "appliance").left_out.values()) <= {Reason.STRAY, Reason.GIT_RULE}


def test_a_secret_is_found_wherever_a_chunk_ends(keys, holder):
    scanner = Scanner(ours := new_token())
    texts = {ours: Secret.OWN, holder: Secret.OWN, new_token(): Secret.TOKEN, keys["pgp"]: Secret.KEY}
    for text, secret in texts.items():
        data = b" " * 5000 + text.encode() + b" " * 5000
        assert {scanner.scan([data[:cut], data[cut:]]) for cut in range(4990, 5500)} == {secret}


def test_strays_credentials_and_results_are_left_out_each_with_its_reason(tmp_path, keys):
    strays = [
        ".git/",
        "sub/.git",
        "a/__pycache__/",
        ".DS_Store",
        "a/._b.py",
        "node_modules/",
        "conda/",
        "py3/",
    ]
    credentials = ".env .env.local .envrc a/prod.env .netrc .aws/ .ssh/ .mcp.json .npmrc .pypirc .kube/"
    credentials += " .git-credentials .docker/config.json"
    expected = dict.fromkeys(strays, Reason.STRAY) | dict.fromkeys(credentials.split(), Reason.CREDENTIALS)
    kept = [".docker/Dockerfile", ".gitignore", "env/main.py", "logs/mine", "logs/stdout", "model/output/a"]
    files = dict.fromkeys([*kept, *(path + "x" * path.endswith("/") for path in expected)], "")
    files |= dict.fromkeys(["fix/stdout", "fix/stderr", "job-0123456789/output/a", "conda/conda-meta/a"], "")
    files |= {
        "big.bin": bytes(3 << 20) + keys["pkcs1"].encode(),
        "notes.md": new_token(),
        ".gitignore": "!.env",
    }
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path / "py3"], check=True)
    found = select(write_files(tmp_path, files))
    assert found.paths == kept
    assert found.left_out == expected | {
        "fix/": Reason.RESULTS,
        "job-0123456789/": Reason.RESULTS,
        "big.bin": Reason.KEY,
        "notes.md": Reason.TOKEN,
    }
    said = "\n".join(found.notes())
    assert all(path in said for path in ("py3/", ".netrc", "fix/", "big.bin", "notes.md", ".applianceignore"))
    assert select(tmp_path / ".aws").paths == []


def test_the_advised_line_sends_any_file_but_the_holders_key_and_the_token_in_use(tmp_path, keys, holder):
    token = new_token()
    wanted = {".env": "", "data/a/small.csv": "", ".ssh/config": "", "key": keys["age"], "old": new_token()}
    never = {"copy": keys["openssh"] + holder, "saved-again": holder, ".mcp.json": json.dumps([token])}
    others = {"data/a/big.csv": "", ".ssh/id": "", "data/main.py": "", "later/a": ""}
    lines = "".join(f"!/{path}\n" for path in wanted | never) + "!*.py\n!later/a\nlater/"
    write_files(tmp_path, wanted | never | others | {".gitignore": "data/", ".applianceignore": lines})
    (tmp_path / "saved-again").chmod(0o600)
    subprocess.run(["ssh-keygen", "-qp", "-N", "", "-f", tmp_path / "saved-again"], check=True)
    assert (tmp_path / "saved-again").read_text() != holder
    found = select(tmp_path, token=token)
    assert found.paths == sorted([*wanted, ".gitignore", ".applianceignore"])
    assert {path for path, reason in found.left_out.items() if reason is Reason.OWN_SECRET} == set(never)
    assert found.exposed == ["key", "old"]


@pytest.mark.parametrize(
    "lines", ["/*\n!/src/\n!/src/**", "*\n!*/\n!src/*", "!*", "/*\n!/src/\n!/src/?*"], ids=repr
)
def test_a_wildcard_sends_no_stray_credential_or_key_that_no_line_names(tmp_path, keys, lines):
    sent = {"src/main.py": "", "src/ignored.csv": "", "src/.env.example": "", "src/test[1].key": keys["age"]}
    kept_back = {"src/.env": "A=1", "src/.git/config": "", "src/.aws/config": "", "src/id": keys["openssh"]}
    named = "!/src/.env.example\n!test\\[1\\].key"
    rules = {".gitignore": "*.csv", ".applianceignore": f"{lines}\n{named}\n!src/*"}

    found = select(write_files(tmp_path, sent | kept_back | rules))

    assert {path for path in found.paths if path.startswith("src/")} == set(sent)
    assert {path: reason for path, reason in found.left_out.items() if path.startswith("src/")} == {
        "src/.env": Reason.CREDENTIALS,
        "src/.git/": Reason.STRAY,
        "src/.aws/": Reason.CREDENTIALS,
        "src/id": Reason.KEY,
    }


def test_a_link_is_sent_as_its_file_only_if_that_file_is_sent(tmp_path, keys):
    files = {"lib/real.sh": "echo", ".env": "A=1", "key": keys["openssh"], "data/a": "", ".gitignore": "data"}
    root = write_files(tmp_path / "project", files)
    (root / "lib/real.sh").chmod(0o755)
    links = {"a": "lib/real.sh", "lib/b": "../a", "c": root / "a", "d": ".env", "e": "key", "f": "data/a"}
    for name, target in links.items():
        (root / name).symlink_to(target)
    found = select(root)
    assert {path for path, reason in found.left_out.items() if reason is Reason.LINK} == {"d", "e", "f"}
    copy = tmp_path / "copy"
    sent = {file.path: file for file in found.snapshot(copy)}
    assert list(sent) == [".gitignore", "a", "c", "lib/b", "lib/real.sh"] and sent["lib/b"].executable
    assert (copy / "lib/b").read_text() == "echo" and not (copy / "lib/b").is_symlink()

    (root / "lib/real.sh").unlink()
    (root / "lib/real.sh").symlink_to(root / ".env")
    with pytest.raises(ApplianceError, match="is a link"):
        found.snapshot()


@pytest.mark.parametrize("target", ["../outside", "..", "nowhere", "bad", "folder", "pipe"])
def test_any_other_link_is_an_error_that_names_it_unless_it_is_ignored(tmp_path, target):
    root = (
        write_files(tmp_path, {"outside": "", "project/folder/a": "", "project/.gitignore": "pipe"})
        / "project"
    )
    os.mkfifo(root / "pipe")
    (root / "bad").symlink_to(target)
    with pytest.raises(ApplianceError, match=r"^'bad' is a link"):
        select(root)
    assert "bad" in select(write_files(root, {".applianceignore": "bad"})).left_out
