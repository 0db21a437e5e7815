"""Several jobs at once under a real worker."""

import pytest

from appliance.sandbox.backend import SANDBOX_LABEL
from tests.support.home import Appliance, eventually

pytestmark = pytest.mark.engine

WAITS = """
import os, time
open('/output/mine', 'w').write('intact')
print('waiting')
while not os.path.exists('/input/go'):
    time.sleep(0.1)
"""
VANDALS = {
    "import os\nwhile True: os.write(1, bytes(65536))": "EXECUTION_OUTPUT_LIMIT",
    "hoard = []\nwhile True: hoard.append(b'x' * (1 << 20))": "EXECUTION_OUT_OF_MEMORY",
    "import os\nwhile True: os.fork()": "EXECUTION_FAILED",
    "import os; os.makedirs('/output' + '/d' * 99)": "EXECUTION_OUTPUT_LIMIT",
}


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    with Appliance(tmp_path_factory.mktemp("slots"), slots=2) as made:
        made.add_route("small", memory_bytes=64 << 20, output_bytes=1 << 20, processes=8, wall_seconds=300)
        made.start()
        yield made


def start_waiting(served):
    served.approve(job_id := served.submit(WAITS, route="small"))
    eventually(lambda: served.home.job(job_id).stdout.exists() and served.stdout(job_id), "it to start")
    return job_id


def let_go(served, job_id):
    # Not by `docker exec`: the runtime's own threads would count towards the route's few processes.
    sandbox = served.containers_of(job_id)[0]["Labels"][SANDBOX_LABEL]
    (served.home.work / "worker/sandboxes" / sandbox / "input/go").touch()
    return served.wait(job_id)


def test_a_job_that_runs_for_a_while_shows_in_its_containers_name(served):
    job_id = start_waiting(served)
    eventually(lambda: served.containers_of(job_id)[0]["Names"][0].endswith(f"-{job_id}"), "its name")
    assert let_go(served, job_id).ok


def test_jobs_that_misbehave_do_not_harm_the_one_running_beside_them(served):
    neighbour = start_waiting(served)

    assert {code: served.run(code, route="small").code for code in VANDALS} == VANDALS

    assert let_go(served, neighbour).code == "EXECUTION_COMPLETED"
    assert (served.home.job(neighbour).output / "mine").read_text() == "intact"


def test_a_receipt_waits_unspent_while_all_slots_are_busy_and_a_cancel_frees_one(served):
    first, second = start_waiting(served), start_waiting(served)
    fields = served.fields(third := served.submit(route="small"))
    served.drop(served.sign(fields))

    def is_seen_waiting():
        # Both from one heartbeat: an older one can show the second job's receipt as the one that waits.
        beat = served.heartbeat()
        return (sorted(beat.running), beat.waiting_receipts) == (sorted([first, second]), 1)

    eventually(is_seen_waiting, "the worker to see it")
    assert not served.is_spent(fields["nonce"])

    served.cli("cancel", first)

    cancelled = served.wait(first)
    assert (cancelled.code, cancelled.step, served.stdout(first)) == ("EXECUTION_CANCELLED", 10, "waiting\n")
    assert served.wait(third).ok
    assert let_go(served, second).ok


def test_the_receipts_wall_time_holds_when_it_is_below_the_routes(served):
    verdict = served.run("import time; time.sleep(200)", route="small", wall_seconds=1)
    assert (verdict.code, verdict.detail) == ("EXECUTION_TIMED_OUT", "it was still running after 1 s")


def test_no_container_or_private_file_is_left_of_any_job(served):
    assert served.run(route="small").ok
    served.configure(pool_size=0)
    eventually(lambda: not served.containers(), "the containers to go")
    for leftovers in ("state/work/*/cases/*", "state/work/*/sandboxes/*/", "queue/*", "inbox/*.receipt"):
        eventually(lambda pattern=leftovers: not list(served.home.root.glob(pattern)), f"{leftovers} to go")
