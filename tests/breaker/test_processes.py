"""The cases again through a real worker's inbox, and those that need several processes."""

import signal
import subprocess
import sys
from collections import Counter

import pytest

from tests.breaker.bench import Bench
from tests.breaker.cases import CASES
from tests.breaker.trial import Trial
from tests.support.home import eventually

ONE_OF_EACH = {case.code: case for case in CASES.values() if case.step < 9}


@pytest.fixture(scope="module")
def bench(bench):
    bench.start()
    return bench


@pytest.mark.parametrize("case", ONE_OF_EACH.values(), ids=ONE_OF_EACH)
def test_the_worker_refuses_a_spoiled_receipt_and_sets_it_aside(trial, launches, case):
    data = case.receipt(trial)

    verdict = trial.bench.present(data)

    assert (verdict.code, verdict.step) == (case.code, case.step), verdict.detail
    assert (launches.of(trial.id), trial.stdout()) == (0, None)
    assert not trial.bench.is_spent(trial.fields["nonce"])
    eventually((trial.home.refused / verdict.receipt_name).exists, "it to be set aside")


def test_a_replay_is_refused_after_the_worker_is_killed_and_the_job_queued_again(trial, launches):
    bench, data = trial.bench, trial.signed()
    assert bench.present(data).ok
    eventually(lambda: not trial.entry.exists(), "the job to leave the queue")
    bench.stop(number=signal.SIGKILL)
    trial.entry.mkdir()
    trial.edit_job()
    bench.start()

    replay = bench.present(data)
    # It has no inputs, so while it is there a second receipt is refused as one for other content.
    eventually(lambda: not trial.entry.exists(), "the job to leave the queue again")
    second = bench.present(trial.signed(nonce="2" * 32))

    assert [(v.code, v.step) for v in (replay, second)] == [
        ("NONCE_ALREADY_SPENT", 5),
        ("JOB_ALREADY_RUN", 8),
    ]
    assert (launches.of(trial.id), bench.is_spent("2" * 32)) == (1, False)


def test_32_copies_dropped_at_once_by_as_many_processes_give_one_run(trial, launches):
    (receipt := trial.folder / "receipt").write_bytes(trial.signed())
    names = [f"{trial.id}.{number}.receipt" for number in range(32)]
    for copying in [subprocess.Popen(["cp", receipt, trial.home.inbox / name]) for name in names]:
        assert copying.wait() == 0

    def codes():
        found = [verdict.code for verdict in trial.bench.client.history() if verdict.receipt_name in names]
        return len(found) >= 32 and Counter(found)

    assert eventually(codes, "32 verdicts") == {"EXECUTION_COMPLETED": 1, "NONCE_ALREADY_SPENT": 31}
    assert launches.of(trial.id) == 1


def test_32_presentations_that_reach_the_spend_together_from_four_processes_give_one_run(tmp_path, launches):
    with Bench(tmp_path, pool_size=0) as bench:
        trial = Trial(bench)
        (receipt := tmp_path / "receipt").write_bytes(trial.signed())
        (gate := tmp_path / "gate").mkdir()
        bench._names |= (names := {f"racer-{number}" for number in range(4)})
        racers = [
            subprocess.Popen(
                [sys.executable, "-m", "tests.breaker.racer", bench.home.root, name, receipt, gate],
                env=bench.environment(),
                stdout=subprocess.PIPE,
                text=True,
            )
            for name in names
        ]

        answers = Counter(line for racer in racers for line in racer.communicate()[0].splitlines())

        assert answers == {"EXECUTION_COMPLETED 10": 1, "NONCE_ALREADY_SPENT 8": 31}
        assert (launches.of(trial.id), trial.stdout()) == (1, "ran\n")
        assert bench.is_spent(trial.fields["nonce"])
