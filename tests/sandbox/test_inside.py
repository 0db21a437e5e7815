"""What a job is given, and that PID 1 is out of its reach."""

import hashlib
import json

import pytest

from appliance.core.job import MAX_TEXT_BYTES
from tests.support.home import write_files

pytestmark = pytest.mark.engine

LARGEST_TEXT = bytes(range(256)) * (MAX_TEXT_BYTES // 256)


def test_a_job_gets_exactly_the_signed_argv_and_environment_and_three_descriptors(run, python):
    argv = ["any name", "/input/main.py", "", "two words", "$HOME;*", "é\n"]
    env = {"EMPTY": "", "EQUALS": "a=b", "LINES": "1\n2", "PYTHONHOME": "/usr"}
    code = """
import json
seen = [open(f'/proc/self/{at}', 'rb').read().decode().split('\\0')[:-1] for at in ('cmdline', 'environ')]
print(json.dumps([*seen, os.getcwd(), [fd for fd in range(999) if os.path.exists(f'/proc/self/fd/{fd}')]]))
"""
    ran = run(code, manifest=python.model_copy(update={"argv": argv, "env": env, "workdir": "/usr"}))
    assert json.loads(ran.stdout) == [argv, [f"{k}={v}" for k, v in env.items()], "/usr", [0, 1, 2]]


@pytest.mark.parametrize("text", [b"", LARGEST_TEXT], ids=["empty", "largest"])
def test_the_text_arrives_whole(run, text):
    ran = run("import hashlib; print(hashlib.sha256(sys.stdin.buffer.read()).hexdigest())", text=text)
    assert ran.stdout.decode().strip() == hashlib.sha256(text).hexdigest()


def test_a_large_text_that_is_never_read_holds_nothing_up(run):
    assert run("os.close(0)", text=LARGEST_TEXT).code == "EXECUTION_COMPLETED"


def test_a_job_can_write_only_to_its_scratch_and_output(run, tmp_path):
    code = """
mounts = [line.split()[1] for line in open('/proc/mounts')]
print(sorted({at for at in mounts if os.path.isdir(at) and os.access(at, os.W_OK)} - {'/dev/mqueue'}))
print(os.path.expanduser('~'), open('/data/items').read())
"""
    data = write_files(tmp_path / "data", {"items": "1 2 3"})
    data.chmod(0o777)
    assert run(code, data=data).stdout.decode() == "['/dev/shm', '/output', '/tmp', '/work']\n/tmp 1 2 3\n"


def test_no_signal_from_the_job_moves_pid_1(run):
    ran = run("for number in range(1, 65): os.kill(1, number)\ntime.sleep(999)", wall_seconds=2)
    assert ran.code == "EXECUTION_TIMED_OUT"


def test_a_job_cannot_open_trace_or_speak_for_pid_1(run):
    ran = run(r"""
import ctypes, struct
for part in 'fd/0', 'fd/1', 'mem', 'oom_score_adj':
    try:
        os.open(f'/proc/1/{part}', os.O_WRONLY)
        print('opened', part)
    except PermissionError:
        pass
print(ctypes.CDLL(None).ptrace(16, 1, 0, 0), flush=True)
os.write(1, b'X' * 8 + struct.pack('<12q', 88, 3, *[0] * 10))
sys.exit(7)
""")
    assert (ran.code, ran.exit_code) == ("EXECUTION_FAILED", 7)
    assert ran.stdout.startswith(b"-1\nX")


STARVATIONS = {
    "descriptors": "resource.prlimit(1, resource.RLIMIT_NOFILE, (0, 0))",
    "processor time": "resource.prlimit(1, resource.RLIMIT_CPU, (0, 0))",
    "priority": "os.setpriority(os.PRIO_PROCESS, 1, 19)",
    "priority of its user": "os.setpriority(os.PRIO_USER, 0, 19)",
    "scheduling class": "os.sched_setscheduler(1, os.SCHED_IDLE, os.sched_param(0))",
}


def test_a_job_cannot_starve_pid_1_and_may_still_limit_itself(run):
    ran = run(f"""
import resource
for name, attempt in {STARVATIONS!r}.items():
    try:
        eval(attempt)
        print(name)
    except PermissionError:
        pass
resource.setrlimit(resource.RLIMIT_NOFILE, (64, 64)); os.nice(0)
os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))
""")
    assert (ran.code, ran.stdout) == ("EXECUTION_COMPLETED", b""), ran.detail


def test_a_job_cannot_sleep_on_the_lock_of_its_stdout_and_can_still_copy_files(run):
    code = """
import errno, shutil, socket
shutil.copyfile('main.py', '/output/copy')
ours, theirs = socket.socketpair()
for move in (lambda: os.splice(ours.fileno(), 1, 9)), (lambda: os.sendfile(1, ours.fileno(), None, 9)):
    theirs.send(b'x')
    try: move()
    except OSError as error: print(errno.errorcode[error.errno])
"""
    ran = run(code)
    assert ran.stdout == b"EINVAL\nEINVAL\n" and ran.files["copy"].endswith(code.encode())


def test_a_job_that_stops_for_its_parent_to_trace_it_runs_out_of_time(run):
    code = "import ctypes; open('x', 'w'); ctypes.CDLL(None).ptrace(0, 0, 0, 0); os.kill(os.getpid(), 10)"
    ran = run(code, wall_seconds=3, grace_seconds=0)
    assert (ran.code, ran.files) == ("EXECUTION_TIMED_OUT", {"x": b""})


def test_only_ordinary_sockets_can_be_made_and_no_io_uring(run):
    ran = run("""
import ctypes, errno, socket
libc = ctypes.CDLL(None, use_errno=True)
def fails_with(result): return result < 0 and ctypes.get_errno()
made = lambda family, protocol: any(libc.socket(family, kind, protocol) >= 0 for kind in (1, 2, 3, 5))
print([family for family in range(46) if made(family, 0)], [kind for kind in range(32) if made(16, kind)])
print(fails_with(libc.socket(socket.AF_ALG, 5, 0)) == errno.EAFNOSUPPORT, len(socket.if_nameindex()))
print([fails_with(libc.syscall(number, 1, 0)) == errno.ENOSYS for number in (425, 426, 427)])
""")
    families, *rest = ran.stdout.decode().splitlines()
    assert families in ("[1, 2, 10, 16] [0]", "[1, 2, 16] [0]")  # A kernel may lack IPv6.
    assert rest == ["True 1", "[True, True, True]"]
