"""Each line of the policy stops its probe, and with that line taken away the probe gets through."""

import socket
import textwrap

import pytest

from appliance.sandbox import protocol
from appliance.sandbox.docker import policy
from appliance.sandbox.runner import Sandbox
from appliance.sandbox.work import Spec

pytestmark = pytest.mark.engine

MIB = 1 << 20
THROUGH = b"through\n"


def status(field):
    return f"int(open('/proc/self/status').read().split('{field}:')[1].split()[0], 16)"


def host(**changes):
    return lambda config: config["HostConfig"].update(changes)


def writable_mounts(config):
    for mount in config["HostConfig"]["Mounts"]:
        mount["ReadOnly"] = mount["Target"] == policy.SUPERVISOR


def unbounded_tmp(config):
    config["HostConfig"]["Tmpfs"]["/tmp"] = "rw,mode=1777"


def as_root(config):
    config["User"] = "0:0"
    config["HostConfig"]["Tmpfs"]["/work"] = "rw"


def without_seccomp(config):
    config["HostConfig"]["SecurityOpt"].append("seccomp=unconfined")


THROTTLED = """
while time.process_time() < 0.1: pass
counters = next(filter(os.path.exists, ['/sys/fs/cgroup/cpu.stat', '/sys/fs/cgroup/cpu/cpu.stat']))
assert 'nr_throttled 0' in open(counters).read()
"""
# A probe, the limits that it runs under, and the change to the policy that lets it through.
PROBES = {
    "read-only root": ("open('/var/tmp/x', 'w')", {}, host(ReadonlyRootfs=False)),
    "read-only inputs": ("assert not os.statvfs('/input').f_flag & os.ST_RDONLY", {}, writable_mounts),
    "non-root": ("open('/etc/shadow')", {}, as_root),
    "no capabilities": (f"assert {status('CapBnd')}", {}, host(CapDrop=None)),
    "no new privileges": (f"assert not {status('NoNewPrivs')}", {}, host(SecurityOpt=None)),
    "seccomp": ("import ctypes; assert ctypes.CDLL(None).unshare(0) == 0", {}, without_seccomp),
    "no shared memory": ("open('/dev/shm/x', 'w')", {"shm_bytes": 0}, host(IpcMode="private")),
    "memory": ("b'x' * (48 << 20)", {"memory_bytes": 32 * MIB}, host(Memory=0, MemorySwap=0)),
    "processes": ("for _ in range(20): os.fork() or time.sleep(999)", {"processes": 8}, host(PidsLimit=0)),
    "processor": (THROTTLED, {"cpu_millis": 200}, host(NanoCpus=0)),
    "size of /tmp": ("open('/tmp/x', 'wb').write(bytes(1 << 21))", {"tmp_bytes": MIB}, unbounded_tmp),
}


def weaken(monkeypatch, change):
    strict = policy.container_config

    def weakened(*arguments, **named):
        change(config := strict(*arguments, **named))
        return config

    monkeypatch.setattr(policy, "container_config", weakened)


def probing(code):
    return textwrap.dedent(code) + "\nprint('through')"


@pytest.mark.parametrize(("code", "limits", "change"), PROBES.values(), ids=PROBES)
def test_a_probe_gets_through_only_without_its_protection(run, monkeypatch, code, limits, change):
    assert run(probing(code), **limits).stdout == b""
    weaken(monkeypatch, change)
    assert run(probing(code), **limits).stdout == THROUGH


def test_a_job_reaches_a_listener_on_this_host_only_when_given_the_network(run, monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.setblocking(False)
        code = f"""
        import socket
        print(os.listdir('/sys/class/net'), file=sys.stderr)
        socket.create_connection({listener.getsockname()}).sendall(b'hello')
        """
        ran = run(probing(code))
        assert ran.stdout == b""
        assert (ran.folder / "stderr").read_text().startswith("['lo']")
        with pytest.raises(BlockingIOError):
            listener.accept()

        weaken(monkeypatch, lambda c: (c.update(NetworkDisabled=False), host(NetworkMode="host")(c)))
        assert run(probing(code)).stdout == THROUGH
        with listener.accept()[0] as connection:
            assert connection.recv(9) == b"hello"


def test_a_job_outlives_its_wall_time_only_when_the_supervisor_is_not_told_it(run, monkeypatch):
    code, launch = probing("time.sleep(5)"), protocol.launch
    assert run(code, wall_seconds=1).stdout == b""
    monkeypatch.setattr(protocol, "launch", lambda boot_id, size, _: launch(boot_id, size, 999))
    assert run(code, wall_seconds=1).stdout == THROUGH


def ulimit(name, value):
    return {"Name": name, "Soft": value, "Hard": value}


ULIMITS = {
    "the daemon's own": (lambda asked: [*asked, ulimit("memlock", -1), ulimit("rtprio", 0)], []),
    "one of ours missing": (lambda asked: [*asked[1:], ulimit("memlock", -1)], ["Ulimits"]),
    "one of ours raised": (lambda asked: [ulimit("core", -1), *asked[1:]], ["Ulimits"]),
    "one of ours given again": (lambda asked: [*asked, ulimit("core", -1)], ["Ulimits"]),
    "none": (lambda _: None, ["Ulimits"]),
    "real time": (lambda asked: [*asked, ulimit("rtprio", 99)], ["rtprio in the daemon's default-ulimits"]),
    "priority": (lambda asked: [*asked, ulimit("nice", -1)], ["nice in the daemon's default-ulimits"]),
}


def test_the_daemon_may_add_a_ulimit_but_change_none_of_ours_and_raise_no_priority(docker, python, tmp_path):
    sandbox = Sandbox.fresh(docker, Spec(python), tmp_path, {})
    try:
        sandbox.park()
        inspected, config = docker.inspect(f"appliance-{sandbox.id}"), sandbox.container._config
    finally:
        sandbox.destroy()
    for case, (change, expected) in ULIMITS.items():
        inspected["HostConfig"]["Ulimits"] = change(config["HostConfig"]["Ulimits"])
        assert policy.departures(config, inspected, is_filtered=True) == expected, case


def test_a_flood_past_the_limit_is_not_stored_even_if_the_supervisor_lets_it_through(run, monkeypatch):
    def lenient(manifest):
        limits = manifest.limits.model_copy(update={"output_bytes": 9 * MIB})
        return manifest.model_copy(update={"limits": limits})

    prepare = protocol.prepare
    monkeypatch.setattr(protocol, "prepare", lambda manifest: prepare(lenient(manifest)))
    ran = run("sys.stdout.buffer.write(bytes(1 << 21))", output_bytes=MIB)
    assert (ran.code, len(ran.stdout)) == ("EXECUTION_INDETERMINATE", MIB)
