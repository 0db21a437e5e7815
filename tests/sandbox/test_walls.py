"""A job that meets a wall is told which, from its real verdict and messages."""

import pytest

from appliance.core.codes import Code
from appliance.core.walls import wall_advice

pytestmark = pytest.mark.engine

MIB = 1 << 20
POOL = "import multiprocessing; multiprocessing.Pool(2)"
WALLS = {
    "read-only path": ("open('/input/x', 'w')", {}, "only in its working directory"),
    "a child's": ("import subprocess; subprocess.check_call(['touch', '/x'])", {}, "read-only path"),
    "no /dev/shm": (POOL, {"shm_bytes": 0}, "no /dev/shm"),
    "full /dev/shm": (
        "from multiprocessing.shared_memory import *\n"
        "held = SharedMemory(None, True, 9999); held.buf[0] = held.buf[9000] = 1",
        {"shm_bytes": 4096},
        "/dev/shm (4 KiB)",
    ),
    "full /tmp": ("open('/tmp/x', 'wb').write(bytes(1 << 21))", {"tmp_bytes": MIB}, "/tmp holds 1 MiB"),
    "processes": (POOL.replace("2", "20"), {"processes": 8}, "allows 8 in all"),
    "threads": (
        "import _thread\nwhile True: _thread.start_new_thread(time.sleep, (9,))",
        {"processes": 8},
        "allows 8 in all",
    ),
    "package": ("import pandas", {}, "The module pandas is neither"),
    "memory": ("b'x' * (48 << 20)", {"memory_bytes": 32 * MIB}, "allows 32 MiB"),
    "time": ("time.sleep(9)", {"wall_seconds": 1}, "allows 1s"),
    "printing": ("print('x' * 99)", {"output_bytes": 9}, "printed more than the route's 9 B"),
    "bytes": ("open('x', 'w').write('x' * 99)", {"output_bytes": 9}, "larger than the route's 9 B"),
    "files": ("open('x', 'w'); open('y', 'w')", {"output_files": 1}, "--output-files"),
    "full disk": ("os.system('cat /dev/zero >/tmp/x')", {"disk_bytes": 64 * MIB}, "share 64 MiB"),
    "depth": ("os.makedirs('d/' * 40)", {}, "too deep"),
}


@pytest.mark.parametrize(("code", "limits", "advice"), WALLS.values(), ids=WALLS)
def test_a_wall_is_named(run, code, limits, advice):
    ran = run(code, **limits)
    said = wall_advice(
        ran.code, ran.stderr, ran.manifest, exit_code=ran.exit_code, output_limit=ran.output_limit
    )
    assert advice in said, ran.stderr


def advice_on(code, stderr, manifest):
    return wall_advice(Code(code), stderr, manifest, exit_code=1, output_limit=None)


@pytest.mark.parametrize(
    "message",
    [
        "OSError: [Errno 101] Network is unreachable",
        "socket.gaierror: [Errno -3] Temporary failure in name resolution",
        "Error: getaddrinfo EAI_AGAIN name\r\n    at GetAddrInfoReqWrap\r\n",
        'Exception in thread "main" java.net.UnknownHostException: name',
    ],
)
def test_a_missing_network_is_known_by_its_messages(python, message):
    assert "has no network" in advice_on("EXECUTION_FAILED", message, python)


@pytest.mark.parametrize(
    ("code", "stderr"),
    [
        ("EXECUTION_FAILED", "KeyError: 'price'"),
        ("EXECUTION_FAILED", "No module named 'x\x1b[2J'"),
        ("EXECUTION_FAILED", "warning: Read-only file system\nTraceback (most recent call last):\nKeyError"),
        ("EXECUTION_OUTPUT_LIMIT", ""),
        ("EXECUTION_COMPLETED", "Read-only file system"),
    ],
)
def test_no_wall_is_named_where_none_was_the_cause(python, code, stderr):
    assert advice_on(code, stderr, python) is None
