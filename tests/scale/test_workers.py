"""Several workers on a shared home, with PostgreSQL between them."""

import fcntl
import os
import signal
import sys
import time

import pytest

from appliance.core.codes import Code
from appliance.core.verdict import Admission
from tests.climb.climber import Climber, solver
from tests.scale.cluster import run_cluster
from tests.support.events import Runs
from tests.support.home import IMAGE, Appliance, engine, eventually

pytestmark = pytest.mark.engine

# There is one engine here, so a worker's view of it is narrowed from the outside.
WITHOUT_IMAGE = """
import os, docker
from appliance.cli import main
hidden, images, inspect = os.environ["HIDDEN"], docker.APIClient.images, docker.APIClient.inspect_image
docker.APIClient.images = lambda api, **k: [image for image in images(api, **k) if image != hidden]
docker.APIClient.inspect_image = lambda api, image: inspect(api, "absent" if image == hidden else image)
main()
"""


@pytest.fixture
def cluster(tmp_path, postgres):
    with Appliance(tmp_path, database_url=postgres.new_database(), lease_seconds=5) as made:
        yield made


def start_without_image(appliance, name):
    hidden = {"HIDDEN": engine().images.get(IMAGE).id}
    appliance.start(name, command=[sys.executable, "-c", WITHOUT_IMAGE], env=hidden)


def worker_of(appliance, job_id):
    return Admission.read(appliance.home.job(job_id).admission.read_bytes()).worker


def test_three_workers_run_each_job_once_through_a_kill_and_a_database_restart(tmp_path, postgres):
    counted = run_cluster(tmp_path, postgres, jobs=40, lease_seconds=8)

    assert counted["double runs"] == 0 and "EXECUTION_INDETERMINATE" not in counted["codes"]
    assert counted["jobs without exactly one final verdict"] == 0
    assert counted["receipts without exactly one verdict"] == 0
    assert counted["the log verifies"]
    assert counted["codes"]["NONCE_ALREADY_SPENT"] == 80
    assert 30 <= counted["codes"]["EXECUTION_COMPLETED"] <= counted["runs seen by the engine"] <= 40
    assert counted["admissions by worker"].keys() == {"one", "two", "three"}


@pytest.mark.parametrize("fate", [signal.SIGKILL, signal.SIGSTOP], ids=["killed", "frozen and then back"])
def test_a_silent_workers_run_is_taken_over_only_if_it_is_dead_and_is_never_repeated(cluster, fate):
    with Runs(cluster.home) as runs:
        first = cluster.start("first")
        job_id = cluster.submit("import time\nwhile True: print('tick', flush=True); time.sleep(0.05)")
        cluster.approve(job_id)
        eventually(lambda: cluster.home.job(job_id).stdout.exists() and cluster.stdout(job_id))
        # A worker that froze during its turn to publish would keep every other from publishing.
        with (cluster.home.state / "publish.lock").open("ab") as turn:
            fcntl.flock(turn, fcntl.LOCK_EX)
            first.send_signal(fate)
            os.waitid(os.P_PID, first.pid, os.WSTOPPED | os.WEXITED | os.WNOWAIT)
        cluster.start("second")

        # Once the second has run this, it has either taken the job over or left it.
        time.sleep(cluster._settings["lease_seconds"] + 1)
        assert cluster.run().ok
        taken_over = [job_id] if fate == signal.SIGKILL else []
        eventually(lambda: cluster.heartbeat("second").running == taken_over)
        first.send_signal(signal.SIGCONT)
        cluster.cli("cancel", job_id)

        verdict = cluster.wait(job_id)
        assert verdict.code is Code.EXECUTION_CANCELLED and set(cluster.stdout(job_id).split()) == {"tick"}
        assert cluster.present(cluster.home.job(job_id).receipt.read_bytes()).code is Code.NONCE_ALREADY_SPENT
        assert runs.counts()[job_id] == 1
    cluster.stop("first")
    assert [v for v in cluster.client.history() if v.admission_index is not None][1:] == [verdict]
    cluster.cli("verify")


def test_a_worker_takes_only_jobs_whose_image_it_holds(cluster):
    cluster.start("holder")
    start_without_image(cluster, "other")
    cluster.stop("holder")
    ids = [cluster.submit() for _ in range(3)]
    for job_id in ids:
        cluster.approve(job_id)

    # The other worker is shown to be at work, and to have looked, by its refusal of later junk.
    assert cluster.present(b"junk").code is Code.RECEIPT_MALFORMED
    eventually(lambda: len(list(cluster.home.inbox.glob("*.receipt"))) == 3, "only the junk to go")
    cluster.start("holder")

    assert [cluster.wait(job_id).code for job_id in ids] == [Code.EXECUTION_COMPLETED] * 3
    assert {worker_of(cluster, job_id) for job_id in ids} == {"holder"}


def test_an_image_that_no_worker_holds_is_refused_unspent(cluster):
    start_without_image(cluster, "only")
    fields = cluster.fields(cluster.submit())

    assert cluster.present(cluster.sign(fields)).code is Code.IMAGE_NOT_PRESENT
    assert not cluster.is_spent(fields["nonce"])


def test_a_climb_is_decided_in_submission_order_across_workers(cluster):
    cluster.configure(slots=1)
    for name in ("one", "two"):
        cluster.start(name)
    climber = Climber(cluster)
    climb = climber.open(sealed=climber.sealed())
    codes = [solver(12, "time.sleep(3)"), solver(10), solver(20), solver(11)]

    verdicts = [cluster.wait(job_id) for job_id in [climber.send(climb, code) for code in codes]]

    assert [(v.attempt, v.accepted) for v in verdicts] == [(0, True), (1, False), (2, True), (3, False)]
    assert [v.log_index for v in verdicts] == sorted(v.log_index for v in verdicts)
    assert {worker_of(cluster, v.job_id) for v in verdicts} == {"one", "two"}
    assert climber.close(climb).confirmation.result == "CONFIRMED"


def test_two_workers_cannot_share_a_name_or_a_sqlite_ledger(cluster, tmp_path):
    cluster.start("same")
    assert "another --name" in cluster.cli("serve", "--name", "same", check=False, timeout=60).stderr
    with Appliance(tmp_path / "plain") as plain:
        plain.start()
        assert "PostgreSQL" in plain.cli("serve", "--name", "second", check=False, timeout=60).stderr


def test_one_command_moves_a_ledger_whole(appliance, postgres):
    url, before = postgres.new_database(), appliance.run()
    assert "stop it first" in appliance.cli("migrate", url, check=False).stderr
    appliance.stop()
    assert "PGPASSWORD" in appliance.cli("migrate", url.replace("@", ":secret@"), check=False).stderr

    assert "moved 2 entries" in appliance.cli("migrate", url).stderr

    assert not appliance.home.ledger.exists()
    assert "already in PostgreSQL" in appliance.cli("migrate", url, check=False).stderr
    appliance.start()
    replay = appliance.present(appliance.home.job(before.job_id).receipt.read_bytes())
    after = appliance.run()
    assert (replay.code, after.code) == (Code.NONCE_ALREADY_SPENT, Code.EXECUTION_COMPLETED)
    assert (after.audience, after.log_index) == (before.audience, 4)
    appliance.cli("verify")


def test_a_ledger_is_not_moved_onto_another(idle, tmp_path, postgres):
    with Appliance(tmp_path / "other", database_url=(url := postgres.new_database())):
        settings = idle.home.settings.read_bytes()
        assert "already holds a ledger" in idle.cli("migrate", url, check=False).stderr
    assert idle.home.settings.read_bytes() == settings
    assert idle.home.ledger.exists()


def test_what_is_no_file_is_answered_once_on_a_shared_ledger_too(cluster):
    cluster.start()
    (cluster.home.inbox / "folder.receipt").mkdir()
    eventually(lambda: (cluster.home.refused / "folder.receipt").exists(), "it to be set aside")
    assert [verdict.code for verdict in cluster.verdicts("folder.receipt")] == [Code.RECEIPT_MALFORMED]
