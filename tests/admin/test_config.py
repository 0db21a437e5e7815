"""`config list`, `show`, `set` and `edit`."""

import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pyrage
import pytest

from appliance.admin import signers
from appliance.admin.config_files import ChangedMeanwhile, ConfigFiles
from appliance.admin.migrate import move_ledger
from appliance.core.canonical import digest_bytes
from appliance.trust.root import MAX_FILE_BYTES, read_route, read_settings
from tests.support.folders import contents
from tests.support.home import COMMAND, make_key

pytestmark = pytest.mark.engine

READER = str(pyrage.x25519.Identity.generate().to_public())
NAMES = [
    *("appliance.toml", "allowed_signers", "revoked_keys", "readers", "gateway.toml", "tokens.toml"),
    "routes/python.toml",
]


def public(key):
    return Path(f"{key}.pub").read_text()


@pytest.fixture
def put(idle, command):
    """`config set`. Returns the exit code and the message."""

    def run(name, content, *options):
        (given := idle.folder / "given").write_bytes(
            content.encode() if isinstance(content, str) else content
        )
        return command(idle.home, "config", "set", name, given, *options)[::2]

    return run


@pytest.fixture
def editor(idle):
    """The environment for an editor that runs some Python, in which `file` is the file to edit."""
    (drafts := idle.folder / "drafts").mkdir()

    def environment(code):
        script = f"import pathlib, sys; file = pathlib.Path(sys.argv[1]); {code}"
        return {"VISUAL": "", "EDITOR": shlex.join([sys.executable, "-c", script]), "TMPDIR": str(drafts)}

    environment.drafts = lambda: [path.read_text() for path in drafts.iterdir()]
    return environment


def test_each_file_is_saved_the_same_from_windows(idle, succeeds, put):
    good = {
        "appliance.toml": "schema_version = 1\n\nslots = 7\n",
        "allowed_signers": f"operator {public(idle.key)}# more\n",
        "revoked_keys": public(make_key(idle.folder / "lost")),
        "readers": f"{READER}\n",
        "gateway.toml": "schema_version = 1\n[limits]\nqueue_entries = 5\n",
        "tokens.toml": "schema_version = 1\n",
        "routes/python.toml": idle.home.route("python").read_text().replace("signers = 1", "signers = 2"),
    }
    assert succeeds(idle.home, "config", "list").split() == list(good) == NAMES
    assert succeeds(idle.home, "config", "show", "gateway.toml") == ""

    for name, text in good.items():
        assert put(name, text.replace("\n", "\r\n").encode("utf-8-sig"))[0] == 0
        assert succeeds(idle.home, "config", "show", name) == text

    assert (read_settings(idle.home).slots, idle.client.identity().routes["python"].signers) == (7, 2)


def test_what_the_real_reader_refuses_is_not_saved(idle, put):
    before, route = contents(idle.home.config), idle.home.route("python").read_text()
    for name, content, cause in [
        *((name, "nonsense\n", f"config/{name}") for name in NAMES),
        *((name, "# é\n".encode("utf-16"), "UTF-8") for name in NAMES),
        ("appliance.toml", "schema_version = 1\nslot = 2\n", "slot"),
        ("appliance.toml", b"#" * (MAX_FILE_BYTES + 1), str(MAX_FILE_BYTES)),
        ("allowed_signers", public(idle.key), "line 1"),
        ("revoked_keys", b"SSHKRL\n\0cut", "revoked_keys"),
        ("gateway.toml", "schema_version = 1\n[webhook]\nurl = 'ftp://x'\n", "webhook.url"),
        ("routes/python.toml", route.replace('name = "python"', 'name = "other"'), "name"),
        ("routes/python.toml", route.replace('"/usr/bin/python3",', '"/bin/sh",'), "interpreter"),
        ("routes/python.toml", route.replace('"runc"', '"absent"'), "runtime"),
        ("routes/new.toml", route, "routes/python.toml"),
        ("../state/attestation.key", "x", "appliance.toml"),
        ("paused", "", "appliance.toml"),
    ]:
        code, said = put(name, content, "--yes")
        assert (code, cause in said) == (1, True), said
    assert contents(idle.home.config) == before


def test_a_file_that_is_malformed_can_be_mended(idle, put):
    before = {name: (idle.home.config / name).read_bytes() for name in (*NAMES[:3], NAMES[-1])}
    for name in before:
        (idle.home.config / name).write_text("nonsense")
    for name, data in before.items():
        assert put(name, data, *([] if data else ["--yes"]))[0] == 0
    assert {name: (idle.home.config / name).read_bytes() for name in before} == before


def test_a_stale_copy_cannot_undo_a_revocation(idle, put):
    home, shown = idle.home, idle.home.revoked_keys.read_bytes()
    signers.revoke(home, signers.read_keys(public(idle.key).encode(), "key"))
    revoked = home.revoked_keys.read_bytes()

    assert put("revoked_keys", "# mine\n", "--expect", digest_bytes(shown), "--yes")[0] == 1
    assert put("revoked_keys", "# mine\n")[0] == 1
    assert home.revoked_keys.read_bytes() == revoked
    assert put("revoked_keys", "# mine\n", "--expect", digest_bytes(revoked), "--yes")[0] == 0
    assert home.revoked_keys.read_text() == "# mine\n"


def test_a_change_made_while_the_admin_is_asked_is_kept(idle):
    with pytest.raises(ChangedMeanwhile):
        ConfigFiles(idle.home, {}).save("allowed_signers", b"", None, lambda _: idle.add_signer("second"))
    assert len(signers.list_signers(idle.home)) == 2


def test_an_empty_pipe_wipes_nothing(idle):
    assert idle.cli("config", "set", "allowed_signers", input="", check=False).returncode == 1
    assert len(signers.list_signers(idle.home)) == 1
    assert "warning" in idle.cli("config", "set", "allowed_signers", "--yes", input="").stderr


def test_a_file_keeps_its_mode_and_group(idle, put):
    (path := idle.home.config / "gateway.toml").touch(0o640)
    os.chown(path, 0, 10001)
    assert put("gateway.toml", "schema_version = 1\n")[0] == 0
    assert (path.stat().st_mode & 0o777, path.stat().st_gid) == (0o640, 10001)


def test_taking_a_reader_out_takes_the_encrypted_copies_away_at_once(idle, put):
    idle.home.held_results("job").mkdir()
    (copy := idle.home.job("job").encrypted).parent.mkdir()
    copy.touch()
    assert (put("readers", READER)[0], copy.exists()) == (0, True)
    assert (put("readers", "# nobody")[0], copy.exists()) == (0, False)


def test_a_change_that_strands_a_grant_is_asked_about(idle, put):
    idle.cli("route", "update", "python", "--allow-grants")
    idle.start()
    idle.approve(grant := idle.client.request_grant("python", jobs=1, seconds=3600).id)
    assert idle.wait(grant).ok
    changed = idle.home.route("python").read_text().replace("wall_seconds = 60", "wall_seconds = 5")

    code, said = put("routes/python.toml", changed)
    assert (code, grant in said, read_route(idle.home.route("python")).limits.wall_seconds) == (1, True, 60)
    assert put("routes/python.toml", changed, "--yes")[0] == 0
    assert idle.run().ok


def test_only_an_address_that_has_the_ledger_is_saved_and_that_needs_a_restart(idle, postgres):
    def save(url):
        line = f"database_url = '{url}'" if url else ""
        return idle.cli("config", "set", "appliance.toml", input=f"schema_version = 1\n{line}", check=False)

    url = postgres.new_database()
    assert "migrate" in save(url).stderr
    move_ledger(idle.home, url)
    assert [save(wrong).returncode for wrong in (None, postgres.new_database())] == [1, 1]
    assert read_settings(idle.home).database_url == url

    files = ConfigFiles(idle.home, {})
    moved = f"schema_version = 1\ndatabase_url = '{url}?application_name=other'\n".encode()
    assert files.save("appliance.toml", moved, None, pytest.fail).needs_restart
    assert not files.save("appliance.toml", moved + b"slots = 2", None, pytest.fail).needs_restart


def test_an_edit_is_saved_and_leaves_no_draft(idle, editor):
    idle.cli(
        "config", "edit", "appliance.toml", env=editor("file.write_text(file.read_text() + 'slots = 9')")
    )
    assert (read_settings(idle.home).slots, read_settings(idle.home).pool_size, editor.drafts()) == (9, 1, [])


@pytest.mark.parametrize(
    ("typed", "then"),
    [
        ("slots = 'many'", "pass"),
        ("slots = 9", "sys.exit(3)"),
        ("slots = 9", "open(SETTINGS, 'a').write('slots = 4')"),
    ],
    ids=["malformed", "the editor fails", "changed meanwhile"],
)
def test_a_refused_edit_keeps_what_was_typed(idle, editor, typed, then):
    text, then = f"schema_version = 1\n{typed}", then.replace("SETTINGS", repr(str(idle.home.settings)))
    ended = idle.cli(
        "config", "edit", "appliance.toml", env=editor(f"file.write_text({text!r}); {then}"), check=False
    )
    assert (ended.returncode, read_settings(idle.home).slots, editor.drafts()) == (1, 4, [text])
    assert str(next((idle.folder / "drafts").iterdir())) in ended.stderr


@pytest.mark.parametrize(("meanwhile", "slots"), [("", 9), ("slots = 5", 5)])
def test_the_command_that_saves_a_kept_edit_undoes_no_later_change(idle, editor, meanwhile, slots):
    typing = editor("file.write_text(file.read_text() + 'slots = 9'); sys.exit(3)")
    ended = idle.cli("config", "edit", "appliance.toml", env=typing, check=False)
    with idle.home.settings.open("a") as file:
        file.write(meanwhile)
    [offered] = re.findall(r"^  appliance (config set .*)", ended.stderr, re.M)
    idle.cli(*shlex.split(offered), check=False)
    assert read_settings(idle.home).slots == slots


def test_at_a_terminal_a_refused_edit_is_opened_again_as_it_was_typed(idle, editor):
    code = "text = file.read_text(); file.write_text(text + ('9' if 'slots' in text else 'slots = '))"
    keyboard, terminal = os.openpty()
    with open(keyboard, "wb", 0) as keys, open(terminal) as stdin:
        keys.write(b"y\n")
        words = [*COMMAND, "config", "edit", "appliance.toml"]
        subprocess.run(words, stdin=stdin, env=idle.environment(editor(code)), check=True)
    assert (read_settings(idle.home).slots, editor.drafts()) == (9, [])
