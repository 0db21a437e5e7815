"""What an ordinary program expects is there, and is missing without the line that gives it."""

import os
import textwrap

import pytest

from appliance.core.codes import Refusal
from appliance.sandbox.docker import policy
from appliance.sandbox.pinning import make_limits, pin_route
from tests.climb.climber import LABEL, SCORER, Climber, solver
from tests.sandbox.test_policy import THROUGH, host, probing, weaken, writable_mounts
from tests.support.home import IMAGE, PYTHON, write_files

pytestmark = pytest.mark.engine

MIB = 1 << 20


def unmounted(target):
    def change(config):
        wanted = config["HostConfig"]
        wanted["Mounts"] = [mount for mount in wanted["Mounts"] if mount["Target"] != target]
        wanted["Tmpfs"].pop(target, None)

    return change


def unbounded_work(config):
    config["HostConfig"]["Tmpfs"]["/work"] = "rw,uid=65534,size=1g,nr_inodes=1m"


# The file is asked alone first, so that no name server is ever tried.
NAMES = """
import socket, subprocess
for name in 'localhost', socket.gethostname():
    subprocess.check_output(['getent', '--service=files', 'hosts', name])
    assert socket.gethostbyname(name) == '127.0.0.1'
"""
NEEDS = {
    "names": (NAMES, unmounted("/etc/hosts")),
    "home": (
        "import getpass, pwd; open(pwd.getpwnam(getpass.getuser()).pw_dir + '/x', 'w')",
        unmounted("/etc/passwd"),
    ),
    "process pool": ("import multiprocessing; multiprocessing.Pool(2).map(abs, [1])", host(IpcMode="none")),
    "working directory": ("open('copy', 'w').write(open('main.py').read())", unmounted("/work")),
}
WALLS = {
    "read-only /etc files": ("assert not os.statvfs('/etc/passwd').f_flag & os.ST_RDONLY", writable_mounts),
    "size of /work": ("assert os.statvfs('.').f_blocks * 4096 >= 256 << 20", unbounded_work),
    "files in /work": ("assert os.statvfs('.').f_files > 50_000", unbounded_work),
    "size of /dev/shm": ("open('/dev/shm/x', 'wb').write(bytes(33 << 20))", host(ShmSize=64 * MIB)),
}


@pytest.mark.parametrize(("code", "change"), NEEDS.values(), ids=NEEDS)
def test_a_program_works_only_with_the_line_that_it_needs(run, monkeypatch, code, change):
    assert (ran := run(probing(code))).stdout == THROUGH, ran.stderr
    weaken(monkeypatch, change)
    assert run(probing(code)).stdout == b""


@pytest.mark.parametrize(("code", "change"), WALLS.values(), ids=WALLS)
def test_a_probe_gets_through_only_without_its_protection(run, monkeypatch, code, change):
    assert run(probing(code)).stdout == b""
    weaken(monkeypatch, change)
    assert run(probing(code)).stdout == THROUGH


def test_the_python_image_has_time_zones_and_the_sandbox_still_only_a_loopback(run):
    ran = run(
        "import datetime, zoneinfo; zone = zoneinfo.ZoneInfo('Asia/Tokyo')\n"
        "print(zone.utcoffset(datetime.datetime(2020, 1, 1)), os.listdir('/sys/class/net'))"
    )
    assert ran.stdout == b"9:00:00 ['lo']\n"


def test_thread_counts_follow_the_cpus_unless_the_admin_sets_them(docker):
    limits, chosen = make_limits(cpu_millis=1500), {"MKL_NUM_THREADS": "7"}
    env = pin_route(docker, "route", IMAGE, PYTHON, limits=limits, env=chosen).env
    assert (
        env["PYTHONUNBUFFERED"],
        env["OMP_NUM_THREADS"],
        env["OPENBLAS_NUM_THREADS"],
        env["MKL_NUM_THREADS"],
    ) == ("1", "2", "2", "7")


def test_inputs_are_ordinary_files_and_only_the_new_and_changed_ones_come_back(run):
    files = {".hidden": "h", "a/b/deep": "d", "a/old": "old", "gone": "", "moved": "m", "lib/__init__.py": ""}
    files |= {"rewritten": "same", "disguised": "1", "left/x": "l", "right/x": "r"}
    code = """
    os.system('find . -type f | wc -l; find . -type l | wc -l; grep -r old a')
    os.system('tar -c a | tar -tv | grep -c ^-')
    for name in 'a/b/new', '.new', 'kept.pyc':
        open(name, 'w').write('new')
    open('a/old', 'a').write('er'); open('rewritten', 'w').write('same'); os.chmod('.hidden', 0o755)
    os.remove('gone'); os.rename('moved', 'here'); os.symlink('here', 'link')
    os.rename('left', 'aside'); os.rename('right', 'left')
    open('disguised', 'w').write('2')
    for name in 'disguised', 'left/x':
        os.utime(name, ns=(0, os.stat('/input/' + name).st_mtime_ns))
    sys.path.insert(0, '/work'); import lib
    print(os.listdir('lib/__pycache__') != [], open('/input/a/old').read())
    """
    ran = run(textwrap.dedent(code), files=files)
    assert ran.stdout.decode().splitlines() == ["11", "0", "a/old:old", "2", "True old"]
    changed = {"a/old": b"older", "rewritten": b"same", "here": b"m", "disguised": b"2"}
    changed |= {"left/x": b"r", "aside/x": b"l"}
    assert ran.files == dict.fromkeys(["a/b/new", ".new", "kept.pyc"], b"new") | changed
    assert ran.detail == "exit 0; left out 1 not regular or not named in UTF-8 ('link')"


def test_a_folder_of_many_files_is_listed_in_full(run):
    files = {f"many/{number}": "" for number in range(5000)}
    ran = run("for n in range(0, 10000, 2): open(f'many/{n}', 'w').write('x')", files=files)
    assert ran.files.keys() == {f"many/{number}" for number in range(0, 10000, 2)}


def test_a_job_whose_inputs_cannot_all_be_copied_is_not_started(run, monkeypatch):
    monkeypatch.setattr(policy, "MEMORY_BYTES_PER_FILE", 1 << 40)
    ran = run("print('ran')", files=dict.fromkeys("abcdef", "x"), output_files=1)
    assert (ran.code, ran.stdout, ran.files, ran.unfinished) == ("EXECUTION_FAILED", b"", {}, {})


def test_files_keep_their_times_and_modes_so_that_a_stale_object_is_built_again(shared, tmp_path):
    code = "import os; os.system('./check'); print(*map(os.path.getmtime, ['built', '/input/built']))"
    check = "#!/bin/sh\n[ a -nt built ] && [ z -nt built ] && echo rebuilds || echo stale"
    folder = write_files(tmp_path, {"main.py": code, "check": check, "a": "", "built": "", "z": ""})
    (folder / "check").chmod(0o755)
    os.utime(folder / "built", (0, 1_700_000_000.5))
    shared.approve(job_id := shared.client.submit("python", input=folder))
    assert shared.wait(job_id).ok and shared.stdout(job_id) == "rebuilds\n1700000000.0 1700000000.0\n"


def test_inputs_too_large_for_their_copy_are_refused_unspent_and_those_that_just_fit_run(shared):
    shared.add_route("small", memory_bytes=128 * MIB)
    shared.cli(
        "route", "add", "in-place", "--image", IMAGE, "--memory=64m", "--workdir=/input", "--", *PYTHON
    )
    fitting, large = ({"data": bytes(32 * MIB - less)} for less in (8192, 0))
    queued = shared.submit(route="small", files=large)
    shared.cli("route", "update", "small", "--memory=64m")
    with pytest.raises(Refusal, match="--disk"):
        shared.submit(route="small", files=large)
    shared.approve(queued)
    refused = shared.wait(queued)
    assert (refused.code, shared.is_spent(refused.nonce)) == ("JOB_MALFORMED", False)
    assert "--disk" in refused.next_step and "--workdir /input" in refused.next_step
    assert shared.run(route="small", files=fitting).ok and shared.run(route="in-place", files=large).ok


def test_output_wins_a_clash_of_names_and_folders_are_merged(run):
    code = """
    for place, names in {
        '/output': ['same', 'file', 'folder/in', 'both/same', 'both/first'],
        '/work': ['same', 'file/in', 'folder', 'both/same', 'both/second', 'linked/in'],
    }.items():
        for name in names:
            os.makedirs(os.path.dirname(f'{place}/{name}'), exist_ok=True)
            open(f'{place}/{name}', 'w').write(place)
    os.symlink('/work/linked', '/output/linked')
    for name in '/output/both', '/work/both', '/work':
        os.chmod(name, 0)
    """
    ran = run(textwrap.dedent(code))
    won = dict.fromkeys(["same", "file", "folder/in", "both/same", "both/first"], b"/output")
    assert ran.files == won | dict.fromkeys(["both/second", "linked/in"], b"/work")
    assert (ran.code, len(ran.outputs)) == ("EXECUTION_COMPLETED", 2 + 7)
    assert "left out 4 of /work that /output also names" in ran.detail


@pytest.mark.parametrize(
    ("extra", "detail"),
    [
        ("", "exit 0"),
        ("open('b', 'a').write('x')", "its output takes more than 16384 bytes"),
        ("open('c', 'w')", "its output has more than 2 files and folders"),
    ],
)
def test_work_and_output_share_their_limits_and_inputs_take_none_of_them(run, extra, detail):
    # Inputs may lie deeper than outputs.
    files = {f"{'d/' * 40}{'n' * 200}{number}": "" for number in range(50)}
    code = f"for name in '/output/a', 'b': open(name, 'wb').write(bytes(8192))\n{extra}"
    assert run(code, files=files, output_bytes=16384, output_files=2).detail.split(";")[0] == detail


def test_a_candidates_files_in_its_working_directory_are_its_answers_and_a_scorers_stay_private(shared):
    climber, leak = Climber(shared), f"open('notes', 'w').write({LABEL!r})\n"
    climb = climber.open(scorer=leak + SCORER)
    verdict = climber.attempt(climb, solver(10).replace("/output/answers.json", "answers.json"))
    assert (verdict.code, verdict.gauges["a"]) == ("EXECUTION_COMPLETED", 0.5)
    assert climber.markers_in(shared.home.outbox) == set()


def test_a_program_that_one_job_builds_can_be_run_by_the_next_and_at_home(shared, tmp_path):
    built = shared.run("import os; os.system('cp /bin/true program; touch plain')").job_id
    shared.client.fetch(built, tmp_path / "built")
    modes = {path.name: bool(path.stat().st_mode & 0o100) for path in (tmp_path / "built/output").iterdir()}
    assert modes == {"program": True, "plain": False}
    assert shared.run(f"import os; os.execl('from/{built}/output/program', 'x')", from_jobs=[built]).ok
