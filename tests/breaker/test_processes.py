"""The cases again through a real worker's inbox, and those that need several processes."""

import signal
import subprocess
import sys
from collections import Counter

import pytest

from tests.breaker.cases import CASES
from tests.breaker.in_process import InProcessAppliance
from tests.breaker.signed_job import SignedJob
from tests.support.home import eventually

pytestmark = pytest.mark.engine

ONE_OF_EACH = {case.code: case for case in CASES.values() if case.step < 9}


@pytest.fixture(scope="module")
def in_process(in_process):
    in_process.start()
    return in_process


@pytest.mark.parametrize("case", ONE_OF_EACH.values(), ids=ONE_OF_EACH)
def test_the_worker_refuses_a_spoiled_receipt_and_sets_it_aside(signed_job, launches, case):
    data = case.receipt(signed_job)

    verdict = signed_job.in_process.present(data)

    assert (verdict.code, verdict.step) == (case.code, case.step), verdict.detail
    assert (launches.of(signed_job.id), signed_job.stdout()) == (0, None)
    assert not signed_job.in_process.is_spent(signed_job.fields["nonce"])
    eventually((signed_job.home.refused / verdict.receipt_name).exists, "it to be set aside")


def test_a_replay_is_refused_after_the_worker_is_killed_and_the_job_queued_again(signed_job, launches):
    in_process, data = signed_job.in_process, signed_job.signed()
    assert in_process.present(data).ok
    eventually(lambda: not signed_job.entry.exists(), "the job to leave the queue")
    in_process.stop(number=signal.SIGKILL)
    signed_job.entry.mkdir()
    signed_job.edit_job()
    in_process.start()

    replay = in_process.present(data)
    # It has no inputs, so while it is there a second receipt is refused as one for other content.
    eventually(lambda: not signed_job.entry.exists(), "the job to leave the queue again")
    second = in_process.present(signed_job.signed(nonce="2" * 32))

    assert [(v.code, v.step) for v in (replay, second)] == [
        ("NONCE_ALREADY_SPENT", 5),
        ("JOB_ALREADY_RUN", 8),
    ]
    assert (launches.of(signed_job.id), in_process.is_spent("2" * 32)) == (1, False)


def test_32_copies_dropped_at_once_by_as_many_processes_give_one_run(signed_job, launches):
    (receipt := signed_job.folder / "receipt").write_bytes(signed_job.signed())
    names = [f"{signed_job.id}.{number}.receipt" for number in range(32)]
    for copying in [subprocess.Popen(["cp", receipt, signed_job.home.inbox / name]) for name in names]:
        assert copying.wait() == 0

    def codes():
        found = [
            verdict.code
            for verdict in signed_job.in_process.client.history()
            if verdict.receipt_name in names
        ]
        return len(found) >= 32 and Counter(found)

    assert eventually(codes, "32 verdicts") == {"EXECUTION_COMPLETED": 1, "NONCE_ALREADY_SPENT": 31}
    assert launches.of(signed_job.id) == 1


def test_32_presentations_that_reach_the_spend_together_from_four_processes_give_one_run(tmp_path, launches):
    with InProcessAppliance(tmp_path, pool_size=0) as in_process:
        signed_job = SignedJob(in_process)
        (receipt := tmp_path / "receipt").write_bytes(signed_job.signed())
        (gate := tmp_path / "gate").mkdir()
        in_process._names |= (names := {f"racer-{number}" for number in range(4)})
        racers = [
            subprocess.Popen(
                [sys.executable, "-m", "tests.breaker.racer", in_process.home.root, name, receipt, gate],
                env=in_process.environment(),
                stdout=subprocess.PIPE,
                text=True,
            )
            for name in names
        ]

        answers = Counter(line for racer in racers for line in racer.communicate()[0].splitlines())

        assert answers == {"EXECUTION_COMPLETED 10": 1, "NONCE_ALREADY_SPENT 8": 31}
        assert (launches.of(signed_job.id), signed_job.stdout()) == (1, "ran\n")
        assert in_process.is_spent(signed_job.fields["nonce"])
