"""Rematches, closings of several runs, and exact problems, on the real worker."""

import json
import sys
from contextlib import closing as closing_after

import pytest

from appliance.admin import control
from appliance.core.verdict import Admission, Verdict
from appliance.ledger.store import Ledger
from appliance.worker.permits.climb import closing, referee
from appliance.worker.permits.slots import NotYet
from tests.climb.climber import SCORER, Climber, answering, solver
from tests.support.folders import read_all
from tests.support.home import eventually

pytestmark = pytest.mark.engine

SEED = "seed = json.load(sys.stdin)['seed']"
VALUE = """
import json
print(json.dumps({"gauges": {"a": json.load(open("/answers/answers.json")), "spy": 0}}))
"""


def runs_of(climber, climb):
    """The admission and the verdict of each run of the climb's comparisons, less those of its opening."""
    records = climber.client.climb_records(climb)
    verdicts = {r.admission_index: r for r in records if isinstance(r, Verdict)}
    admissions = [r for r in records if isinstance(r, Admission) and r.run_for not in (None, climb)]
    return [(admission, verdicts.get(admission.log_index)) for admission in admissions]


def test_a_rematch_decides_by_fresh_runs_and_later_decisions_wait_for_it(climber):
    climb = climber.open(rematch=5)
    # Each of the first two does best under the plan's own seed, and only the third is really better.
    lucky = [solver(f"({luck} if seed == 0 else 10)", SEED) for luck in (19, 20)]
    ids = [climber.send(climb, code) for code in (*lucky, solver(5), solver(12))]

    first, second, worse, better = map(climber.appliance.wait, ids)

    assert [(each.accepted, each.score, each.best) for each in (first, second, worse, better)] == [
        (True, 0.5, 0.5),
        (False, 0.5, 0.5),
        (False, 0.25, 0.5),
        (True, 0.6, 0.6),
    ]
    assert (first.rematch.first_gauges["a"], first.rematch.leader_id) == (0.95, None)
    assert second.reason.startswith("rematch lost") and second.rematch.leader_id == first.job_id
    assert worse.rematch is None and second.log_index < worse.log_index
    assert len({pair.seed for each in (first, second, better) for pair in each.rematch.pairs}) == 15
    assert len(runs_of(climber, climb)) == 5 + 10 + 10
    assert climber.overview(climb).attempts_left == 16


def test_a_run_that_fails_loses_the_rematch_and_is_not_replaced(climber):
    climb = climber.open(rematch=5)
    attempt = climber.attempt(climb, solver(20, f"{SEED}\nif seed: os.kill(os.getpid(), 9)"))
    assert (attempt.accepted, attempt.best, attempt.rematch.replaced) == (False, None, 0)
    assert attempt.rejected_for == "rematch_lost"
    assert attempt.reason == "rematch lost: one of its own runs ended in EXECUTION_FAILED"
    assert len(runs_of(climber, climb)) == 1


def test_each_sealed_run_spends_a_slot_and_its_records_tell_nothing_of_it(climber):
    noted = f"{SEED}\nprint(seed)"
    climb = climber.open(
        digits=1, sealed=climber.sealed(runs=5, baseline=str(climber.folder(solver(8, noted))))
    )
    winner = climber.attempt(climb, solver(18, noted, when_sealed=17))

    closing = climber.close(climb)

    found, runs = closing.confirmation, runs_of(climber, climb)
    test = found.gauges["a"]
    assert (found.result, found.runs, test.baseline, test.winner, test.open_gain) == (
        "CONFIRMED",
        5,
        0.4,
        0.85,
        0.5,
    )
    told = [(climber.home.scoring / run.job_id / "run-candidate/stdout").read_text() for run, _ in runs]
    assert told == [f"{seed}\n" for seed in (pair.seed for pair in found.pairs for _ in range(2))]
    own = {"job_id", "job_digest", "log_index", "admission_index", "time"}
    for records in zip(*runs, strict=True):
        assert len({record.model_dump_json(exclude=own) for record in records}) == 1
        assert {record.time[-11:] for record in (*records, closing)} == {":00.000000Z"}
    published = b"".join(
        path.read_bytes() for run, _ in runs for path in climber.home.job(run.job_id).path.glob("*.json")
    )
    assert not any(
        secret.encode() in published for secret in (winner.digests.method, winner.job_id, told[1].strip())
    )


def test_the_admin_can_stop_a_closing_between_its_runs(climber):
    climb = climber.open(sealed=climber.sealed(runs=5))
    climber.attempt(climb, solver(20, "time.sleep(50 * bool(data['marker']))"))
    request = climber.client.submit(climb, kind="close")
    eventually(lambda: runs_of(climber, climb))
    control.cancel(climber.home, climb)
    found = climber.appliance.wait(request).confirmation
    assert (found.result, found.look, found.replaced) == ("NOT_CONFIRMED", 1, 0)
    assert len(runs_of(climber, climb)) <= 2


def test_a_worker_that_is_behind_cannot_end_a_comparison_nor_is_a_closing_due_during_one(
    climber, monkeypatch
):
    climb = climber.open(rematch=5)
    candidate = climber.send(climb, solver(20, "time.sleep(0.5)"))
    eventually(lambda: runs_of(climber, climb))
    control.pause(climber.home)
    try:
        eventually(lambda: all(verdict for _, verdict in runs_of(climber, climb)))
        monkeypatch.setattr(closing, "is_due", lambda home, state, moment: state.id == climb)
        with closing_after(Ledger(climber.home, None)) as ledger, ledger.writing() as transaction:
            assert closing.due_closings(climber.home, transaction) == []
            with pytest.raises(NotYet):
                referee.abandon(transaction, climb, runs_of(climber, climb)[0][0].job_id, "it has run")
    finally:
        control.resume(climber.home)
    assert climber.appliance.wait(candidate).accepted


def test_the_baseline_is_run_as_often_as_any_leader_and_must_be_beaten_in_a_rematch(climber):
    baseline = solver("(2 if seed == 0 else 10)", SEED)
    verdict = climber.admit(
        climb := climber.plan(rematch=5, sealed=climber.sealed(baseline=str(climber.folder(baseline))))
    )
    assert (verdict.baseline.score, len(verdict.baseline.runs)) == (0.5, 5)
    lucky = climber.attempt(climb, solver("(20 if seed == 0 else 10)", SEED))
    assert (lucky.accepted, lucky.best, lucky.rematch.leader_id) == (False, 0.5, climb)


def with_scripted_seeds(climber, *seeds):
    """Start a worker that draws these seeds in turn, and then 1000, 1001 and so on."""
    script = f"""
import itertools, secrets
from appliance.cli import main
seeds = itertools.chain({seeds}, itertools.count(1000))
secrets.randbelow = lambda _: next(seeds)
main()
"""
    climber.appliance.start(command=[sys.executable, "-c", script])


CRASHING_ON_7 = f"{SEED}\nassert seed != 7"


def test_a_leader_that_starts_to_crash_scores_0_and_loses_the_lead(idle):
    with_scripted_seeds(climber := Climber(idle), 1, 2, 3, 4, 5, 7, 7, 6, 7, 7)
    climb = climber.open(rematch=5)
    assert climber.attempt(climb, solver(10, CRASHING_ON_7)).accepted
    better = climber.attempt(climb, solver(11))
    assert (better.accepted, better.best, better.rematch.failure) == (True, 0.55, None)
    assert [pair.leader.get("a") for pair in better.rematch.pairs] == [None, None, 0.5, None, None]


def test_a_failed_run_of_the_baseline_is_replaced_at_most_as_often_as_there_are_pairs(idle):
    with_scripted_seeds(climber := Climber(idle), 1, 7, 2, 3, 7, 7)
    found = []
    for _ in range(2):
        climb = climber.open(sealed=climber.sealed(baseline=str(climber.folder(solver(8, CRASHING_ON_7)))))
        assert climber.attempt(climb, solver(20)).accepted
        found.append(climber.close(climb).confirmation)
    assert [(each.result, each.replaced, [pair.seed for pair in each.pairs]) for each in found] == [
        ("CONFIRMED", 1, [2]),
        ("NOT_CONFIRMED", 1, []),
    ]


def test_a_closing_stops_after_ten_pairs_with_no_gain_and_keeps_little_of_each_run(climber):
    climb = climber.open(sealed=climber.sealed(runs=30))
    assert climber.attempt(climb, solver(20, "print('x' * 200_000, 'end')", when_sealed=8)).accepted
    closing = climber.close(climb)
    found, runs = closing.confirmation, runs_of(climber, climb)
    assert (found.result, found.runs, len(found.pairs), len(runs)) == ("NOT_CONFIRMED", 10, 10, 20)
    kept = [
        contents for run, _ in runs for _, contents in read_all(climber.home.scoring / run.job_id) if contents
    ]
    assert max(map(len, kept)) == 64 << 10 and sum(each.endswith(b"x end\n") for each in kept) == 10
    assert len(list((climber.home.scoring / closing.job_id / ".units").iterdir())) == 2


def test_a_record_says_why_it_was_not_accepted_and_carries_the_scorers_message(climber):
    scorer = VALUE.replace('"spy": 0}', '"spy": 0}, "message": "seen"')
    climb = climber.open(scorer=scorer, feedback=True, digits=3)
    tried = [climber.attempt(climb, answering(value)) for value in ("0.5001", "0.5002", "None", "1", "2")]
    assert [(each.reason or "accepted").split(":")[0] for each in tried] == [
        "accepted",
        "tied by rounding",
        "missing or not a finite number",
        "accepted",
        "target reached",
    ]
    assert {each.message for each in tried} == {"seen"}


@pytest.mark.parametrize(("scoring", "result"), [("", "VERIFIED"), (" + bool(seed)", "NOT_VERIFIED")])
def test_an_exact_problem_publishes_its_answers_and_scores_the_winners_again(climber, scoring, result):
    scorer = f"import json, sys\n{SEED}" + VALUE.replace('json"))', f'json")){scoring}')
    climb = climber.open(exact=True, dataset=None, scorer=scorer, gauges={"a": {"beyond_target": True}})
    writing = "open('/output/answers.json', 'w').write('{}')".format
    first, record, worse = (climber.attempt(climb, writing(value)) for value in (1, 2.5, 2))

    closing = climber.close(climb)

    assert [(each.accepted, each.score, len(each.outputs)) for each in (first, record, worse)] == [
        (True, 1, 3),
        (True, 2.5, 3),
        (False, 2, 2),
    ]
    assert json.loads((climber.home.job(record.job_id).output / "answers.json").read_text()) == 2.5
    assert (closing.winner_id, closing.confirmation.result, len(runs_of(climber, climb))) == (
        record.job_id,
        result,
        1,
    )


def test_a_stored_answer_that_was_changed_is_not_verified(own_climber):
    climber = own_climber
    climb = climber.open(exact=True, scorer=SCORER)
    winner = climber.attempt(climb, solver(15))
    with (climber.home.job(winner.job_id).output / "answers.json").open("a") as answer:
        answer.write(" ")
    found = climber.close(climb).confirmation
    assert (found.result, "not the ones on record" in found.reason) == ("NOT_VERIFIED", True)
