"""`./admin`: one host command for each of the admin's tasks."""

import os
import shlex
import subprocess
import tomllib

import pytest

from scripts.host import ROOT
from tests.packaging.remote import Remote
from tests.packaging.stacks import inspect, new_stack, running
from tests.support.home import engine, make_key, write_files

pytestmark = pytest.mark.engine

ANOTHER_USER = 4321


@pytest.fixture(scope="module")
def stack(host_settings):
    with running(new_stack(host_settings)) as stack:
        yield stack


@pytest.fixture(scope="module")
def remote(stack, tmp_path_factory):
    return Remote(stack, tmp_path_factory.mktemp("remote"))


@pytest.fixture
def admin(stack, remote, tmp_path):
    """Runs the script from outside the checkout, checks its exit code, and returns the process."""

    def run(*words, code=0, **variables):
        env = os.environ | stack.settings | {"TMPDIR": str(tmp_path)} | variables
        command = [ROOT / "admin", *words]
        done = subprocess.run(command, cwd=tmp_path, env=env, input="", capture_output=True, text=True)
        assert done.returncode == code, done.stdout + done.stderr
        return done

    return run


def private_folder(path, files):
    write_files(path, files)
    for each in (path, *path.rglob("*")):
        os.chown(each, ANOTHER_USER, ANOTHER_USER)
        each.chmod(0o700 if each.is_dir() else 0o600)
    return path


def test_a_private_folder_is_stored_whatever_its_name(admin, tmp_path):
    names = ["plain", "my data, $v2", "at 12:30:ro", os.fsdecode(b"caf\xe9\n")]
    digests = set()
    for number, name in enumerate(names):
        private_folder(tmp_path / name, {"deep/rows.csv": "1,2\n"})
        digests.add(admin("dataset", "add", "--public", f"set{number}", name).stdout)
    [digest] = digests
    assert digest.startswith("sha256:")
    assert sorted(os.listdir(tmp_path)) == sorted(names)


def test_a_missing_folder_is_named_and_not_made(admin, tmp_path):
    assert "absent" in admin("dataset", "add", "none", "absent", code=1).stderr
    assert not (tmp_path / "absent").exists()


def test_a_key_is_added_from_the_host(admin, tmp_path):
    make_key(tmp_path / "b: key")
    admin("signer", "add", "b: key.pub")
    blob = (tmp_path / "b: key.pub").read_text().split()[1]
    assert blob in admin("config", "show", "allowed_signers").stdout


def test_an_edit_is_saved_only_if_it_is_valid_and_is_otherwise_kept(admin, tmp_path):
    def slots():
        return tomllib.loads(admin("config", "show", "appliance.toml").stdout)["slots"]

    admin("config", "edit", "appliance.toml", VISUAL="echo slots = 2 >>")
    assert (slots(), os.listdir(tmp_path)) == (2, [])

    refused = admin("config", "edit", "appliance.toml", VISUAL="sed -i 's/^slots = 2/slots = many/'", code=1)
    assert slots() == 2
    [draft] = tmp_path.glob("*-appliance.toml")
    draft.write_text(draft.read_text().replace("many", "3"))
    admin(*shlex.split(refused.stderr.rpartition("./admin")[2]))
    assert slots() == 3


def test_an_edit_does_not_undo_a_change_that_was_made_meanwhile(admin, tmp_path):
    make_key(tmp_path / "late")
    editor = f"{shlex.quote(str(ROOT / 'admin'))} signer add late.pub && echo '# a note' >>"
    refused = admin("config", "edit", "allowed_signers", VISUAL=editor, code=1)
    admin(*shlex.split(refused.stderr.rpartition("./admin")[2]), code=1)
    signers = admin("config", "show", "allowed_signers").stdout
    assert (tmp_path / "late.pub").read_text().split()[1] in signers and "a note" not in signers


def test_a_command_that_is_stopped_leaves_no_container_running(admin, stack):
    def running_admins():
        project = stack.settings["COMPOSE_PROJECT_NAME"]
        labels = [f"com.docker.compose.project={project}", "com.docker.compose.service=admin"]
        return engine().containers.list(filters={"label": labels}, ignore_removed=True)

    admin("submit", "python", "--id", "unsigned")
    command, env = [ROOT / "admin", "wait", "unsigned"], os.environ | stack.settings
    with subprocess.Popen(command, env=env, stdin=subprocess.DEVNULL, stderr=subprocess.PIPE) as script:
        assert any(b"unsigned" in line for line in script.stderr)
        assert running_admins()
        script.terminate()
    assert (script.returncode, running_admins()) == (130, [])


def test_a_token_that_the_client_did_not_keep_is_revoked(admin, remote, tmp_path):
    (tmp_path / "a file").touch()
    admin("enroll", f"{remote.key}.pub", "--name", "unkept", XDG_CONFIG_HOME=str(tmp_path / "a file"), code=1)
    assert "unkept" not in admin("token", "list").stdout


def test_enrolling_under_the_name_of_another_s_token_leaves_that_token_alone(admin, remote, tmp_path):
    admin("token", "add", "taken", "--role", "viewer")
    admin("enroll", f"{remote.key}.pub", "--name", "mine", XDG_CONFIG_HOME=str(tmp_path))
    before = admin("token", "list").stdout
    refused = admin("enroll", f"{remote.key}.pub", "--name", "taken", XDG_CONFIG_HOME=str(tmp_path), code=1)
    assert "./admin token revoke taken" in refused.stderr and admin("token", "list").stdout == before


def test_a_backup_belongs_to_its_folders_owner_and_is_restored_under_a_running_stack(
    admin, stack, remote, tmp_path
):
    remote.start_job("kept", "print('kept')")
    remote.verdict("kept")
    (folder := tmp_path / "backups, at 12:30").mkdir(0o700)
    os.chown(folder, ANOTHER_USER, ANOTHER_USER)
    assert admin("backup", folder.name).stdout == f"{folder.name}\n"
    assert {each.stat().st_uid for each in folder.rglob("*")} == {ANOTHER_USER}
    admin("backup", folder.name, code=1)

    admin("restore", folder.name)
    assert inspect(stack, "worker")["State"]["Running"]
    assert remote.replay("kept") == "RECEIPT_FOR_ANOTHER_APPLIANCE"
    remote.start_job("after", "")
    assert remote.verdict("after")["code"] == "EXECUTION_COMPLETED"


def test_a_restore_that_is_refused_leaves_the_worker_running(admin, stack, tmp_path):
    (tmp_path / "empty").mkdir()
    admin("restore", "empty", code=1)
    assert inspect(stack, "worker")["State"]["Running"]
