"""A parked sandbox is empty until the spend, is used once, and leaves nothing."""

import threading
import time
from contextlib import closing
from pathlib import Path

import pytest

from appliance.core.codes import Unavailable
from appliance.sandbox.backend import SANDBOX_LABEL
from appliance.sandbox.pool import Pool
from appliance.sandbox.runner import Sandbox
from appliance.sandbox.work import Spec, Work
from appliance.trust.root import read_settings
from appliance.worker.boundary import Boundary
from appliance.worker.service import Worker
from tests.breaker.in_process import InProcessAppliance
from tests.breaker.signed_job import SignedJob
from tests.sandbox.images import Images, program
from tests.sandbox.test_policy import weaken, without_seccomp
from tests.support.home import Appliance, engine, eventually, write_files

pytestmark = pytest.mark.engine


@pytest.fixture(scope="module")
def in_process(tmp_path_factory):
    with InProcessAppliance(tmp_path_factory.mktemp("pool"), pool_size=1) as made:
        yield made


def parked(in_process):
    in_process.parts.warm("python")

    def alone():
        found = in_process.containers()
        return len(found) == 1 and found[0]["State"] == "running" and found[0]

    return eventually(alone, "used sandboxes to go")


def test_a_job_gets_the_parked_container_which_holds_nothing_of_it_until_the_spend(in_process, monkeypatch):
    before, signed_job, spend, seen = parked(in_process), SignedJob(in_process), Boundary._spend, []
    container = before["Id"]

    def look_then_spend(*arguments):
        about = engine().api.inspect_container(container)
        source = next(mount["Source"] for mount in about["Mounts"] if mount["Destination"] == "/input")
        seen.append(
            (
                list(Path(source).iterdir()),
                signed_job.id in str(about),
                len(engine().api.top(container)["Processes"]),
            )
        )
        return spend(*arguments)

    monkeypatch.setattr(Boundary, "_spend", look_then_spend)
    (signed_job.entry / "input/main.py").write_text("print(open('/proc/self/mountinfo').read())")

    assert in_process.present(signed_job.signed(job_digest=signed_job.digest())).ok
    assert seen == [([], False, 1)]
    assert f"/{before['Labels']['appliance.sandbox']}/input " in signed_job.stdout()


def test_no_job_sees_what_an_earlier_one_left_and_no_container_is_used_twice(in_process):
    code = "import os\nfor at in '/tmp', '/output': print(os.listdir(at)); open(at + '/x', 'w')"
    used = set()
    for _ in range(3):
        used.add(parked(in_process)["Id"])
        job_id = in_process.submit(code)
        assert in_process.present(in_process.sign(in_process.fields(job_id))).ok
        assert in_process.stdout(job_id) == "[]\n[]\n"
    assert len(used) == 3


MEDDLINGS = {
    "removed": lambda api, container: api.remove_container(container, force=True),
    "paused": lambda api, container: api.pause(container),
    "stopped": lambda api, container: api.stop(container),
    "updated": lambda api, container: api.update_container(container, mem_limit="1g", memswap_limit="1g"),
    "entered": lambda api, container: api.exec_start(api.exec_create(container, "sleep 999"), detach=True),
}


@pytest.mark.parametrize("meddle", MEDDLINGS.values(), ids=MEDDLINGS)
def test_a_parked_container_that_was_meddled_with_is_replaced_before_anything_is_spent(in_process, meddle):
    meddle(engine().api, container := parked(in_process)["Id"])
    assert in_process.present(SignedJob(in_process).signed()).ok
    assert parked(in_process)["Id"] != container


def test_an_image_that_is_deleted_after_a_run_is_refused_unspent_on_each_of_its_routes(tmp_path):
    with Images() as images, InProcessAppliance(tmp_path, pool_size=0) as in_process:
        image = images.make(program("/bin/sh"))
        for route in "used", "unused":
            in_process.add_route(route, ["/bin/sh", "-c", f"echo {route}"], image)
        assert in_process.present(in_process.sign(in_process.fields(in_process.submit(route="used")))).ok
        images.remove(image)

        for route in "used", "unused":
            receipt = in_process.sign(fields := in_process.fields(in_process.submit(route=route)))
            for answer in in_process.parts.health(receipt), in_process.present(receipt):
                assert (answer.code, answer.step) == ("IMAGE_NOT_PRESENT", 7)
            assert not in_process.is_spent(fields["nonce"])


def test_the_connection_to_a_sandbox_never_serves_another_call(docker, python, tmp_path):
    sandbox = Sandbox.fresh(docker, Spec(python), tmp_path, {})
    try:
        sandbox.park()
        connection = sandbox.link._channel._connection._socket
        for _ in range(3):
            assert sandbox.faults() == []
    finally:
        sandbox.destroy()
    assert connection.fileno() == -1


def test_a_container_without_seccomp_is_never_leased_and_departs_at_step_9(
    docker, python, monkeypatch, tmp_path
):
    # The config asks for what the engine reports, so only the container's own evidence can tell.
    weaken(monkeypatch, without_seccomp)
    pool, sandbox = Pool(docker, tmp_path, "worker", 0), Sandbox.fresh(docker, Spec(python), tmp_path, {})
    try:
        with pytest.raises(Unavailable, match="no seccomp filter"), pool.lease(Spec(python)):
            pass
        sandbox.park()
        assert sandbox.departures() == ["no seccomp filter"]
    finally:
        sandbox.destroy()
        pool.close()


def test_the_pool_drops_the_sandboxes_of_a_route_that_is_gone(in_process):
    parked(in_process)
    in_process.parts.pool.tend([])
    eventually(lambda: not in_process.containers(), "the parked sandbox to go")
    eventually(lambda: not list(in_process.home.work.glob("*/sandboxes/*/")), "its folder to go")


def test_an_idle_pool_has_nothing_left_to_park_or_destroy(in_process):
    used = parked(in_process)["Id"]
    with in_process.parts.pool.lease(next(iter(in_process.parts.pool._shelves.values())).spec):
        pass
    in_process.parts.pool.wait_until_idle()
    assert [(each["Id"] == used, each["State"]) for each in in_process.containers()] == [(False, "running")]


def test_removals_take_turns_until_the_pool_closes_and_then_wait_for_none(
    docker, python, monkeypatch, tmp_path
):
    together, removed, destroy = threading.Barrier(3, timeout=60), [], Sandbox.destroy

    def destroy_together(sandbox):
        try:
            together.wait()
            removed.append(sandbox.id)
        finally:
            destroy(sandbox)

    monkeypatch.setattr(Sandbox, "destroy", destroy_together)
    monkeypatch.setattr("os.sched_getaffinity", lambda _: {0, 1})
    with closing(Pool(docker, tmp_path, "worker", 3)) as pool:
        pool.warm(Spec(python))
        pool.wait_until_idle()
        pool.tend(())
        eventually(lambda: together.n_waiting, "the first removal")
        time.sleep(0.2)
        assert (together.n_waiting, removed) == (1, [])
    assert [docker.inspect(f"appliance-{name}") for name in removed] == [None] * 3


@pytest.fixture
def blocked(docker, python, monkeypatch, tmp_path):
    """A pool with a backlog of two, whose first removal has the one turn until `go` is set.

    Also, by sandbox, the thread that began to remove it.
    """
    go, threads, destroy = threading.Event(), {}, Sandbox.destroy

    def destroy_late(sandbox):
        threads[sandbox] = threading.current_thread()
        if len(threads) == 1:
            go.wait()
        destroy(sandbox)

    monkeypatch.setattr(Sandbox, "destroy", destroy_late)
    monkeypatch.setattr("os.sched_getaffinity", lambda _: {0})
    monkeypatch.setattr("appliance.sandbox.pool.MAX_PARKED", 2)
    with closing(Pool(docker, tmp_path, "worker", 0)) as pool:
        use(pool, python)
        eventually(lambda: threads, "the first removal")
        yield pool, go, threads
        go.set()


def use(pool, manifest):
    with pool.lease(Spec(manifest)) as sandbox:
        return sandbox


def test_a_sandbox_whose_job_may_still_run_waits_for_no_turn(blocked, docker, python):
    with blocked[0].lease(Spec(python)) as sandbox:
        sandbox.may_still_run = True
    eventually(lambda: docker.inspect(f"appliance-{sandbox.id}") is None, "its removal")


def test_a_removal_waits_for_no_turn_once_the_worker_is_told_to_stop(blocked, docker, python, tmp_path):
    with Appliance(tmp_path / "appliance") as appliance:
        worker = Worker(appliance.home, "worker", read_settings(appliance.home))
        worker._pool, sandbox = blocked[0], use(blocked[0], python)
        worker._stop()
        with closing(worker._ledger):
            worker._dispatcher.run()
    eventually(lambda: docker.inspect(f"appliance-{sandbox.id}") is None, "its removal")


def test_a_slot_removes_its_own_sandbox_only_while_the_backlog_is_full(blocked, python):
    pool, go, threads = blocked
    queued, own = use(pool, python), use(pool, python)
    assert (queued in threads, threads[own]) == (False, threading.current_thread())

    go.set()
    pool.wait_until_idle()
    later = use(pool, python)
    pool.wait_until_idle()
    assert threads[later] != threading.current_thread()


@pytest.fixture
def held_up(docker, python, monkeypatch, tmp_path):
    """A pool of one, whose first sandbox is on its way until `go` is set. Also the ids of all it makes."""
    go, begun, made, park = threading.Event(), threading.Event(), [], Sandbox.park

    def park_late(sandbox):
        made.append(sandbox.id)
        if not begun.is_set():
            begun.set()
            go.wait()
        park(sandbox)

    monkeypatch.setattr(Sandbox, "park", park_late)
    (pool := Pool(docker, tmp_path, "worker", 1)).warm(Spec(python))
    begun.wait()
    yield pool, go, made
    go.set()
    pool.close()
    assert [docker.inspect(f"appliance-{name}") for name in made] == [None] * len(made)


def test_a_lease_takes_the_sandbox_that_is_on_its_way_and_makes_no_other(held_up, python, monkeypatch):
    pool, go, made = held_up
    monkeypatch.setattr("appliance.sandbox.pool._COMING_SECONDS", None)
    threading.Timer(0.1, go.set).start()
    with pool.lease(Spec(python)) as sandbox:
        assert made == [sandbox.id]


def test_a_lease_makes_its_own_sandbox_if_the_one_on_its_way_never_comes(held_up, python):
    pool, _, made = held_up
    with pool.lease(Spec(python)) as sandbox:
        assert made[1:] == [sandbox.id]


def test_a_used_sandbox_exits_by_itself_and_is_not_killed(docker, python, tmp_path, monkeypatch):
    monkeypatch.setattr("appliance.sandbox.docker.container._EXIT_SECONDS", 60)
    sandbox = Sandbox.fresh(docker, Spec(python), tmp_path, {})
    sandbox.park()
    wanted = {"label": f"{SANDBOX_LABEL}={sandbox.id}", "event": ["kill", "die", "destroy"]}
    with closing(engine().api.events(filters=wanted, decode=True)) as events:
        sandbox.destroy()
        assert [next(events)["Action"] for _ in range(2)] == ["die", "destroy"]


def test_a_lease_gives_up_on_faulty_sandboxes_though_more_are_always_on_their_way(
    docker, python, monkeypatch, tmp_path
):
    pool, seen = Pool(docker, tmp_path, "worker", 1), []

    def faults(sandbox):
        seen.append(sandbox)
        assert len(seen) < 10
        pool.tend([python])
        pool.wait_until_idle()
        return ["no seccomp filter"]

    monkeypatch.setattr(Sandbox, "faults", faults)
    monkeypatch.setattr("appliance.sandbox.pool._COMING_SECONDS", None)
    with closing(pool):
        pool.warm(Spec(python))
        with pytest.raises(Unavailable, match="did not apply the sandbox policy"), pool.lease(Spec(python)):
            pass


def test_a_job_that_can_no_longer_be_followed_ends_without_waiting_for_its_removal(docker, python, tmp_path):
    inputs = write_files(tmp_path / "input", {"main.py": "while True: print('x')"})
    (sandbox := Sandbox.fresh(docker, Spec(python), tmp_path, {})).park()
    try:
        outcome = sandbox.run(Work("job", inputs, b"", 600, tmp_path / "results", cancelled=lambda: 1 / 0))
        assert (outcome.code, sandbox.may_still_run) == ("EXECUTION_INDETERMINATE", True)
        eventually(lambda: not docker.inspect(f"appliance-{sandbox.id}")["State"]["Running"], "its end")
    finally:
        sandbox.destroy()
