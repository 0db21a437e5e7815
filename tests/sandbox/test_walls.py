"""A job that meets a wall is told which, from its real verdict and messages."""

import pytest

from appliance.core.walls import explain_wall

MIB = 1 << 20
POOL = "import multiprocessing; multiprocessing.Pool(2)"
WALLS = {
    "read-only path": (2, "open('/input/x', 'w')", {}, "only in its working directory"),
    "relative path, policy 1": (1, "open('x', 'w')", {}, "route update python --policy 2"),
    "a child's": (2, "import subprocess; subprocess.check_call(['touch', '/x'])", {}, "read-only path"),
    "no /dev/shm": (1, POOL, {}, "no /dev/shm"),
    "full /dev/shm": (
        2,
        "from multiprocessing.shared_memory import *\n"
        "held = SharedMemory(None, True, 9999); held.buf[0] = held.buf[9000] = 1",
        {"shm_bytes": 4096},
        "/dev/shm (4 KiB)",
    ),
    "full /tmp": (2, "open('/tmp/x', 'wb').write(bytes(1 << 21))", {"tmp_bytes": MIB}, "/tmp holds 1 MiB"),
    "processes": (2, POOL.replace("2", "20"), {"processes": 8}, "allows 8 in all"),
    "threads": (
        2,
        "import _thread\nwhile True: _thread.start_new_thread(time.sleep, (9,))",
        {"processes": 8},
        "allows 8 in all",
    ),
    "package": (2, "import pandas", {}, "The module pandas is neither"),
    "memory": (2, "b'x' * (48 << 20)", {"memory_bytes": 32 * MIB}, "allows 32 MiB"),
    "time": (2, "time.sleep(9)", {"wall_seconds": 1}, "allows 1s"),
    "printing": (2, "print('x' * 99)", {"output_bytes": 9}, "printed more than the route's 9 B"),
    "bytes": (2, "open('x', 'w').write('x' * 99)", {"output_bytes": 9}, "larger than the route's 9 B"),
    "files": (2, "open('x', 'w'); open('y', 'w')", {"output_files": 1}, "--output-files"),
    "depth": (2, "os.makedirs('d/' * 40)", {}, "too deep"),
}


@pytest.mark.parametrize(("version", "code", "limits", "advice"), WALLS.values(), ids=WALLS)
def test_a_wall_is_named(run, pythons, version, code, limits, advice):
    ran = run(code, manifest=pythons[version], **limits)
    assert advice in explain_wall(ran.code, ran.detail, ran.stderr, ran.manifest), ran.stderr


@pytest.mark.parametrize(
    "message",
    [
        "OSError: [Errno 101] Network is unreachable",
        "socket.gaierror: [Errno -3] Temporary failure in name resolution",
        "Error: getaddrinfo EAI_AGAIN name\r\n    at GetAddrInfoReqWrap\r\n",
        'Exception in thread "main" java.net.UnknownHostException: name',
    ],
)
def test_a_missing_network_is_known_by_its_messages(pythons, message):
    old, new = (explain_wall("EXECUTION_FAILED", "exit 1", message, pythons[version]) for version in (1, 2))
    assert ("has no network" in new, "localhost" in new, "localhost" in old) == (True, False, True)


@pytest.mark.parametrize(
    ("code", "stderr"),
    [
        ("EXECUTION_FAILED", "KeyError: 'price'"),
        ("EXECUTION_FAILED", "No module named 'x\x1b[2J'"),
        ("EXECUTION_FAILED", "warning: Read-only file system\nTraceback (most recent call last):\nKeyError"),
        ("EXECUTION_COMPLETED", "Read-only file system"),
    ],
)
def test_no_wall_is_named_where_none_was_the_cause(python, code, stderr):
    assert explain_wall(code, "exit 1", stderr, python) is None
