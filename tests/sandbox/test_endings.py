"""However a job misbehaves, it ends with the right code and keeps what it had produced."""

import pytest

from appliance.core.canonical import digest_bytes

pytestmark = pytest.mark.engine

MIB = 1 << 20
BEGIN = "print('begun', flush=True); open('/output/part', 'w').write('half')\n"
HOG = "hoard = []\nwhile True: hoard.append(b'x' * (1 << 20))"
FORK_BOMB = """
while True:
    try:
        os.fork()
    except OSError:
        pass
"""

# Python must start and run BEGIN within a wall time. The fork bomb's is too short for the thrash guard.
ENDINGS = {
    "exit 3": ("sys.exit(3)", {}, "EXECUTION_FAILED", 3),
    "exit 137 by itself": ("sys.exit(137)", {}, "EXECUTION_FAILED", 137),
    "kills itself": ("os.kill(os.getpid(), 9)", {}, "EXECUTION_FAILED", 137),
    "crashes": ("import ctypes; ctypes.string_at(0)", {}, "EXECUTION_FAILED", 139),
    "leaves a daemon": ("os.fork() or (os.setsid(), time.sleep(999))", {}, "EXECUTION_COMPLETED", 0),
    "exhausts memory": (HOG, {"memory_bytes": 32 * MIB}, "EXECUTION_OUT_OF_MEMORY", 137),
    "fills memory with files": (
        "with open('/tmp/x', 'wb') as file:\n  while True: file.write(bytes(65536))",
        {"memory_bytes": 32 * MIB, "tmp_bytes": 999 * MIB},
        "EXECUTION_OUT_OF_MEMORY",
        137,
    ),
    "fills /tmp": ("open('/tmp/x', 'wb').write(bytes(1 << 21))", {"tmp_bytes": MIB}, "EXECUTION_FAILED", 1),
    "hangs with its streams closed": (
        "os.close(1); os.close(2); time.sleep(999)",
        {"wall_seconds": 5},
        "EXECUTION_TIMED_OUT",
        143,
    ),
    "stops itself": ("os.kill(os.getpid(), 19)", {"wall_seconds": 5}, "EXECUTION_TIMED_OUT", 143),
    "forks without end": (
        FORK_BOMB,
        {"wall_seconds": 3, "processes": 32, "grace_seconds": 0},
        "EXECUTION_TIMED_OUT",
        137,
    ),
}


@pytest.mark.parametrize(("code", "limits", "outcome", "exit_code"), ENDINGS.values(), ids=ENDINGS)
def test_a_job_ends_with_its_code_and_its_partial_output(run, code, limits, outcome, exit_code):
    ran = run(BEGIN + code, **limits)
    assert (ran.code, ran.exit_code) == (outcome, exit_code), ran.detail
    files = ran.unfinished if outcome == "EXECUTION_OUT_OF_MEMORY" else ran.files
    assert (ran.stdout, files) == (b"begun\n", {"part": b"half"})


def test_a_child_killed_for_memory_does_not_undo_its_parents_success(run):
    # All in one system call. A child that grows in a loop may thrash first, and that ends the whole job.
    grab = "mmap.mmap(-1, 1 << 30, mmap.MAP_PRIVATE | mmap.MAP_POPULATE)"
    ran = run(f"import mmap\nif not os.fork(): {grab}\nprint(os.wait()[1])", memory_bytes=64 * MIB)
    assert (ran.code, ran.exit_code, ran.stdout) == ("EXECUTION_COMPLETED", 0, b"9\n")
    assert "a child was killed" in ran.detail


@pytest.mark.parametrize("stream", [1, 2])
def test_a_flood_is_cut_at_exactly_the_limit(run, stream):
    ran = run(f"while True: os.write({stream}, bytes(70000))", output_bytes=MIB)
    assert ran.code == "EXECUTION_OUTPUT_LIMIT"
    assert ran.outputs[stream - 1].size == sum(output.size for output in ran.outputs) == MIB


@pytest.mark.parametrize(("extra", "code"), [(0, "EXECUTION_COMPLETED"), (1, "EXECUTION_OUTPUT_LIMIT")])
@pytest.mark.parametrize("target", ["/dev/stdout", "/output/x"])
def test_output_may_reach_its_limit_and_not_pass_it(run, target, extra, code):
    ran = run(f"with open({target!r}, 'wb') as file: file.write(bytes({MIB + extra}))", output_bytes=MIB)
    is_left_out = extra and target == "/output/x"
    assert (ran.code, sum(output.size for output in ran.outputs)) == (code, 0 if is_left_out else MIB)


BYTES, FILES = "takes more than 1048576 bytes", "more than 50 files and folders"
FLOODS = {
    "bytes": ("with open('x', 'wb') as file:\n  while True: file.write(bytes(65536))", BYTES),
    "files": ("for n in range(10**6): open(f'{n}', 'w').close()", FILES),
    "folders": ("for n in range(10**6): os.mkdir(f'{n}')", FILES),
    "depth": ("os.makedirs('.' + '/d' * 40)", "more than 32 levels"),
    "path length": ("os.makedirs('.' + ('/' + 'd' * 255) * 5)", "path of more than 1024 bytes"),
    "sparse file": ("open('x', 'w').truncate(1 << 40)", BYTES),
    "hard links": ("open('x', 'wb').write(bytes(600000)); os.link('x', 'y')", BYTES),
}


@pytest.mark.parametrize("place", ["/output", "/work"])
@pytest.mark.parametrize(("code", "limit"), FLOODS.values(), ids=FLOODS)
def test_a_flood_of_files_is_an_output_limit_and_no_more_than_the_limit_is_kept(run, place, code, limit):
    ran = run(f"{BEGIN}os.chdir({place!r})\n{code}", output_bytes=MIB, output_files=50)
    assert (ran.code, ran.stdout) == ("EXECUTION_OUTPUT_LIMIT", b"begun\n"), ran.detail
    assert limit in ran.detail
    kept = ran.files | ran.unfinished
    assert sum(map(len, kept.values())) <= MIB and len(kept) <= 50


def test_as_many_files_as_the_limit_allows_are_all_kept(run):
    ran = run("for n in range(50): open(f'/output/{n}', 'w').write(str(n))", output_files=50)
    assert (ran.code, ran.files) == ("EXECUTION_COMPLETED", {str(n): b"%d" % n for n in range(50)})


def test_binary_output_is_kept_and_hashed_byte_for_byte(run):
    everything = bytes(range(256)) * 1000
    ran = run(
        "for to in '/dev/stdout', '/dev/stderr', '/output/x': open(to, 'wb').write(bytes(range(256)) * 1000)"
    )
    assert [output.digest for output in ran.outputs] == [digest_bytes(everything)] * 3
    assert ran.stdout == ran.files["x"] == everything


def test_only_the_regular_files_in_output_are_collected_whatever_their_modes(run):
    ran = run(r"""
import socket
os.chdir('/output')
os.symlink('/etc/passwd', 'link'); os.symlink('/etc', 'folder link'); os.symlink('loop', 'loop')
os.mkfifo('pipe'); socket.socket(socket.AF_UNIX).bind('socket')
os.mkdir('shut'); os.mkdir(b'\xfe')
for name in 'shut/in', 'secret', 'setuid', 'new\nline', '-rf', 'é', 'stdout', b'\xff', b'\xfe/in':
    open(name, 'w').write('x')
os.chmod('setuid', 0o6777)
for name in 'shut', 'secret', '/output':
    os.chmod(name, 0)
""")
    assert ran.code == "EXECUTION_COMPLETED"
    assert ran.files == dict.fromkeys(
        ["shut/in", "secret", "setuid", "new\nline", "-rf", "é", "stdout"], b"x"
    )
    assert "left out 7" in ran.detail
    assert {path.lstat().st_mode for path in (ran.folder / "output").rglob("*")} == {0o100644, 0o40755}


def test_a_cancelled_job_is_stopped_with_its_partial_output(run, tmp_path):
    def has_begun():
        return any(path.stat().st_size for path in tmp_path.glob("*/results/stdout"))

    ran = run(
        "open('/output/part', 'w').write('half'); print('begun'); time.sleep(999)",
        work={"cancelled": has_begun},
    )
    assert (ran.code, ran.files) == ("EXECUTION_CANCELLED", {"part": b"half"})
    assert ran.detail == "it was cancelled"


def test_a_fault_of_the_workers_after_the_launch_is_an_outcome(run):
    ran = run("time.sleep(999)", work={"cancelled": lambda: 1 / 0})
    assert (ran.code, "ZeroDivisionError" in ran.detail) == ("EXECUTION_INDETERMINATE", True)


@pytest.mark.parametrize("place", ["/output", "/work"])
@pytest.mark.parametrize("limit", ["output_bytes", "disk_bytes"])
def test_a_job_that_fills_a_folder_is_killed_and_all_its_files_are_marked(run, place, limit):
    code = f"{BEGIN}os.system('cat /dev/zero >{place}/cut'); time.sleep(999)"
    ran = run(code, memory_bytes=256 * MIB, **{limit: 64 * MIB if limit == "disk_bytes" else MIB // 2})
    assert (ran.code, ran.exit_code, ran.output_limit) == ("EXECUTION_OUTPUT_LIMIT", 137, "bytes")
    assert (ran.files, ran.unfinished["part"]) == ({}, b"half")
    assert "unfinished/part" in [output.path for output in ran.outputs]


@pytest.mark.parametrize("limit", ["output_bytes", "disk_bytes"])
def test_no_short_file_passes_for_whole_though_the_job_hides_the_error_and_frees_the_room(run, limit):
    code = """
import tempfile
with tempfile.TemporaryFile(dir='/output', buffering=0) as scratch:
    scratch.write(bytes(12 << 20))
    open('/output/model', 'wb', buffering=0).write(bytes(60 << 20))
"""
    ran = run(code, memory_bytes=256 * MIB, **{limit: 64 * MIB})
    whole = {name: len(data) for name, data in ran.files.items()}
    assert (ran.code, whole) in [("EXECUTION_OUTPUT_LIMIT", {}), ("EXECUTION_COMPLETED", {"model": 60 * MIB})]


def test_files_that_pass_the_limit_together_come_whole_or_not_at_all(run):
    code = "for at, size in ('/output/a', 700_000), ('b', 600_000), ('c', 9): open(at, 'w').write('x' * size)"
    ran = run(code, output_bytes=MIB)
    assert (ran.code, ran.unfinished) == ("EXECUTION_OUTPUT_LIMIT", {})
    assert {name: len(data) for name, data in ran.files.items()} == {"b": 600_000, "c": 9}


def test_the_files_of_a_job_that_is_killed_for_printing_are_marked(run):
    ran = run(BEGIN + "while True: print('x' * 9999)", output_bytes=MIB)
    assert (ran.output_limit, ran.files, ran.unfinished) == ("streams", {}, {"part": b"half"})


SAVES = """
import signal
def save(*_):
    time.sleep(0.5)
    open('saved', 'w').write('state')
    sys.exit(0)
signal.signal(signal.SIGTERM, save)
print('begun')
time.sleep(999)
"""


@pytest.mark.parametrize("is_cancelled", [True, False])
def test_a_job_may_save_when_it_is_stopped_though_the_shell_that_runs_it_dies_at_once(
    run, python, tmp_path, is_cancelled
):
    def has_begun():
        return is_cancelled and any(path.stat().st_size for path in tmp_path.glob("*/results/stdout"))

    argv = [python.argv[0], "-c", "import os; os.system('python3 main.py')"]
    shell = python.model_copy(update={"argv": argv})
    ran = run(SAVES, manifest=shell, wall_seconds=99 if is_cancelled else 3, work={"cancelled": has_begun})
    assert ran.code == ("EXECUTION_CANCELLED" if is_cancelled else "EXECUTION_TIMED_OUT")
    assert (ran.exit_code, ran.files) == (143, {"saved": b"state"})


def test_a_job_that_ignores_sigterm_is_killed_after_its_grace(run):
    ran = run(
        "import signal; signal.signal(15, signal.SIG_IGN); time.sleep(999)", wall_seconds=2, grace_seconds=1
    )
    assert (ran.code, ran.exit_code, ran.wall_seconds >= 3) == ("EXECUTION_TIMED_OUT", 137, True)
