"""The command's frame: its options, its errors and what it imports."""

import os
import subprocess
import sys

import pytest
import typer

from appliance.cli import COMMANDS, build
from appliance.cli.common import parse_duration, parse_size
from appliance.client import ApplianceError, IdTaken
from tests.client.unserved import environment, flat, run
from tests.support.home import write_files

ANYONES = ["submit", "approve", "wait", "climb", "verify", "mcp"]


def imported(program, *arguments):
    program = f"import atexit, sys\natexit.register(lambda: print(*sys.modules))\n{program}"
    command = [sys.executable, "-c", program, *map(str, arguments)]
    return set(
        subprocess.run(command, env=environment(), capture_output=True, check=True, text=True).stdout.split()
    )


def test_every_command_in_the_help_exists_and_every_command_is_in_the_help():
    for name, (module, _) in COMMANDS.items():
        siblings = {other for other, (its_module, _) in COMMANDS.items() if its_module == module}
        assert set(build(name).commands) == siblings


def test_the_commands_of_agent_operator_and_anyone_load_without_docker_or_linux():
    program = """
import os, subprocess, tempfile, shutil, asyncio, uuid
for name in "docker inotify_simple sqlalchemy fcntl termios pwd grp resource".split():
    sys.modules[name] = None
for name in "O_NOFOLLOW O_DIRECTORY O_NONBLOCK O_NOCTTY O_PATH fchmod getuid geteuid pread".split():
    delattr(os, name)
from appliance.cli import build
import appliance.client.http
for command in sys.argv[1:]:
    build(command)
"""
    private = ("appliance.sandbox", "appliance.worker", "appliance.admin", "appliance.ledger.store")
    modules = imported(program, *ANYONES)
    assert "appliance.approval.review" in modules and not [
        name for name in modules if name.startswith(private)
    ]


def test_submit_imports_nothing_heavy(unserved):
    modules = imported(
        "from appliance.cli import main\nmain()", "submit", "python", "--home", unserved.home.root
    )
    assert len(unserved.client.pending()) == 1
    assert not modules & {"rich", "httpx", "docker", "cryptography", "sqlalchemy", "appliance.climb.plan"}


def test_the_home_may_be_named_before_or_after_the_command_and_beats_the_environment(unserved):
    unserved.submit({}, id="job")
    home = unserved.home.root
    for arguments in (
        ["--home", home, "pending"],
        [f"--home={home}", "pending"],
        ["pending", "--home", home],
    ):
        assert run(*arguments, APPLIANCE_URL="not a URL").stdout.startswith(b"job ")
    assert run("pending", APPLIANCE_HOME=home).stdout.startswith(b"job ")


@pytest.mark.parametrize(
    ("arguments", "status", "words"),
    [
        (["status"], 2, "no appliance is named"),
        (["status", "--home", "a", "--url", "b"], 2, "not both"),
        (["aprove"], 2, "No such command"),
        (["status", "--home", "nowhere"], 1, "is not a home"),
        (["wait", "job", "--home", "nowhere"], 1, "is not a home"),
        (["wait", "job", "--home", "home"], 1, "there is no job job"),
        (["submit", "ruby", "--home", "home"], 1, "ROUTE_UNKNOWN: there is no route ruby. Routes: python"),
        (["submit", "python", "--home", "home", "--input", "nowhere"], 1, "'nowhere': No such file"),
        (["submit", "python", "--home", "home", "--id", ""], 1, "not a valid id"),
        (["submit", "python", "--home", "home", "--text", "\udcff"], 1, "JOB_MALFORMED: text"),
    ],
)
def test_a_mistake_is_named_and_queues_nothing(unserved, arguments, status, words):
    result = run(*arguments, cwd=unserved.folder)
    assert (result.returncode, result.stdout, os.listdir(unserved.home.queue)) == (status, b"", [])
    assert words in flat(result.stderr)


def test_text_comes_from_stdin_whole_and_without_its_bom(unserved):
    unserved.run(
        "submit", "python", "--id", "job", "--text-file", "-", input=b"\xef\xbb\xbfa\r\n\r\nb", USER="ada"
    )
    job = unserved.client.job("job")
    assert (job.text, job.submitter) == ("a\r\n\r\nb", "ada")


def test_of_two_submissions_racing_for_one_id_the_loser_leaves_nothing(unserved):
    files = unserved.client.select(write_files(unserved.scratch(), {}))
    with pytest.raises(IdTaken):
        unserved.client.submit(
            "python", id="job", input=files, progress=lambda *_: unserved.submit({}, id="job", text="first")
        )
    assert os.listdir(unserved.home.queue) == ["job"] and unserved.client.job("job").text == "first"


def test_an_entry_is_the_queue_groups_to_read_and_delete_whatever_the_umask(unserved):
    os.chown(unserved.home.queue, 0, 4321)
    unserved.home.queue.chmod(0o3775)
    files = write_files(unserved.folder / "files", {"a/b/c": "1"})
    umask = os.umask(0o077)
    try:
        entry = unserved.home.queue / unserved.client.submit("python", input=files)
    finally:
        os.umask(umask)
    for path in [entry, *entry.rglob("*")]:
        status = path.stat()
        assert status.st_mode & 0o777 == (0o775 if path.is_dir() else 0o644)
        assert status.st_gid == 4321 or path.is_file()


def test_a_rejections_reason_is_bounded(unserved):
    with pytest.raises(ApplianceError, match="at most 1000 characters"):
        unserved.client.reject(unserved.submit({}), "x" * 1001)


def test_sizes_and_durations_are_read_as_people_write_them():
    assert [parse_size(text) for text in ("4096", "256m", "2 GiB", "1KB")] == [4096, 256 << 20, 2 << 30, 1024]
    assert [parse_duration(text) for text in ("90", "10m", "2H", "7d")] == [90, 600, 7200, 604800]
    for parse in (parse_size, parse_duration):
        for text in ("", "-1", "1.5m", "m", "\u0661"):
            with pytest.raises(typer.BadParameter):
                parse(text)
