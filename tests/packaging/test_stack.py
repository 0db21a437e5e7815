import re
import secrets
import subprocess

import httpx
import pytest
from prometheus_client.parser import text_string_to_metric_families

from scripts.host import SetupError, run, succeeds
from scripts.up import next_steps
from tests.packaging.remote import Remote
from tests.packaging.stacks import get, inspect, new_stack, running
from tests.support.home import engine, eventually

pytestmark = pytest.mark.engine

SOCKET = "/var/run/docker.sock"


@pytest.fixture(scope="module")
def stack(host_settings):
    with running(new_stack(host_settings)) as stack:
        yield stack


@pytest.fixture(scope="module")
def remote(stack, tmp_path_factory):
    """After one run, and one replay of its receipt."""
    remote = Remote(stack, tmp_path_factory.mktemp("remote"))
    remote.start_job("first", "print('ran'); open('/output/answer', 'w').write('42')")
    remote.verdict("first")
    assert remote.replay("first") == "NONCE_ALREADY_SPENT"
    return remote


def counters(stack):
    families = text_string_to_metric_families(get(stack.url("gateway") + "/metrics").text)
    return {
        (sample.name, sample.labels["code"]): sample.value
        for family in families
        for sample in family.samples
        if sample.name in ("appliance_executions_total", "appliance_refusals_total") and sample.value
    }


def writable_by_mount(container):
    return {mount["Destination"].removeprefix("/appliance/"): mount["RW"] for mount in container["Mounts"]}


def test_a_signed_job_runs_and_its_output_comes_back(remote, tmp_path):
    assert remote.verdict("first")["code"] == "EXECUTION_COMPLETED"
    assert remote.must("agent", "logs", "first") == "ran\n"
    remote.must("agent", "fetch", "first", "--out", tmp_path / "out")
    assert (tmp_path / "out/output/answer").read_text() == "42"


def privileges(status):
    """The fields of a /proc/PID/status that say what the process may do."""
    fields = (line.partition(":") for line in status.splitlines())
    wanted = ("Uid", "Gid", "Groups", "Cap", "NoNewPrivs")
    return {name: set(values.split()) for name, _, values in fields if name.startswith(wanted)}


def unprivileged(uid, groups):
    sets = {f"Cap{kind}": {"0" * 16} for kind in ("Inh", "Prm", "Eff", "Bnd", "Amb")}
    return {"Uid": {uid}, "Gid": {"10001"}, "Groups": groups, "NoNewPrivs": {"1"}} | sets


@pytest.mark.parametrize("service", ["worker", "gateway"])
def test_a_service_is_read_only_and_restarted(stack, service):
    host = inspect(stack, service)["HostConfig"]
    assert host["ReadonlyRootfs"] and not host["Privileged"]
    assert host["CapDrop"] == ["ALL"]
    added = {name.removeprefix("CAP_") for name in host["CapAdd"] or ()}
    assert added == ({"SETUID", "SETGID", "SETPCAP"} if service == "worker" else set())
    assert host["SecurityOpt"] == ["no-new-privileges:true"]
    assert host["RestartPolicy"]["Name"] == "unless-stopped"


def test_the_gateway_is_unprivileged(stack):
    found = privileges(run("docker", "exec", stack.container("gateway"), "cat", "/proc/1/status"))
    assert found["Groups"] <= {"10001"}
    assert found == unprivileged("10002", found["Groups"])


def test_every_thread_of_the_worker_and_of_its_health_check_is_unprivileged(stack, remote):
    worker = inspect(stack, "worker")
    # As a user of its own, so that the look can leave itself out.
    inside = ["docker", "exec", "--user=65534", worker["Id"]]
    expected = unprivileged("10001", {run(*inside, "stat", "--format=%g", SOCKET)})

    def threads():
        text = run(*inside, "sh", "-c", "cat /proc/[0-9]*/task/*/status || true")
        return [status for status in text.split("Name:")[1:] if privileges(status)["Uid"] != {"65534"}]

    def is_settled():
        found = threads()
        started_by_engine = {re.search(r"Tgid:\t(\d+)", each)[1] for each in found if "PPid:\t0\n" in each}
        return {"1"} < started_by_engine and all(privileges(each) == expected for each in found)

    # The health check's own command line, but for a last word that makes it wait for its input.
    _, *start, last = worker["Config"]["Healthcheck"]["Test"]
    assert last == "health"
    waiting = ["docker", "exec", "--interactive", worker["Id"], *start, "check", "-"]
    with subprocess.Popen(waiting, stdin=subprocess.PIPE):
        eventually(is_settled)


@pytest.mark.parametrize(("service", "gib"), [("admin", 4), ("worker", 4), ("gateway", 2), ("prometheus", 1)])
def test_a_service_has_limits_on_memory_and_open_files(stack, service, gib):
    host = inspect(stack, service)["HostConfig"]
    assert host["Memory"] == gib << 30
    assert {"Name": "nofile", "Soft": 16384, "Hard": 16384} in host["Ulimits"]


def test_starting_the_stack_again_restarts_nothing(stack, remote):
    def started():
        return [inspect(stack, name)["State"]["StartedAt"] for name in ("worker", "gateway", "prometheus")]

    before = started()
    stack.start(None)
    assert started() == before


def test_the_worker_has_the_socket_and_no_network(stack):
    worker = inspect(stack, "worker")
    mounts = {"config": False, "queue": True, "inbox": True, "outbox": True, "state": True, SOCKET: True}
    assert writable_by_mount(worker) == mounts
    assert worker["HostConfig"]["NetworkMode"] == "none"
    assert run("docker", "exec", worker["Id"], "ls", "/sys/class/net") == "lo"


def test_the_gateway_has_neither_the_socket_nor_the_state(stack):
    gateway = inspect(stack, "gateway")
    assert writable_by_mount(gateway) == {"config": False, "queue": True, "inbox": True, "outbox": False}
    assert not gateway["HostConfig"]["GroupAdd"]


@pytest.mark.parametrize("service", ["gateway", "prometheus"])
def test_a_port_is_published_on_loopback_only(stack, service):
    [[binding]] = inspect(stack, service)["HostConfig"]["PortBindings"].values()
    assert binding["HostIp"] == "127.0.0.1"


def test_the_config_is_roots_alone(stack, remote):
    listing = run(
        "docker", "exec", stack.container("worker"), "find", "/appliance/config", "-printf", r"%U %m\n"
    )
    owners_and_modes = [line.split() for line in listing.splitlines()]
    assert len(owners_and_modes) >= 5
    assert {(owner, int(mode, 8) & 0o022) for owner, mode in owners_and_modes} == {("0", 0)}


def test_the_admin_has_exited_and_had_no_network(stack):
    admin = inspect(stack, "admin")
    assert (admin["State"]["Status"], admin["State"]["ExitCode"]) == ("exited", 0)
    assert admin["HostConfig"]["NetworkMode"] == "none"


def test_the_workers_image_has_no_installer_web_library_or_host_certificates(stack):
    look = "import importlib.util as u, sys; print(*(name for name in sys.argv[1:] if u.find_spec(name)))"
    names = ["docker", "pip", "ziglang", "fastapi", "uvicorn", "httpx", "mcp"]
    worker = stack.container("worker")
    assert run("docker", "exec", worker, "python3", "-c", look, *names) == "docker"
    assert not succeeds("docker", "exec", worker, "test", "-e", "/etc/ssl/certs/ca-certificates.crt")


def test_the_doctor_finds_nothing_wrong(stack, remote):
    assert stack.admin("doctor")


def test_the_admin_cancels_with_what_its_image_holds(stack):
    with pytest.raises(SetupError, match="there is no job absent"):
        stack.admin("cancel", "absent")


def test_the_admin_builds_an_image_although_it_has_no_network(stack):
    tag = f"appliance-test-{secrets.token_hex(4)}"
    try:
        built = stack.admin("image", "build", tag, "--pip", "six")
        run("docker", "run", "--rm", "--network=none", built, "/usr/bin/python3", "-c", "import six")
    finally:
        succeeds("docker", "rmi", tag)


def test_prometheus_scrapes_the_gateway(stack, remote):
    url = stack.url("prometheus") + "/api/v1/query"

    def runs():
        query = 'appliance_executions_total{code="EXECUTION_COMPLETED"} > 0 and on (instance) up == 1'
        try:
            return get(url, query=query).json()["data"]["result"]
        except httpx.HTTPError:
            return None

    assert [series["metric"]["instance"] for series in eventually(runs)] == ["gateway:8471"]


@pytest.mark.parametrize("service", ["worker", "gateway", "prometheus"])
def test_the_engine_comes_to_call_a_service_healthy(stack, service):
    container = engine().containers.get(stack.container(service))
    assert eventually(lambda: container.reload() or container.health == "healthy", timeout=120)


def test_replacing_every_container_loses_no_running_job_counter_or_spent_nonce(stack, remote):
    runs = ("appliance_executions_total", "EXECUTION_COMPLETED")
    replays = ("appliance_refusals_total", "NONCE_ALREADY_SPENT")
    assert eventually(lambda: counters(stack) == {runs: 1, replays: 1})
    remote.start_job("slow", "import time; time.sleep(5); print('finished')")

    stack.compose("down")
    stack.start(None)

    assert remote.verdict("slow")["code"] == "EXECUTION_COMPLETED"
    assert remote.must("agent", "logs", "slow") == "finished\n"
    assert eventually(lambda: counters(stack) == {runs: 2, replays: 1})
    assert remote.replay("first") == "NONCE_ALREADY_SPENT"


def test_make_up_replaces_the_worker_without_waiting_for_a_job_which_goes_on_with_its_disk(stack, remote):
    stack.admin("route", "update", "python", "--disk=64m")
    saves = "import signal, time; signal.signal(15, lambda *_: (open('state', 'w'), exit()))"
    remote.start_job("long", f"{saves}\nprint('begun'); time.sleep(500)")
    eventually(lambda: remote.must("agent", "logs", "long"), "it to start")
    before = stack.container("worker")

    stack.settings["WORKER_MEMORY"] = "3g"  # As a new image would, it makes Compose replace the worker.
    stack.start(None)

    assert stack.container("worker") != before
    remote.must("agent", "cancel", "long", "--timeout", 120)
    verdict = remote.verdict("long")
    assert (verdict["code"], verdict["outputs"][-1]["path"]) == ("EXECUTION_CANCELLED", "output/state")


def test_make_up_tells_a_newcomer_how_to_start_and_an_upgrader_what_is_left(stack, remote):
    def said():
        return "\n".join(next_steps(stack, None))

    stack.admin("drain")
    assert "update every client" in said() and "enroll" not in said()
    eventually(lambda: "`appliance resume` ends a drain" in said(), timeout=120)
    stack.admin("resume")
    for name in remote.tokens:
        stack.admin("token", "revoke", name)
    assert "./admin enroll" in said()
